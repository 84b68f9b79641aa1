"""The time that ``RepresenterRidgeCV`` and predictive std take, against their peers."""

import warnings
from functools import partial

import numpy as np
from measure import measure_best_time, print_header, print_row
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skrkhs import RepresenterRidge, RepresenterRidgeCV
from skrkhs.kernels import Gaussian

SQUARED_ERROR = "neg_mean_squared_error"


def make_grid_search(n_features):
    """Return a standardized ``KernelRidge`` with a 30-point, five-fold grid."""
    grid = {
        "alpha": np.logspace(-5, 0, 6),
        "gamma": np.logspace(-2, 1, 5) / n_features,
    }
    search = GridSearchCV(KernelRidge(kernel="rbf"), grid, scoring=SQUARED_ERROR)
    pipeline = make_pipeline(StandardScaler(), search)
    return TransformedTargetRegressor(pipeline, transformer=StandardScaler())


def _select_gaussian_cases(cases, n_cases):
    return [case for case in cases if case.family == "gaussian"][:n_cases]


def _compare_models(models, X, y, n):
    """Return each model's time to fit n rows, and its RMSE on the 1,000 after them."""
    times, errors = [], []
    for model in models:
        fit = partial(model.fit, X[:n], y[:n])
        seconds = measure_best_time(fit, 1)
        times.append(
            min(seconds, measure_best_time(fit, 2)) if seconds < 5 else seconds
        )
        predictions = model.predict(X[n : n + 1000])
        errors.append(root_mean_squared_error(y[n : n + 1000], predictions))
    return times, errors


def benchmark_alpha_path(cases):
    """Choose among 20 alphas for a fixed Gaussian kernel, on 3,000 rows."""
    from himalaya.kernel_ridge import KernelRidgeCV

    print_header(
        "set", "targets", "peer", "ours (s)", "peer (s)", "ratio", "our RMSE", "peer's"
    )
    alphas, rng = np.logspace(-6, 1, 20), np.random.default_rng(0)
    for case in _select_gaussian_cases(cases, 1):
        (X, y), params = case.load_samples(4000), case.get_kernel_params()
        noisy_targets = y[:, None] + rng.standard_normal((4000, 1000)) * rng.random(
            1000
        )
        models = [
            RepresenterRidgeCV(
                alphas,
                optimizer=None,
                alpha_per_target=True,
                fit_intercept=False,
                **params,
            ),
            GridSearchCV(
                KernelRidge(**params), {"alpha": alphas}, scoring=SQUARED_ERROR
            ),
            KernelRidgeCV(
                alphas, kernel="rbf", kernel_params={"gamma": params["gamma"]}
            ),
        ]
        for n_targets, targets in [(1, y), (1000, noisy_targets)]:
            times, errors = _compare_models(models, X, targets, 3000)
            for i in (1, 2):
                timing = times[0], times[i], times[i] / times[0]
                name = type(models[i]).__name__
                print_row(case.data, n_targets, name, *timing, errors[0], errors[i])


def benchmark_kernel_learning(cases):
    """Learn a Gaussian kernel's scale for each column, against a Gaussian process."""
    print_header(
        "set", "samples", "ours (s)", "peer (s)", "ratio", "our RMSE", "peer's"
    )
    warnings.filterwarnings("ignore", module="sklearn.gaussian_process")
    for case in _select_gaussian_cases(cases, 2):
        X, y = case.load_samples(4000)
        ones = np.ones(X.shape[1])
        models = [
            RepresenterRidgeCV(kernel=Gaussian(ones)),
            GaussianProcessRegressor(1.0 * sk.RBF(ones) + sk.WhiteKernel(0.1)),
        ]
        for n in (50, 1000):
            times, errors = _compare_models(models, X, y, n)
            print_row(case.data, n, *times, times[1] / times[0], *errors)


def benchmark_defaults(cases):
    """Time all defaults against a 30-point, five-fold search around ``KernelRidge``."""
    print_header(
        "set", "samples", "ours (s)", "peer (s)", "ratio", "our RMSE", "peer's"
    )
    for case in _select_gaussian_cases(cases, 2):
        X, y = case.load_samples(6000)
        for n in (1000, 5000):
            models = RepresenterRidgeCV(), make_grid_search(X.shape[1])
            times, errors = _compare_models(models, X, y, n)
            print_row(case.data, n, *times, times[1] / times[0], *errors)


def benchmark_predictive_std(cases):
    """Time ``predict(return_std=True)`` against a Gaussian process with its kernel.

    The "first call" is a fit and a prediction together, which includes the factor.
    """
    print_header(
        "samples", "new rows", "ours (s)", "peer (s)", "ratio", "first call", "gap"
    )
    for case in _select_gaussian_cases(cases, 1):
        kernel = sk.RBF(case.length_scale)
        for n, m in [(500, 1), (500, 2000), (3000, 1), (3000, 3000), (6000, 6000)]:
            (X, y), X_test = case.load_samples(n), case.make_test_samples(m)
            ours = RepresenterRidge(case.alpha, kernel=kernel, fit_intercept=False)
            peer = GaussianProcessRegressor(kernel, alpha=case.alpha, optimizer=None)
            first_call_times = [
                measure_best_time(
                    lambda e=e, X=X, y=y, X_test=X_test: e.fit(X, y).predict(
                        X_test, True
                    )
                )
                for e in (ours, peer)
            ]
            calls = [partial(e.predict, X_test, return_std=True) for e in (ours, peer)]
            times = [measure_best_time(call) for call in calls]
            max_difference = float(
                abs(calls[0]()[1] / ours.signal_std_ - calls[1]()[1]).max()
            )
            print_row(
                n,
                m,
                *times,
                times[1] / times[0],
                first_call_times[1] / first_call_times[0],
                max_difference,
            )
