"""``sample_weight`` is auto-requested, as by scikit-learn's own estimators."""

import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

import skrkhs
from skrkhs import MercerFeatures, RepresenterRidge, RepresenterRidgeCV

ESTIMATORS = [
    getattr(skrkhs, name)
    for name in skrkhs.__all__
    if hasattr(getattr(skrkhs, name), "fit")
]


@pytest.fixture(autouse=True)
def enable_routing():
    with config_context(enable_metadata_routing=True):
        yield


def is_weight_requested(estimator, method):
    return bool(get_routing_for_object(estimator).consumes(method, ["sample_weight"]))


@pytest.mark.parametrize("auto_requests", [True, False])
@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_requests_match_kernel_ridge(make_estimator, estimator_class, auto_requests):
    estimator = make_estimator(estimator_class)
    assert has_fit_parameter(estimator, "sample_weight")
    with config_context(enable_metadata_auto_requests=auto_requests):
        expected = is_weight_requested(KernelRidge(), "fit")
        for method in ("fit", "partial_fit", "score", "fit_transform"):
            if hasattr(estimator, method):
                assert is_weight_requested(estimator, method) == expected, method


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_explicit_request_overrides_auto_request(make_estimator, estimator_class):
    estimator = make_estimator(estimator_class).set_fit_request(sample_weight=False)
    assert not is_weight_requested(estimator, "fit")


def test_pipeline_routes_weights_to_every_step(data, rng):
    X, y, weights = data.X, data.y, rng.exponential(size=len(data.y))
    pipeline = make_pipeline(MercerFeatures(n_components=5), RepresenterRidge())
    pipeline.fit(X, y, sample_weight=weights)
    features = MercerFeatures(n_components=5).fit_transform(X, sample_weight=weights)
    expected = RepresenterRidge().fit(features, y, weights).score(features, y, weights)
    assert_allclose(pipeline.score(X, y, sample_weight=weights), expected)


def test_pipeline_routes_weights_and_groups_to_tuning(data, rng):
    metadata = {
        "sample_weight": rng.exponential(size=len(data.y)),
        "groups": rng.integers(0, 6, len(data.y)),
    }
    model = RepresenterRidgeCV(optimizer=None, cv=GroupKFold(3))
    expected = model.fit(data.X, data.y, **metadata).predict(data.T)
    pipeline = make_pipeline(model).fit(data.X, data.y, **metadata)
    assert_allclose(pipeline.predict(data.T), expected)
