"""
A million samples
=================

The Gram matrix of a million samples is far too large to store. There are two ways to do
without it, and both use the same estimator as a small fit.
"""

# %%
# One column: exact, in linear time
# ---------------------------------
# On a line, a Matérn kernel is the covariance of a Markov process, and Kalman's filter
# solves the ridge problem exactly. The estimator selects this solver automatically.

import time

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import root_mean_squared_error

from skrkhs import RepresenterRidge
from skrkhs.kernels import Gaussian, Matern
from skrkhs.plotting import FitDisplay

rng, n = np.random.default_rng(0), 1_000_000


def fit_and_report(model, X, true_function):
    """Fit to a function's values under noise, and return those noisy values."""
    y = true_function(X) + rng.standard_normal(len(X))
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    X_test = rng.random((10_000, X.shape[1]))
    error = root_mean_squared_error(true_function(X_test), model.predict(X_test))
    print(f"{len(X):,} samples in {seconds:.1f} s, by the {model.solver_} solver")
    print(f"RMSE against the true function: {error:.3f}")
    return y


def evaluate_chirp(X):
    """Return a sine wave of increasing frequency."""
    return np.sin(60 * X[:, 0] ** 2)


X = rng.random((n, 1))
model = RepresenterRidge(kernel=Matern(0.1))
y = fit_and_report(model, X, evaluate_chirp)

_, ax = plt.subplots(figsize=(10, 4), layout="constrained")
FitDisplay.from_estimator(
    model, X, y, grid=1000, max_points=4000, scatter_kw={"s": 4}, ax=ax
)
ax.set(title="An exact fit, with some of its samples", xlabel="x", ylim=(-4.5, 5.5))
ax.legend(loc="upper center", ncols=3)

# %%
# More columns: landmarks
# -----------------------
# ``n_components`` restricts the function to a sum over that many landmarks. All samples
# still contribute, but they are processed in chunks.


def evaluate_ripples(X):
    """Return the waves from two sources."""
    distances = np.linalg.norm(X[:, None] - [[0.3, 0.35], [0.75, 0.7]], axis=2)
    return np.cos(25 * distances).mean(axis=1)


X = rng.random((n, 2))
model = RepresenterRidge(kernel=Gaussian(0.1), n_components=200)
y = fit_and_report(model, X, evaluate_ripples)

side = np.linspace(0, 1, 200)
grid = np.dstack(np.meshgrid(side, side)).reshape(-1, 2)
figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
color_style = {"cmap": "RdBu_r", "vmin": -1.5, "vmax": 1.5}
axes[0].scatter(*X[:10_000].T, c=y[:10_000], s=4, linewidth=0, **color_style)
for ax, f in (axes[1], model.predict), (axes[2], evaluate_ripples):
    values = f(grid).reshape(len(side), -1)
    image = ax.imshow(values, extent=(0, 1, 0, 1), origin="lower", **color_style)
axes[1].scatter(*model.X_fit_.T, color="black", s=3, linewidth=0)
titles = "Some of the samples", "The fit and its landmarks", "The true function"
for ax, title in zip(axes, titles, strict=True):
    ax.set(title=title, xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[], aspect="equal")
figure.colorbar(image, ax=axes, shrink=0.8, label="y")
plt.show()
