"""What composed kernels achieve on strings and on a seasonal series."""

from functools import partial, reduce
from operator import add
from pathlib import Path

import numpy as np
from measure import print_header, print_row
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel
from sklearn.model_selection import GridSearchCV, train_test_split

from skrkhs import RepresenterRidge
from skrkhs.kernels import Gaussian, Hamming, Matern, Periodic, Spectrum


def _load_dataset(cases, name):
    with np.load(Path(cases[0].data_directory) / f"{name}.npz") as data:
        return data["X"], data["y"]


def _split_characters(texts):
    return [list(text) for text in texts.ravel()]


def _slice_window(start, texts):
    return [text[start : start + 10] for text in texts.ravel()]


def benchmark_splice(cases):
    """Classify splice junctions by ridge on one-hot labels, with a quarter held out."""
    X, labels = _load_dataset(cases, "splice")
    Y = labels[:, None] == np.unique(labels)
    X, X_test, Y, Y_test = train_test_split(X, Y, random_state=0, stratify=labels)

    def make_window_kernel(k):
        parts = [
            Spectrum(k).after(partial(_slice_window, start))
            for start in range(0, 55, 5)
        ]
        return reduce(add, parts).normalized()

    print_header("kernel", "chosen", "test accuracy")
    for name, choices in {
        "spectrum of the whole string": {
            k: Spectrum(k).normalized() for k in range(3, 9)
        },
        "spectra of windows of 10 letters": {
            k: make_window_kernel(k) for k in range(2, 6)
        },
        "Hamming on the letters": {
            s: Hamming(s).after(_split_characters) for s in (10, 30, 90)
        },
    }.items():
        grid = {"kernel": list(choices.values()), "alpha": [0.01, 0.1, 1.0]}
        search = GridSearchCV(RepresenterRidge(), grid).fit(X, Y)
        best_setting = list(choices)[
            grid["kernel"].index(search.best_params_["kernel"])
        ]
        accuracy = np.mean(
            search.predict(X_test).argmax(axis=1) == Y_test.argmax(axis=1)
        )
        print_row(name, best_setting, f"{accuracy:.1%}")


def benchmark_co2(cases):
    """Forecast Mauna Loa's CO₂ for 1992 to 2001 from the weeks before.

    ``GaussianProcessRegressor`` tunes each kernel on every third training week.
    """
    X, y = _load_dataset(cases, "co2")
    is_past = X[:, 0] < 1992
    trend = 1000 * Gaussian(50)
    season = 5 * Gaussian(100) * Periodic(periodicity=1)
    print_header("kernel", "RMSE in 1992 (ppm)", "in 1992 to 2001")
    for name, kernel in {
        "trend": trend,
        "trend + season": trend + season,
        "trend + season + short range": trend + season + 0.3 * Matern(0.5),
    }.items():
        process = GaussianProcessRegressor(kernel + WhiteKernel(0.1))
        tuned = process.fit(
            X[is_past][::3], y[is_past][::3] - y[is_past].mean()
        ).kernel_
        model = RepresenterRidge(tuned.k2.noise_level, kernel=tuned.k1).fit(
            X[is_past], y[is_past]
        )
        squared_errors = (model.predict(X[~is_past]) - y[~is_past]) ** 2
        print_row(
            name,
            squared_errors[X[~is_past, 0] < 1993].mean() ** 0.5,
            squared_errors.mean() ** 0.5,
        )
