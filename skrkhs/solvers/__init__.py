"""Solvers for the ridge problem and for convex losses."""
