"""
Several kernels and many targets
================================

The middle rows of a handwritten digit are predicted from the rows above and below them.
Each of the 32 pixels is a target, and :class:`~skrkhs.MultipleKernelRidgeCV` gives it
its own weight for the kernel on the top rows and for the one on the bottom rows.

The digits ship with scikit-learn (Alpaydin and Kaynak, 1998).
"""

# %%
# X has the two top rows, and then the two bottom rows.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skrkhs import MultipleKernelRidgeCV
from skrkhs.kernels import Laplacian

images = load_digits().images
X = images[:, [0, 1, 6, 7]].reshape(len(images), -1)
Y = images[:, 2:6].reshape(len(images), -1)
X, X_test, Y, Y_test, _, test_images = train_test_split(
    X, Y, images, train_size=700, random_state=0
)
kernels = [Laplacian(60).on(slice(0, 16)), Laplacian(60).on(slice(16, 32))]
model = MultipleKernelRidgeCV(kernels).fit(X, Y)

# %%
# The weights show that each pixel depends most on the rows that are nearest to it. The
# outer columns are nearly always blank, and are left out.

completed = test_images.copy()
completed[:, 2:6] = model.predict(X_test).reshape(-1, 4, 8)
top_weights = model.kernel_weights_[0].reshape(4, 8)[:, 1:-1]

figure, axes = plt.subplot_mosaic(
    [["true", "weights"], ["completed", "weights"]],
    figsize=(10, 3),
    width_ratios=[3, 2],
    layout="constrained",
)
titles = {"true": "Test digits", "completed": "With predicted middle rows"}
for (name, title), digits in zip(titles.items(), (test_images, completed), strict=True):
    axes[name].imshow(np.hstack(digits[:8]), cmap="gray_r", vmin=0, vmax=16)
    axes[name].set(title=title, xticks=[], yticks=[])
image = axes["weights"].imshow(top_weights, cmap="RdBu_r", vmin=0, vmax=1)
axes["weights"].set(title="Weight of the top rows' kernel", xticks=[], ylabel="row")
axes["weights"].set_yticks(range(4), range(3, 7))
figure.colorbar(image, shrink=0.7)
plt.show()
