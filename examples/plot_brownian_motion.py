r"""
Brownian motion from its eigenfunctions
=======================================

Mercer's theorem writes the covariance of Brownian motion on [0, 1] as a series,

.. math:: \min(s, t) = \sum_j \lambda_j \varphi_j(s) \varphi_j(t), \qquad
    \lambda_j = \frac{1}{(j - 1/2)^2 \pi^2}, \qquad
    \varphi_j(t) = \sqrt{2} \sin \frac{t}{\sqrt{\lambda_j}}.

With independent standard normal :math:`\xi_j`, the sum
:math:`\sum_j \xi_j \sqrt{\lambda_j} \varphi_j` is then Brownian motion itself. This is
the Karhunen–Loève expansion.
"""

# %%
# Given a measure, :class:`~skrkhs.MercerFeatures` uses the closed form. Given only a
# sample of times, it estimates the same eigenpairs from their Gram matrix.

import matplotlib.pyplot as plt
import numpy as np

from skrkhs import MercerFeatures
from skrkhs.kernels import Brownian
from skrkhs.measures import Uniform
from skrkhs.plotting import EigenfunctionDisplay, SpectrumDisplay

rng = np.random.default_rng(0)
t = np.linspace(0, 1, 1001)[:, None]
exact = MercerFeatures(Brownian(), n_components=500, measure=Uniform(0, 1)).fit(t)
times = rng.random((100, 1))
sampled = MercerFeatures(Brownian(), n_components=None).fit(times)

j = np.arange(1, 5)
print("formula:  ", (((j - 0.5) * np.pi) ** -2).round(5))
print("measure:  ", exact.eigenvalues_[:4].round(5))
print("sample:   ", sampled.eigenvalues_[:4].round(5))

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
EigenfunctionDisplay.from_estimator(exact, t, ax=left)
left.set(title="The first eigenfunctions", xlabel="t")
left.legend(loc="lower left")
right.set(title="The eigenvalues", xscale="log")
SpectrumDisplay.from_estimator(exact, name="closed form", marker="", ax=right)
SpectrumDisplay.from_estimator(
    sampled, name=f"from {len(times)} random times", linestyle="", ax=right
)

# %%
# The features are the terms :math:`\sqrt{\lambda_j} \varphi_j(t)`, so a path is the
# features times one normal vector. The first terms give its low frequencies, and the
# later ones its high frequencies.

# sphinx_gallery_thumbnail_number = 2
terms = exact.transform(t) * rng.standard_normal(exact.n_components_)
_, ax = plt.subplots(figsize=(10, 3.8), layout="constrained")
for n_terms, color, width in (500, "0.6", 0.8), (25, "C0", 1.5), (3, "C1", 2):
    variance_fraction = exact.explained_variance_ratio_[:n_terms].sum()
    label = f"{n_terms} terms: {variance_fraction:.2%} of the variance"
    ax.plot(t, terms[:, :n_terms].sum(axis=1), color, linewidth=width, label=label)
ax.set(title="One path, by its partial sums", xlabel="t", ylabel="B(t)")
ax.legend()
plt.show()
