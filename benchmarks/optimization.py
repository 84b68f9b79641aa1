"""Bayesian optimization on Branin and Hartmann-6, with each regressor as surrogate.

Every surrogate runs the same loop from the same initial samples: fit, predict the mean
and the standard deviation at random candidates, and evaluate the candidate of greatest
expected improvement. The time is the CPU time of ``fit`` and ``predict``.
"""

import time
import warnings
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from measure import print_header, print_row
from scipy.stats import norm, qmc
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

from skrkhs import RepresenterRidgeCV

N_INITIAL_SAMPLES, N_STEPS = 10, 50
# Half of the candidates are uniform, and half are near the best sample so far.
N_CANDIDATES = 1000

HARTMANN_WEIGHTS = np.array([1.0, 1.2, 3.0, 3.2])
HARTMANN_RATES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
HARTMANN_CENTERS = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def evaluate_branin(X):
    """Return Branin's function, with its domain scaled to the unit square."""
    a, b = 15 * X[:, 0] - 5, 15 * X[:, 1]
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def evaluate_hartmann(X):
    """Return Hartmann's function on the six-dimensional unit cube."""
    exponents = np.sum(HARTMANN_RATES * (X[:, None] - HARTMANN_CENTERS) ** 2, axis=2)
    return -np.exp(-exponents) @ HARTMANN_WEIGHTS


#: Each objective, its number of features, and its minimum.
PROBLEMS = {
    "Branin": (evaluate_branin, 2, 5 / (4 * np.pi)),
    "Hartmann-6": (evaluate_hartmann, 6, -3.322368011415515),
}


def make_surrogates(n_features):
    """Return the regressors by name. The first is the baseline for the times.

    It has no restarts, which is scikit-learn's fastest setting.
    """
    matern = sk.Matern(np.ones(n_features), nu=2.5)
    kernel = 1.0 * matern + sk.WhiteKernel(1e-3, (1e-10, 1))
    return {
        "GaussianProcessRegressor": GaussianProcessRegressor(kernel, normalize_y=True),
        "ours, the same kernel": RepresenterRidgeCV(kernel=matern, warm_start=True),
        'ours, kernel="auto"': RepresenterRidgeCV(warm_start=True),
    }


def draw_candidates(best_sample, rng):
    """Return uniform points, and perturbations of ``best_sample`` at many scales."""
    shape = N_CANDIDATES // 2, len(best_sample)
    scales = 10 ** rng.uniform(-3, -0.5, (shape[0], 1))
    nearby = best_sample + scales * rng.standard_normal(shape)
    return np.vstack([rng.uniform(size=shape), nearby.clip(0, 1)])


def minimize_objective(objective, n_features, surrogate, seed):
    """Return the least value found, and the surrogate's CPU time in seconds."""
    rng = np.random.default_rng(seed)
    X = qmc.LatinHypercube(n_features, rng=rng).random(N_INITIAL_SAMPLES)
    y, seconds = objective(X), 0.0
    for _ in range(N_STEPS):
        candidates = draw_candidates(X[y.argmin()], rng)
        start = time.process_time()
        mean, std = surrogate.fit(X, y).predict(candidates, return_std=True)
        seconds += time.process_time() - start
        std = std.clip(1e-12)
        z = (y.min() - mean) / std
        expected_improvement = std * (z * norm.cdf(z) + norm.pdf(z))
        sample = candidates[[expected_improvement.argmax()]]
        X, y = np.vstack([X, sample]), np.append(y, objective(sample))
    return y.min(), seconds


def run_surrogates(objective, n_features, seed):
    """Return each surrogate's least value and CPU time, of shape (n_surrogates, 2)."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "Predicted variances smaller than 0")
    surrogates = make_surrogates(n_features).values()
    return [minimize_objective(objective, n_features, s, seed) for s in surrogates]


def benchmark_optimization(cases, n_seeds=20):
    """Print each surrogate's regret and time, with one process on each core."""
    print_header(
        "problem", "surrogate", "median regret", "mean regret", "seconds", "time ratio"
    )
    for problem_name, (objective, n_features, minimum) in PROBLEMS.items():
        run_seed = delayed(partial(run_surrogates, objective, n_features))
        results = Parallel(n_jobs=-1)(map(run_seed, range(n_seeds)))
        values, seconds = np.transpose(results)
        mean_seconds = seconds.mean(axis=1)
        for index, name in enumerate(make_surrogates(n_features)):
            regrets = values[index] - minimum
            timing = mean_seconds[index], mean_seconds[index] / mean_seconds[0]
            print_row(problem_name, name, np.median(regrets), regrets.mean(), *timing)
