"""A nugget: the part of the noise that all duplicates of a sample share.

Where samples recur with nearly the same y, new samples will repeat old ones too. A term
that only equal samples share predicts those, and acts as noise for all others.
"""

import numpy as np

from .._data.deduplicated import DeduplicatedDataset
from .._typing import Array
from ..kernels.algebra import Constant, Product
from ..kernels.automatic import make_rough_kernel, scale_distances
from ..kernels.encoding import Encoding
from .blocks import TuningData
from .cross_fitting import CrossFittedKernel

# The fewest unique samples with duplicates that can show a nugget.
_MIN_RECURRING_SAMPLES = 20
# The range of their fraction among the unique samples. Fewer gain too little. If most
# have duplicates, the data set was replicated, which says nothing of new samples.
_MIN_RECURRING_FRACTION, _MAX_RECURRING_FRACTION = 0.05, 0.5
# The range of the nugget's fraction of the noise. Less is not worth a term, and more
# would gain little and leave the system poorly conditioned.
_MIN_FRACTION, _MAX_FRACTION = 0.5, 0.8
# The nugget is a Laplacian kernel whose distances are multiplied by this factor.
_DISTANCE_FACTOR = 1e4


def add_nugget(
    result: CrossFittedKernel,
    unique: DeduplicatedDataset,
    data: TuningData,
    encoding: Encoding,
) -> CrossFittedKernel:
    """Move the fraction of alpha that the duplicates have in common into the kernel.

    That fraction is one minus the variance among the duplicates of a sample over their
    leave-one-out error. A nugget would even out unequal weights, so they rule it out.
    """
    row_weights = unique.sample_weight[unique.nonzero_weight_indices]
    if data.is_binary or np.ptp(row_weights) > 0:
        return result
    fraction = _estimate_shared_fraction(
        np.rint(data.weights / row_weights[0]), data, result
    )
    if fraction < _MIN_FRACTION:
        return result
    fraction = min(fraction, _MAX_FRACTION)
    rough = make_rough_kernel(
        encoding.transform_samples(data.X), data.weights, encoding
    )
    nugget = encoding.wrap_kernel(scale_distances(rough, _DISTANCE_FACTOR))
    variance = float(fraction * result.alpha / row_weights[0])
    return result._replace(
        kernel=result.kernel + Product(Constant(variance), nugget),
        alpha=(1 - fraction) * result.alpha,
    )


def _estimate_shared_fraction(
    counts: Array, data: TuningData, result: CrossFittedKernel
) -> float:
    is_recurring = counts > 1
    n_recurring, n_rows = is_recurring.sum(), counts[is_recurring].sum()
    min_count = max(_MIN_RECURRING_SAMPLES, _MIN_RECURRING_FRACTION * len(counts))
    loo_error = result.loo_errors[is_recurring].sum()
    if not (min_count <= n_recurring <= _MAX_RECURRING_FRACTION * len(counts)):
        return 0.0
    pure_variance = data.replicate_error.squares.sum() / (n_rows - n_recurring)
    return float(1 - pure_variance * n_rows / loo_error) if loo_error else 0.0
