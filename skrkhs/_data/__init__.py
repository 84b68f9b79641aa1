"""Validation, deduplication and column statistics of input data."""
