"""The decisions of the two-stage search."""

import numpy as np
import pytest

from skrkhs import RepresenterRidgeCV
from skrkhs.kernels.parameters import iter_subkernels
from skrkhs.kernels.warps import Projected


@pytest.mark.parametrize("is_oblique", [False, True])
def test_leave_one_out_keeps_only_a_linear_map_that_exceeds_chance(
    is_oblique, monkeypatch
):
    # The penalty is that of a data set with four times the samples of one block.
    monkeypatch.setattr("skrkhs.tuning.search.MAX_SINGLE_BLOCK_SAMPLES", 50)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 5))
    if is_oblique:
        labels = np.sin(X[:, 0] + X[:, 1] + X[:, 2]) > 0
    else:
        labels = X[:, 0] + np.cos(2 * X[:, 1]) + rng.logistic(0, 0.5, 200) > 0
    model = RepresenterRidgeCV(criterion="loo").fit(X, labels.astype(float))
    kernels = iter_subkernels(model.kernel_)
    assert any(isinstance(kernel, Projected) for kernel in kernels) == is_oblique
