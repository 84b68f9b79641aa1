"""Solvers for regularized risk minimization with a convex loss."""
