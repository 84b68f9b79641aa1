"""
A similarity that is not a kernel
=================================

Call two points alike if they lie within a distance of 1. That is symmetric, and no
point is more like another than like itself, yet it is no kernel. A kernel's matrix K
has cᵀKc ≥ 0 for every c, since that is the squared norm of the function Σ cᵢ k(·, xᵢ).
One c with cᵀKc < 0, a *witness*, is a counterexample.
"""

# %%
# :func:`~skrkhs.diagnostics.check_psd` looks for a witness on given samples. It is easy
# to verify the one that it finds.

import matplotlib.pyplot as plt
import numpy as np

from skrkhs import RepresenterRidge
from skrkhs.diagnostics import check_bochner, check_psd


def evaluate_box(distance):
    """Return 1 up to a distance of 1, and 0 beyond."""
    return np.where(distance <= 1, 1.0, 0.0)


def evaluate_triangle(distance):
    """Return a similarity that decreases linearly to 0 at a distance of 2."""
    return np.maximum(1 - distance / 2, 0)


def compute_similarity(x, y):
    """Return the box similarity of two samples."""
    return evaluate_box(np.linalg.norm(x - y))


X = np.linspace(0, 6, 58)[:, None]
result = check_psd(compute_similarity, X)
c, K = result.witness, evaluate_box(abs(X - X.T))
print(result)
print(f"cᵀKc = {c @ K @ c:.3f}")

# %%
# The ridge objective then has no minimum, since it is unbounded below along the
# witness. The estimator raises an error.

try:
    RepresenterRidge(kernel=compute_similarity).fit(X, np.sin(X[:, 0]))
except ValueError as error:
    print(error)

# %%
# Bochner's theorem gives the reason. A function of the distance is a kernel exactly if
# its Fourier transform is nowhere negative, and the witness is a wave at a frequency
# where the box's transform is negative. The triangle, which is half the box convolved
# with itself, has a square for its transform. So it is a kernel on a line, though not
# in the plane.

profiles = {"box": evaluate_box, "triangle": evaluate_triangle}
for name, profile in profiles.items():
    for dimension in 1, 2:
        is_psd = check_bochner(profile, dimension).is_psd
        print(f"{name:9} in {dimension}D is a kernel: {is_psd}")

_, (left, middle, right) = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
differences = np.linspace(-3, 3, 601)
for name, profile in profiles.items():
    left.plot(differences, profile(abs(differences)), label=name)
    spectrum = check_bochner(profile, dimension=1)
    is_plotted = spectrum.frequencies < 13
    frequencies, density = (
        spectrum.frequencies[is_plotted],
        spectrum.density[is_plotted],
    )
    right.plot(frequencies, density, label=name)
    right.fill_between(frequencies, density.clip(max=0), color="C3", alpha=0.3, lw=0)
left.set(title="Two similarities", xlabel="x − x′", ylim=(-0.05, 1.25))
left.legend(loc="upper center", ncols=2)
middle.bar(X[:, 0], c, width=0.08)
middle.set(title=f"The box's witness: cᵀKc = {c @ K @ c:.1f}", xlabel="x", ylabel="c")
right.axhline(0, color="0.3", linewidth=0.8)
right.set(title="Their Fourier transforms", xlabel="frequency")
right.legend()
plt.show()
