"""The data sets and kernels of the benchmarks, with settings chosen by validation."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import Memory
from sklearn.datasets import make_friedman1, make_friedman2
from sklearn.gaussian_process import kernels as sk
from sklearn.preprocessing import scale

from skrkhs.kernels import Gaussian, Laplacian, Matern

REAL_SETS = ["california", "kin40k", "pol"]
GENERATED_SETS = {
    "friedman1": lambda: make_friedman1(20_000, noise=1.0, random_state=0),
    "friedman2": lambda: make_friedman2(20_000, noise=50.0, random_state=0),
}
KERNELS = {"gaussian": Gaussian, "matern": Matern, "laplacian": Laplacian}
ALPHAS = 10.0 ** np.arange(-10, 1.5, 0.5)
SCALES = 2.0 ** np.arange(-2, 4)

_memory = Memory(Path(__file__).parent / ".cache", verbose=0)


def load_dataset(data_directory, name):
    """Return a data set's samples, shuffled, with X and y standardized."""
    if name in GENERATED_SETS:
        X, y = GENERATED_SETS[name]()
    else:
        with np.load(Path(data_directory) / f"{name}.npz") as data:
            X, y = data["X"], data["y"]
    order = np.random.default_rng(0).permutation(len(y))
    X = X[:, np.ptp(X, axis=0) > 0]
    # The columns of a Coulomb matrix share one unit, so they share one scale.
    X = X / X.std(axis=0).mean() if name == "qm7" else scale(X)
    return X[order], scale(y)[order]


@dataclass(frozen=True)
class Case:
    """A data set and a kernel, at the length scale and alpha that validate best."""

    data_directory: str | None
    data: str
    family: str
    length_scale: float
    alpha: float

    def __str__(self):
        return f"{self.data} {self.family}"

    def load_samples(self, n):
        """Return the first n samples, or all of them."""
        X, y = load_dataset(self.data_directory, self.data)
        return X[:n], y[:n]

    def make_test_samples(self, n):
        """Return n unseen points, each interpolated between two samples."""
        X, _ = load_dataset(self.data_directory, self.data)
        first, second = np.random.default_rng(1).integers(len(X), size=(2, n))
        return 0.9 * X[first] + 0.1 * X[second]

    def get_kernel_params(self, factor=1.0):
        """Return the kernel as a scikit-learn user writes it; ours take it too."""
        length_scale = factor * self.length_scale
        return {
            "gaussian": {"kernel": "rbf", "gamma": 0.5 / length_scale**2},
            "laplacian": {"kernel": "laplacian", "gamma": 1 / length_scale},
            "matern": {"kernel": sk.Matern(length_scale, nu=1.5)},
        }[self.family]

    def get_kernel_pca_params(self):
        """Return the kernel for ``KernelPCA``, which lacks the name "laplacian"."""
        params = self.get_kernel_params()
        if self.family == "laplacian":
            return {"kernel": sk.PairwiseKernel(params["gamma"], metric="laplacian")}
        return params


@_memory.cache
def select_hyperparameters(data_directory, data, family):
    """Return the best length scale and alpha on 2,000 + 2,000 validation samples."""
    X, y = load_dataset(data_directory, data)
    n = min(2000, 3 * len(y) // 4)
    train, held_out = slice(n), slice(n, n + 2000)
    base_length_scale = X.shape[1] ** (1 if family == "laplacian" else 0.5)
    trials = []
    for length_scale in base_length_scale * SCALES:
        kernel = KERNELS[family](length_scale)
        eigenvalues, U = np.linalg.eigh(kernel(X[train]))
        coef = U @ ((U.T @ y[train])[:, None] / (eigenvalues[:, None] + ALPHAS))
        residuals = kernel(X[held_out], X[train]) @ coef - y[held_out, None]
        errors = (residuals**2).mean(axis=0)
        trials.append((errors.min(), length_scale, ALPHAS[errors.argmin()]))
    return tuple(map(float, min(trials)[1:]))


def make_cases(data_directory, sets=None, families=None):
    """Return every pair of data set and kernel."""
    return [
        Case(
            data_directory,
            data,
            family,
            *select_hyperparameters(data_directory, data, family),
        )
        for data in sets or (REAL_SETS if data_directory else GENERATED_SETS)
        for family in families or KERNELS
    ]
