"""Initial values for a period, whose criterion has a local optimum for every cycle."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
lazy from scipy.signal import lombscargle

from .._data.samples import as_dense, as_numeric
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.mapped import Mapped
from ..kernels.parameters import DEFAULT_BOUNDS, get_operands
from ..kernels.periodic import Periodic
from .blocks import TuningData

# The number of frequencies within the width of one peak of the periodogram.
_OVERSAMPLING = 8
_MAX_FREQUENCIES, _MAX_SAMPLES = 10_000, 1000
# The number of peaks that are tried for each period.
_N_PEAKS = 3


def propose_periods(kernel: Kernel, data: TuningData) -> Iterator[Array]:
    """Yield the kernel's θ with one period moved to a peak of the periodogram.

    That is the Lomb-Scargle periodogram of the first target, within any bounds that
    the user has set on the period.
    """
    if not any(spec.name.endswith("periodicity") for spec in kernel.hyperparameters):
        return
    rows = np.random.default_rng(0).permutation(data.n_samples)[:_MAX_SAMPLES]
    kernel, y = clone(kernel), data.y[rows, 0]
    for periodic, X in _iter_periodic_kernels(kernel, data.X[rows]):
        theta, features = periodic.theta, periodic.get_free_indices("periodicity")
        # The periods are the last entries of θ.
        for index, feature in enumerate(features, len(theta) - len(features)):
            log_bounds = periodic.bounds[index]
            if np.array_equal(log_bounds, np.log(DEFAULT_BOUNDS)):
                continue
            for period in _find_peak_periods(X[:, feature], y, *np.exp(log_bounds)):
                proposal = theta.copy()
                proposal[index] = np.log(period)
                periodic.theta = proposal
                yield kernel.theta
            periodic.theta = theta


def _iter_periodic_kernels(kernel: Any, X: Samples) -> Iterator[tuple[Periodic, Array]]:
    """Yield each periodic subkernel with the samples that it receives."""
    if isinstance(kernel, Periodic):
        yield kernel, as_dense(as_numeric(X))
    if isinstance(kernel, Mapped):
        X = kernel.transform_inputs(X)
    for operand in get_operands(kernel).values():
        yield from _iter_periodic_kernels(operand, X)


def _find_peak_periods(x: Array, y: Array, lower: float, upper: float) -> Array:
    span = np.ptp(x)
    if not (span > 0 and 0 < lower < upper):
        return np.empty(0)
    positions = (x - x.min()) / span
    design = np.column_stack([np.ones(len(x)), positions])
    y = y - design @ np.linalg.lstsq(design, y)[0]
    min_cycles, max_cycles = span / upper, span / lower
    n_frequencies = min(_OVERSAMPLING * (max_cycles - min_cycles), _MAX_FREQUENCIES)
    cycles = np.linspace(min_cycles, max_cycles, int(n_frequencies) + 3)[1:-1]
    powers = np.atleast_1d(lombscargle(positions, y, 2 * np.pi * cycles))
    padded = np.pad(powers, 1)
    peaks = np.flatnonzero((powers >= padded[:-2]) & (powers > padded[2:]))
    return span / cycles[peaks[np.argsort(-powers[peaks])[:_N_PEAKS]]]
