"""The public estimators. Each validates its input, plans, fits, and assigns a model."""
