"""A learned kernel prints as a short summary with feature names."""

import pickle

import numpy as np
import pandas as pd
from scipy import sparse

from skrkhs import RepresenterClassifierCV, RepresenterRidgeCV
from skrkhs.kernels import Gaussian, Linear
from skrkhs.kernels.summary import attach_summary


def test_summary_has_each_terms_variance_and_features(rng):
    X = np.tile(rng.standard_normal((50, 1)), 3) * [1, 10, 2]
    kernel = 2 * (Linear(coef0=0).on([0, 1]) + 25 * Linear(coef0=5).on([2]))
    attach_summary(kernel, X, ["a", "b", "c"])
    # The variances are in the ratio 1 + 100 to 25 · 4, and "a" has 1% of b's effect.
    assert str(kernel) == " 50.2%  Linear  on b\n 49.8%  Linear  on c"


def test_summary_ends_when_a_parameter_changes(rng):
    kernel = Gaussian()
    attach_summary(kernel, rng.standard_normal((50, 9)), None)
    assert str(kernel).endswith("and 3 more")
    assert str(kernel.set_params(length_scale=2)) == "Gaussian(length_scale=2)"


def test_learned_kernel_names_the_relevant_feature_first(rng):
    X = pd.DataFrame(rng.uniform(size=(60, 2)), columns=["noise", "signal"])
    X["site"] = rng.choice(["a", "b"], 60)
    y = np.sin(6 * X["signal"]) + 0.05 * rng.standard_normal(60)
    X.loc[0, "noise"] = np.nan
    model = RepresenterRidgeCV().fit(X, y)
    assert " on signal" in str(model.kernel_).splitlines()[0]
    assert str(pickle.loads(pickle.dumps(model)).kernel_) == str(model.kernel_)


def test_summary_lists_a_rare_indicator_and_no_negligible_term(rng):
    X = np.column_stack([rng.standard_normal(1000), np.zeros((1000, 2))])
    X[:5, 1] = 100
    kernel = Linear() + 1e-6 * Gaussian()
    attach_summary(kernel, X, ["common", "rare", "constant"])
    # The variances of the features are 1, 50 and 0; the first may be too small to list.
    assert str(kernel).removesuffix(", common") == "100.0%  Linear  on rare"


def test_classifier_on_sparse_samples_has_a_summary(rng):
    X = sparse.csr_array(rng.uniform(size=(60, 2)))
    model = RepresenterClassifierCV().fit(X, X.toarray()[:, 1] > 0.5)
    assert " on x" in str(model.kernel_)
