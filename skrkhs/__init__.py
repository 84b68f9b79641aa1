"""Reproducing kernel Hilbert spaces for scikit-learn."""

# Each name loads on first use, so that a program pays only for what it calls.
lazy from . import diagnostics, inspection, kernels, measures
lazy from .estimators.classifier import RepresenterClassifier
lazy from .estimators.classifier_cv import RepresenterClassifierCV
lazy from .estimators.fourier import FourierFeatures
lazy from .estimators.mercer import MercerFeatures
lazy from .estimators.multiple_kernels import MultipleKernelRidgeCV
lazy from .estimators.regressor import RepresenterRegressor
lazy from .estimators.regressor_cv import RepresenterRegressorCV
lazy from .estimators.ridge import RepresenterRidge
lazy from .estimators.ridge_cv import RepresenterRidgeCV
lazy from .estimators.taylor import TaylorFeatures
lazy from .function import RKHSFunction

__all__ = [
    "FourierFeatures",
    "MercerFeatures",
    "MultipleKernelRidgeCV",
    "RKHSFunction",
    "RepresenterClassifier",
    "RepresenterClassifierCV",
    "RepresenterRegressor",
    "RepresenterRegressorCV",
    "RepresenterRidge",
    "RepresenterRidgeCV",
    "TaylorFeatures",
    "diagnostics",
    "inspection",
    "kernels",
    "measures",
]
__version__ = "0.4.0"
