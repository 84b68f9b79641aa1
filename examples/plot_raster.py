"""
Exact kriging of a raster
=========================

A photograph has lost most of its pixels, and a few whole blocks. The remaining ones lie
on a regular grid, so each product with the Gram matrix is a fast Fourier transform, and
an exact fit takes about linear time. The estimator detects the grid itself.

The photograph ships with scikit-learn (by vultilion, CC BY 2.0).
"""

# %%
# The three color channels are three targets.

import time

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image
from sklearn.metrics import root_mean_squared_error
from sklearn.neighbors import KNeighborsRegressor

from skrkhs import RepresenterRidge
from skrkhs.kernels import Matern

image = load_sample_image("flower.jpg")[60:380, 130:490] / 255
pixels = np.dstack(np.indices(image.shape[:2]))
is_known = np.random.default_rng(0).random(image.shape[:2]) < 0.3
for row, column in (70, 100), (200, 230), (230, 90):
    is_known[row : row + 20, column : column + 20] = False
X, y = pixels[is_known], image[is_known]
print(f"The Gram matrix of {len(X):,} pixels would take {8e-9 * len(X) ** 2:.0f} GB.")

# %%
# Four nearest neighbors are the baseline.

models = {
    "Nearest neighbors": KNeighborsRegressor(4, weights="distance"),
    "RepresenterRidge": RepresenterRidge(1e-3, kernel=Matern(20, nu=0.5)),
}
_, axes = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
axes[0].imshow(np.where(is_known[..., None], image, 0.0))
axes[0].set_title("The known pixels")
for ax, (name, model) in zip(axes[1:], models.items(), strict=True):
    start = time.perf_counter()
    restored = model.fit(X, y).predict(pixels.reshape(-1, 2)).reshape(image.shape)
    seconds = time.perf_counter() - start
    error = root_mean_squared_error(image[~is_known], restored[~is_known])
    ax.imshow(restored.clip(0, 1))
    ax.set(title=name, xlabel=f"RMSE {error:.4f}, in {seconds:.1f} s")
for ax in axes:
    ax.set(xticks=[], yticks=[])
plt.show()
