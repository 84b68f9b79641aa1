"""scikit-learn's estimator contract."""

import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks

import skrkhs
from skrkhs import (
    FourierFeatures,
    MercerFeatures,
    MultipleKernelRidgeCV,
    RepresenterClassifier,
    RepresenterClassifierCV,
    RepresenterRegressor,
    RepresenterRegressorCV,
    RepresenterRidge,
    RepresenterRidgeCV,
    TaylorFeatures,
)
from skrkhs.kernels import Gaussian, Matern, Periodic
from skrkhs.measures import Normal, Uniform
from skrkhs.tuning import quasi_newton

RIDGES = [
    *[RepresenterRidge(solver=name) for name in ("auto", "cholesky", "mixed", "cg")],
    RepresenterRidge(kernel="linear", solver="primal"),
    RepresenterRidge(kernel=Matern(3.0), n_components=60),
    RepresenterRidge(kernel="precomputed"),
    RepresenterRidge(trend=[0]),
    RepresenterRidgeCV(),
    RepresenterRidgeCV(kernel=Gaussian(), criterion="loo"),
    RepresenterRidgeCV(optimizer=None, cv=3, alpha_per_target=True),
    RepresenterRidgeCV(kernel="precomputed"),
]
TRANSFORMERS = [
    MercerFeatures(),
    MercerFeatures(Matern(), n_components=4, solver="dense", center=True),
    MercerFeatures(n_components=4, solver="pivoted"),
    MercerFeatures(n_components=0.9, solver="pivoted", center=True),
    MercerFeatures("precomputed"),
    MercerFeatures(Gaussian(), n_components=6, measure=Normal()),
    MercerFeatures("linear", n_components=2, measure=Uniform()),
    FourierFeatures(),
    FourierFeatures(Matern() + Periodic(), n_components=7),
    TaylorFeatures(),
    TaylorFeatures("poly"),
]
LOSS_ESTIMATORS = [
    *[
        RepresenterClassifier(loss=loss)
        for loss in ("log_loss", "hinge", "squared_hinge", "squared_error")
    ],
    RepresenterClassifier(kernel="linear", max_norm=3),
    RepresenterClassifier(loss="hinge", n_components=20),
    RepresenterClassifier(kernel="precomputed"),
    RepresenterClassifierCV(),
    RepresenterClassifierCV([0.1, 1], loss="log_loss", optimizer=None, cv=2),
    *[
        RepresenterRegressor(loss=loss)
        for loss in ("huber", "quantile", "epsilon_insensitive", "poisson")
    ],
    RepresenterRegressorCV(optimizer=None),
]
ESTIMATORS = RIDGES + LOSS_ESTIMATORS + TRANSFORMERS
MULTIPLE_KERNELS = MultipleKernelRidgeCV(["linear", Gaussian(3.0)], n_candidates=2)
# These checks vary only the container of the samples.
CONTAINER_CHECKS = (
    "estimator_sparse_matrix",
    "estimator_sparse_array",
    "array_api_input",
    "X_dtype",
    "not_an_array",
    "readonly_memmap",
    "dtype_object",
)


def get_check_name(check):
    return f"{check.func.__name__}{check.keywords or ''}"


def is_container_check(check):
    return any(word in get_check_name(check) for word in CONTAINER_CHECKS)


def get_expected_errors(estimator):
    """Return the error message for each check that passes an invalid Gram matrix."""
    if estimator.kernel != "precomputed":
        return {}
    return {
        "check_estimators_dtypes": "not positive semidefinite",
        "check_positive_only_tag_during_fit": "not positive semidefinite",
        "check_decision_proba_consistency": "square",
    }


def iter_checks():
    """Yield every check for each class's first estimator, and fewer for its variants.

    The omitted checks only vary the container, which all variants convert alike.
    Each variant still gets sparse input, and tests/runtime/devices covers the solvers.
    """
    checked_types = set()
    for estimator in [*ESTIMATORS, MULTIPLE_KERNELS]:
        for instance, check in checks.estimator_checks_generator(estimator):
            if not (is_container_check(check) and type(estimator) in checked_types):
                test_id = f"{estimator!r}-{get_check_name(check)}"
                yield pytest.param(instance, check, id=test_id)
        checked_types.add(type(estimator))


def minimize_in_two_steps(evaluate_loss, x, bounds, options, curvature=None):
    options = options._replace(max_steps=min(options.max_steps, 2))
    return quasi_newton.minimize_loss(evaluate_loss, x, bounds, options, curvature)


