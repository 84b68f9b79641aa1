"""Prepared inputs, and the distances between them."""
