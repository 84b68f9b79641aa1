"""Tile loops that Numba compiles for one metric, one profile and one precision.

Numba is imported only when a loop is first needed, which `policy` decides. A loop is
plain Python, which `jit.compile_loop` specializes.
"""
