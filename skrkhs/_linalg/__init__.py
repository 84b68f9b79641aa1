"""Blocked and tiled linear algebra, independent of kernels."""
