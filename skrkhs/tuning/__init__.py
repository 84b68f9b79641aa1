"""Hyperparameter tuning: search spaces, criteria, alpha paths and calibration."""
