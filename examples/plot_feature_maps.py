"""
Mercer, Nyström and Fourier features
====================================

A feature map z turns a kernel model into a linear one, as far as z(x)·z(x′) is near
k(x, x′). Fourier features ignore the data, and Nyström features use one column for each
of some random samples. :class:`~skrkhs.MercerFeatures` are the leading eigenfunctions:
no other features of that number approximate the training kernel matrix better.
"""

# %%
# All the maps approximate one Gaussian kernel on handwritten digits. Each is evaluated
# on test samples, by its error in the kernel matrix and by the error rate of a linear
# classifier.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator
from sklearn.datasets import load_digits
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import train_test_split

from skrkhs import FourierFeatures, MercerFeatures

X, X_test, y, y_test = train_test_split(
    *load_digits(return_X_y=True), test_size=0.4, random_state=0
)
gamma = 1 / (X.shape[1] * X.var())
K = rbf_kernel(X_test, gamma=gamma)
maps = {
    "MercerFeatures": MercerFeatures("rbf", gamma=gamma),
    "Nystroem": Nystroem(gamma=gamma),
    "FourierFeatures": FourierFeatures("rbf", gamma=gamma),
    "RBFSampler": RBFSampler(gamma=gamma),
}


def compute_errors(name, n_components, seed):
    """Return the errors of one feature map."""
    features = maps[name].set_params(n_components=n_components, random_state=seed)
    Z, Z_test = features.fit_transform(X), features.transform(X_test)
    return {
        "map": name,
        "features": n_components,
        "kernel error": np.linalg.norm(Z_test @ Z_test.T - K) / np.linalg.norm(K),
        "error rate": 1 - RidgeClassifier(0.01).fit(Z, y).score(Z_test, y_test),
    }


sizes = [10, 20, 40, 80, 160]
runs = [
    compute_errors(name, m, seed) for name in maps for m in sizes for seed in range(3)
]
means = pd.DataFrame(runs).groupby(["map", "features"]).mean()
print(means["kernel error"].unstack().round(3))

# %%
# Finding eigenfunctions costs more than drawing samples or frequencies. It helps where
# each column is expensive: when the features are stored, or the next model is slow.

titles = {
    "kernel error": "Relative error in the kernel",
    "error rate": "Classification error rate",
}
figure, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
for ax, (column, title) in zip(axes, titles.items(), strict=True):
    for name in maps:
        ax.loglog(means.loc[name, column], marker="o", markersize=4, label=name)
    ax.set(title=title, xlabel="number of features")
    ax.set_xticks(sizes, sizes)
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.minorticks_off()
figure.legend(axes[0].lines, maps, loc="outside lower center", ncols=4, frameon=False)
plt.show()
