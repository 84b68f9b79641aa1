"""
The norm ball and the Rademacher bound
======================================

``max_norm`` keeps a classifier in the ball ‖f‖ ≤ B. How well that ball can match random
signs, its Rademacher complexity, is at most B √(tr K) / n, whatever the dimension of
the space. That limits how far the error on new samples can exceed the training loss,
and gives a guarantee that needs no test set.
"""

# %%
# A larger ball lowers the training loss and raises the complexity. The bound is their
# sum with a confidence term, so its minimum is at an intermediate radius.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import make_moons
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.model_selection import train_test_split

from skrkhs import RepresenterClassifier
from skrkhs.diagnostics import rademacher_complexity
from skrkhs.kernels import Gaussian

X, X_test, y, y_test = train_test_split(
    *make_moons(12_000, noise=0.2, random_state=0), train_size=3000, random_state=0
)
kernel = Gaussian(0.5)
unit_ball = rademacher_complexity(kernel, X, n_draws=200)
print(f"complexity of the unit ball: {unit_ball.estimate:.4f} ≤ {unit_ball.bound:.4f}")

models, metrics = {}, {}
for radius in 2, 3, 4, 6, 8, 12, 16:
    model = RepresenterClassifier(loss="hinge", kernel=kernel, max_norm=radius)
    margins = (2 * y - 1) * model.fit(X, y).decision_function(X)
    models[radius] = model
    metrics[radius] = {
        "95% bound on the error": model.margin_bound(delta=0.05),
        "training margin loss": np.clip(1 - margins, 0, 1).mean(),
        "twice the complexity": 2 * radius * unit_ball.bound,
        "test error": 1 - model.score(X_test, y_test),
    }
table = pd.DataFrame(metrics).T.rename_axis("max_norm")
print(table.round(3).to_string())

# %%
# The bound is far from tight: it holds for every distribution, and for every function
# in the ball. Each line of the table is a separate statement, so to quote their
# minimum, divide ``delta`` by their number. In the upper plots, dashes mark the
# margins, where the score is ±1.

plotted_radii = 2, 4, 16
_, axes = plt.subplot_mosaic(
    [plotted_radii, ["bound"] * 3],
    figsize=(10, 6.6),
    height_ratios=[2, 3],
    layout="constrained",
)
for radius in plotted_radii:
    ax = axes[radius]
    ax.scatter(*X[:600].T, c=np.where(y[:600], "C4", "C9"), s=8, linewidth=0)
    DecisionBoundaryDisplay.from_estimator(
        models[radius],
        X,
        eps=0.1,
        plot_method="contour",
        levels=[-1, 0, 1],
        colors="black",
        linestyles=["--", "-", "--"],
        linewidths=[0.7, 1.5, 0.7],
        ax=ax,
    )
    ax.set(title=f"‖f‖ ≤ {radius}", xticks=[], yticks=[])
ax = table.plot(marker="o", markersize=4, ax=axes["bound"])
ax.set(xlabel="radius of the ball, max_norm", ylim=(0, None))
ax.legend(loc="upper center", ncols=2)
plt.show()
