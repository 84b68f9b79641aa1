"""Immutable fitted models, one class for each kind of fit, and the code to fit them."""
