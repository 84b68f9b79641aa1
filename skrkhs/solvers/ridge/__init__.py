"""Solvers and posteriors for kernel ridge regression."""
