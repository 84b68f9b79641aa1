"""Whether a function of the distance is a kernel in some dimension."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.fft import fht
from sklearn.gaussian_process import kernels as sk

from .._data.parameters import check_count
from .._typing import Array

type Profile = Callable[[Array], Array]

# The transform is taken on 2**19 distances, evenly spaced in their logarithm.
_N_GRID_POINTS, _LOG_STEP = 2**19, 2.0**-12
# A profile that is nonzero beyond this many half-widths gets a Gaussian window.
_WINDOW_SCALE = 40
# The window is truncated at this many standard deviations. A tail below this fraction
# of the integrand's maximum counts as zero.
_TRUNCATION_STDS, _TAIL_RTOL = 12, 1e-14
# The margin on the estimated discretization error, and the transform's round-off error.
_ERROR_SAFETY_FACTOR, _TRANSFORM_RTOL = 4, 1e-10
# The frequencies in the result, in inverse half-widths, and their stride in the grid.
_MIN_FREQUENCY, _MAX_FREQUENCY, _OUTPUT_STRIDE = 1e-2, 1e3, 4
# The candidates for the half-width of a profile.
_HALF_WIDTH_RANGE, _N_HALF_WIDTHS = (1e-12, 1e12), 4001
# A radial kernel's values along two lines agree to this tolerance.
_ISOTROPY_RTOL = 1e-8
_MAX_DIMENSION = 50


@dataclass(frozen=True)
class SpectralDensity:
    """The result of `check_bochner`, which is true if ``is_psd`` is."""

    is_psd: bool
    witness: float | None
    frequencies: Array = field(repr=False)
    density: Array = field(repr=False)

    def __bool__(self) -> bool:
        return self.is_psd


def check_bochner(kernel: Any, dimension: int) -> SpectralDensity:
    """Test whether κ(‖x − x′‖) is positive semidefinite in a given dimension.

    By Bochner's theorem it is exactly if its spectral density, the Hankel transform
    of κ, is nowhere negative. The transform is numerical, and refutes a kernel only
    if its minimum is below minus its estimated error. A profile that decays slowly is
    first multiplied by a wide Gaussian, which keeps a valid kernel valid.

    Parameters
    ----------
    kernel : callable or kernel object
        The profile κ, which gets an array of distances; or a radial kernel.
    dimension : int
        The number of columns of x, up to 50.

    Returns
    -------
    result
        ``is_psd``; ``witness``, a length ‖ω‖ at which the density is negative, or
        None; and the ``density`` at some ``frequencies``, scaled so that its integral
        over all ω is κ(0).

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs.diagnostics import check_bochner
    >>> def triangle(r):
    ...     return np.maximum(1 - r, 0)
    >>> check_bochner(triangle, dimension=1).is_psd
    True
    >>> check_bochner(triangle, dimension=2).is_psd
    False
    """
    D = check_count(dimension, "dimension")
    if D > _MAX_DIMENSION:
        raise ValueError(
            f"check_bochner requires dimension <= {_MAX_DIMENSION}; got {D}. Use "
            "check_psd."
        )
    profile = kernel
    if isinstance(kernel, sk.Kernel):
        profile = _get_radial_profile(kernel, D)
    scale = _estimate_half_width(profile)
    # Distances, in half-widths. Their reciprocals are the frequencies.
    r = np.exp(_LOG_STEP * (np.arange(_N_GRID_POINTS + 1) - _N_GRID_POINTS // 2))
    integrand = _compute_integrand(profile, scale, r, D)
    # The difference from the transform with twice the step estimates the error.
    fine = _compute_hankel_transform(integrand, _LOG_STEP, D)
    coarse = _compute_hankel_transform(integrand[::2], 2 * _LOG_STEP, D)
    error = _ERROR_SAFETY_FACTOR * abs(fine[::2] - coarse).max()
    error += _TRANSFORM_RTOL * abs(fine).max()
    is_psd = bool(fine.min() >= -error)

    is_reported = (r > _MIN_FREQUENCY) & (r < _MAX_FREQUENCY)
    indices = np.flatnonzero(is_reported)[::_OUTPUT_STRIDE]
    normalization = (scale**2 / (2 * np.pi * r[indices])) ** (D / 2)
    return SpectralDensity(
        is_psd,
        witness=None if is_psd else float(r[fine.argmin()] / scale),
        frequencies=r[indices] / scale,
        density=fine[indices] * normalization,
    )


def _compute_integrand(profile: Profile, scale: float, r: Array, D: int) -> Array:
    """Return κ(scale · r) r^(D/2) on the ascending grid r, windowed if necessary."""
    truncated_r = r[r < _TRUNCATION_STDS * _WINDOW_SCALE]
    integrand = _evaluate_profile(profile, scale * truncated_r) * truncated_r ** (D / 2)
    tail = integrand[truncated_r > _WINDOW_SCALE]
    if abs(tail).max() > _TAIL_RTOL * abs(integrand).max():
        integrand *= np.exp(-((truncated_r / _WINDOW_SCALE) ** 2) / 2)
    return np.pad(integrand, (0, len(r) - len(truncated_r)))


def _compute_hankel_transform(integrand: Array, step: float, D: int) -> Array:
    """Return the transform on the same grid, which is periodic."""
    transform = fht(integrand[:-1], step, mu=D / 2 - 1, offset=-step)
    return np.append(transform, transform[0])


def _evaluate_profile(profile: Profile, distances: Array) -> Array:
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(profile(distances.copy()), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "check_bochner needs a radial kernel object, or a function of one array of "
            f"distances, such as lambda r: np.maximum(1 - r, 0). {error}"
        ) from error
    if values.shape != distances.shape or not np.isfinite(values).all():
        raise ValueError("kernel must return one finite number for each distance.")
    return values


def _estimate_half_width(profile: Profile) -> float:
    """Return the distance at which |κ(r) − κ(0)| reaches half of its maximum."""
    r = np.geomspace(*_HALF_WIDTH_RANGE, _N_HALF_WIDTHS)
    values = _evaluate_profile(profile, r)
    change = abs(values - values[0]).clip(max=abs(values[0]) or np.inf)
    return float(r[np.argmax(change >= change.max() / 2)]) if change.any() else 1.0


def _get_radial_profile(kernel: sk.Kernel, D: int) -> Profile:
    """Return a kernel's profile, or raise if it differs along a second line."""

    def evaluate_on_line(r: Array, start: Array, direction: Array) -> Array:
        return kernel(start[None], start + np.outer(r, direction))[0]

    def profile(r: Array) -> Array:
        return evaluate_on_line(r, np.zeros(D), np.eye(D)[0])

    scale = _estimate_half_width(profile)
    oblique_direction = np.sqrt(np.arange(1, D + 1) / (D * (D + 1) / 2))
    r = scale * np.linspace(0.1, 3, 16)
    expected = profile(r)
    actual = evaluate_on_line(r, scale * oblique_direction, oblique_direction)
    if abs(actual - expected).max() > _ISOTROPY_RTOL * abs(expected).max():
        raise ValueError(
            f"{kernel!r} is not a function of the Euclidean distance in {D} "
            "dimension(s). Use check_psd."
        )
    return profile
