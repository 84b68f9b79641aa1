"""
The comparison with KernelRidge
===============================

Restore a photograph from 3,000 of its pixels, and compare with scikit-learn.
:class:`~skrkhs.RepresenterRidge` solves the problem that ``KernelRidge`` does, so the
two should differ only in time and memory. On 100 landmarks it replaces ``Nystroem``
followed by ``Ridge``. :class:`~skrkhs.MercerFeatures` finds nearly the best 100
features, which takes longer: use it where the number of features matters more than
the time.

The photograph ships with scikit-learn (by danielbuechele, CC BY 2.0).
"""

# %%
# Each model is a pipeline from a pixel's position to its brightness, tuned by a grid
# search.

import time
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_sample_image
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skrkhs import MercerFeatures, RepresenterRidge

brightness = load_sample_image("china.jpg").mean(axis=2)
pixels = np.dstack(np.indices(brightness.shape))
X, X_test, y, y_test = train_test_split(
    pixels.reshape(-1, 2),
    brightness.ravel(),
    train_size=3000,
    test_size=10_000,
    random_state=0,
)


def make_search(model, features="passthrough"):
    """Return a search over the penalty and the kernel's width."""
    steps = [("scale", StandardScaler()), ("features", features), ("model", model)]
    gamma = "model__gamma" if features == "passthrough" else "features__gamma"
    return GridSearchCV(
        Pipeline(steps), {"model__alpha": [0.1, 1], gamma: [0.5, 2]}, cv=3
    )


landmarks = {"kernel": "laplacian", "n_components": 100, "random_state": 0}
searches = {
    "KernelRidge": make_search(KernelRidge(kernel="laplacian")),
    "RepresenterRidge": make_search(
        RepresenterRidge(kernel="laplacian", fit_intercept=False)
    ),
    "Nystroem + Ridge": make_search(Ridge(), Nystroem(**landmarks)),
    "100 landmarks": make_search(RepresenterRidge(**landmarks)),
    "MercerFeatures + Ridge": make_search(Ridge(), MercerFeatures(**landmarks)),
}

# %%
# The time is that of the whole search. The memory is NumPy's peak allocation during
# one fit and prediction.

results = {}
print(f"{'':24}{'test RMSE':>10}{'search (s)':>12}{'memory (MB)':>13}  solver")
for name, grid in searches.items():
    start = time.perf_counter()
    best = grid.fit(X, y).best_estimator_
    seconds = time.perf_counter() - start

    tracemalloc.start()
    predicted = clone(best).fit(X, y).predict(X_test)
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()

    error = root_mean_squared_error(y_test, predicted)
    solver = "".join(
        getattr(step, "solver_", "") for step in best if not isinstance(step, Ridge)
    )
    print(f"{name:24}{error:10.4f}{seconds:12.2f}{megabytes:13.0f}  {solver}")
    results[name] = f"RMSE {error:.2f}, {seconds:.1f} s, {megabytes:.0f} MB"

# %%
# The images are the models' predictions, at every fourth pixel of each row and
# column.

figure, axes = plt.subplot_mosaic(
    [
        ["sample", "KernelRidge", "RepresenterRidge"],
        ["Nystroem + Ridge", "100 landmarks", "MercerFeatures + Ridge"],
    ],
    figsize=(10, 5.4),
    layout="constrained",
)
gray_style = {"cmap": "gray", "vmin": 0, "vmax": 255}
axes["sample"].scatter(X[:, 1], X[:, 0], c=y, s=6, linewidth=0, **gray_style)
axes["sample"].set(
    title=f"The {len(X):,} known pixels",
    xlim=(0, brightness.shape[1]),
    ylim=(brightness.shape[0], 0),
    aspect="equal",
    facecolor="lightsteelblue",
)
coarse = pixels[::4, ::4]
for name, grid in searches.items():
    axes[name].imshow([grid.predict(row) for row in coarse], **gray_style)
    axes[name].set(title=name, xlabel=results[name])
for ax in axes.values():
    ax.set(xticks=[], yticks=[])
plt.show()