@pytest.mark.parametrize(("estimator", "check"), list(iter_checks()))
def test_common_checks(estimator, check, monkeypatch):
    name = get_check_name(check)
    if "array_api" in name:
        monkeypatch.setenv("SCIPY_ARRAY_API", "1")
        if "cuda" in name and not pytest.importorskip("torch").cuda.is_available():
            pytest.skip("no GPU")
    if is_container_check(check):  # further steps of a search read the same container
        monkeypatch.setattr("skrkhs.tuning.search.minimize_loss", minimize_in_two_steps)
    if message := get_expected_errors(estimator).get(check.func.__name__):
        with pytest.raises((AssertionError, ValueError)) as error_info:
            check(estimator)
        assert message in f"{error_info.value} {error_info.value.__cause__}"
    else:
        check(estimator)


def test_every_estimator_is_checked():
    public = [getattr(skrkhs, name) for name in skrkhs.__all__]
    estimators = {
        c for c in public if isinstance(c, type) and issubclass(c, BaseEstimator)
    }
    assert estimators == {
        type(estimator) for estimator in [*ESTIMATORS, MULTIPLE_KERNELS]
    }


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_feature_names_are_consistent(estimator):
    checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_output_transform_pandas,
        checks.check_global_set_output_transform_polars,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_get_feature_names_out_error,
    ],
)
def test_transformer_checks(check, transformer):
    check(type(transformer).__name__, transformer)


def compute_output(model, X):
    methods = "decision_function", "predict", "transform"
    return next(getattr(model, name) for name in methods if hasattr(model, name))(X)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_serialized_model_gives_identical_output(estimator, data):
    X = Gaussian()(data.X) if estimator.kernel == "precomputed" else data.X
    y = np.digitize(data.y, [-0.5, 0.5]) if is_classifier(estimator) else data.y + 3
    model, stream = clone(estimator).fit(X, y), io.BytesIO()
    expected = compute_output(model, X)
    joblib.dump(model, stream)
    stream.seek(0)
    serialized = skops.io.dumps(model)
    skops_model = skops.io.loads(
        serialized, trusted=skops.io.get_untrusted_types(data=serialized)
    )
    for loaded in (pickle.loads(pickle.dumps(model)), joblib.load(stream), skops_model):
        assert_array_equal(compute_output(loaded, X), expected)


def test_newer_serialization_format_raises(data):
    model = RepresenterRidge().fit(data.X, data.y)
    state = model.__getstate__()
    state["_format"] += 1
    with pytest.raises(ValueError, match="later skrkhs"):
        RepresenterRidge().__setstate__(state)


@pytest.mark.parametrize("model", [RepresenterRidge(), MercerFeatures()], ids=repr)
def test_failed_refit_leaves_estimator_unfitted(model, data):
    model.fit(data.X, data.y).set_params(kernel=Gaussian(-1))
    with pytest.raises(ValueError, match="length_scale"):
        model.fit(data.X[:, :2], data.y)
    with pytest.raises(NotFittedError):
        compute_output(model, data.T[:, :2])


def test_parallel_grid_search_matches_kernel_ridge(data):
    scales, alphas = np.array([0.5, 2.0]), [0.01, 1.0]
    search = GridSearchCV(
        RepresenterRidge(kernel=Gaussian(), fit_intercept=False),
        {"alpha": alphas, "kernel__length_scale": scales},
        n_jobs=2,
    )
    reference_search = GridSearchCV(
        KernelRidge(kernel="rbf"), {"alpha": alphas, "gamma": 0.5 / scales**2}
    )
    scores = [
        s.fit(data.X, data.y).cv_results_["mean_test_score"]
        for s in (search, reference_search)
    ]
    assert_allclose(*scores, atol=1e-9)


def test_nested_kernel_parameter_requires_kernel_object():
    with pytest.raises(ValueError, match="Pass a kernel object"):
        RepresenterRidge().set_params(kernel__length_scale=2)
    model = RepresenterRidge().set_params(kernel=Gaussian(), kernel__length_scale=2)
    assert model.kernel == Gaussian(2)


def test_cross_validation_slices_a_precomputed_matrix(data):
    actual = cross_val_predict(
        RepresenterRidge(kernel="precomputed"), Matern()(data.X), data.y
    )
    expected = cross_val_predict(RepresenterRidge(kernel=Matern()), data.X, data.y)
    assert_allclose(actual, expected, atol=1e-9)


def test_pipeline_selects_columns_by_name(data):
    frame = pd.DataFrame(data.X, columns=["a", "b", "c"]).assign(note="text")
    features = MercerFeatures(Matern().on(["c", "a"]), n_components=None)
    pipeline = make_pipeline(
        make_column_transformer((features, ["note", "a", "c"])), Ridge()
    ).set_output(transform="pandas")
    direct = RepresenterRidge(kernel=Matern().on(["c", "a"]))
    assert_allclose(
        *(cross_val_predict(m, frame, data.y) for m in (pipeline, direct)), atol=1e-8
    )
    assert direct.fit(frame, data.y).kernel_.columns == [2, 0]
    assert direct.kernel.columns == ["c", "a"]
