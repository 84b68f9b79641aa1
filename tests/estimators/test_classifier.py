"""The classifiers: labels, weights, imbalance, calibration and the margin bound."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold

from skrkhs import RepresenterClassifier, RepresenterClassifierCV
from skrkhs.kernels import Gaussian, Matern, Spectrum
from skrkhs.models.margin_bound import MarginStatistics

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

LOSSES = "log_loss", "hinge", "squared_hinge", "squared_error"
UNTUNED = [RepresenterClassifier(loss=loss) for loss in LOSSES]
TUNED = [RepresenterClassifierCV(), RepresenterClassifierCV(loss="log_loss")]


@pytest.fixture(params=UNTUNED + TUNED, ids=repr)
def model(request):
    return clone(request.param)


@pytest.fixture
def classes(data):
    return np.digitize(data.y, [-0.5, 0.5])


@pytest.mark.parametrize(
    "names",
    [
        np.array(["a", "b", "c"]),
        np.array([-1.0, 0.0, 7.0]),
        np.array([3, 5, 10**12], dtype=object),
        np.array(["2020", "2021", "2022"], dtype="datetime64[Y]"),
        pd.Categorical(["a", "b", "c"], categories=["z", "c", "b", "a"]),
        pd.array([1, 2, 3], dtype="Int64"),
    ],
    ids=lambda names: str(names.dtype),
)
def test_predictions_are_invariant_to_label_dtype(data, classes, names):
    expected = RepresenterClassifier().fit(data.X, classes).predict(data.T)
    actual = RepresenterClassifier().fit(data.X, names[classes]).predict(data.T)
    assert list(actual) == list(names[expected])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", None, "b"], "missing"),
        (pd.array(["a", pd.NA, "b"]), "missing|NaN"),
        ([0, np.nan, 1], "NaN"),
        (["a", np.nan, "b"], "NaN"),
        (np.array(["2020", "NaT", "2021"], "datetime64[Y]"), "missing"),
        ([0.1, 0.2, 0.3], "continuous"),
        ([1, 1, 1], "1 class"),
        ([0, 1], "inconsistent"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_invalid_labels_raise(y, message):
    with pytest.raises(ValueError, match=message):
        RepresenterClassifier().fit([[0], [1], [2]], y)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"alpha": 0}, "alpha must be a finite positive"),
        ({"alpha": 2, "max_norm": 1}, "alpha=2.0 would be ignored"),
        ({"loss": "huber"}, "loss must be one of"),
        ({"class_weight": {0: -1}}, "non-negative"),
        ({"max_memory": 10**4}, "set n_components"),
        ({"kernel": "sigmoid", "gamma": 3}, "not positive semidefinite"),
    ],
)
def test_invalid_parameters_raise(data, classes, params, message):
    with pytest.raises(ValueError, match=message):
        RepresenterClassifier(**params).fit(data.X, classes)


def test_integer_weights_match_shuffled_duplicates(model, data, classes, rng):
    X, y, counts = data.X[:60].round(), classes[:60], rng.integers(4, size=60)
    repeated_indices = rng.permutation(np.repeat(np.arange(60), counts))
    weighted = clone(model).fit(X, y, counts).decision_function(data.T)
    repeated = model.fit(X[repeated_indices], y[repeated_indices]).decision_function(
        data.T
    )
    assert_allclose(weighted, repeated, atol=1e-6)


def test_balanced_classes_have_equal_total_weight(data, classes, rng):
    w = rng.random(150)
    balanced_weights = w * w.sum() / (3 * np.bincount(classes, w))[classes]
    balanced = RepresenterClassifier(class_weight="balanced").fit(data.X, classes, w)
    expected = (
        RepresenterClassifier()
        .fit(data.X, classes, balanced_weights)
        .predict_proba(data.T)
    )
    assert_allclose(balanced.predict_proba(data.T), expected, atol=1e-8)


def test_zero_weight_class_is_excluded(model, data, classes):
    assert list(model.fit(data.X, classes, classes != 1).classes_) == [0, 2]


@pytest.mark.parametrize("loss", LOSSES)
def test_equivalent_kernel_specifications_match(data, classes, loss):
    def compute_scores(X, T, **params):
        model = RepresenterClassifier(0.1, loss=loss, tol=1e-12, **params)
        return model.fit(X, classes).decision_function(T)

    k, X, T = Matern(), data.X, data.T
    expected = compute_scores(X, T, kernel=k)
    for actual in [
        compute_scores(k(X), k(T, X), kernel="precomputed"),
        compute_scores(sparse.csr_array(X), sparse.csr_array(T), kernel=k),
        compute_scores(X, T, kernel=k, n_components=X),
    ]:
        assert_allclose(actual, expected, atol=1e-4)
    linear = compute_scores(X @ X.T, T @ X.T, kernel="precomputed")
    assert_allclose(
        compute_scores(X + 1e6, T + 1e6, kernel="linear"), linear, atol=1e-4
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_nystroem_fit_matches_linear_fit_on_features(data, classes, loss):
    k, params = Matern(), {"alpha": 0.1, "loss": loss, "tol": 1e-12}
    model = RepresenterClassifier(kernel=k, n_components=20, **params)
    centers = model.fit(data.X, classes).X_fit_
    whiten = np.linalg.inv(np.linalg.cholesky(k(centers))).T
    Z, Z_new = (k(samples, centers) @ whiten for samples in (data.X, data.T))
    reference = RepresenterClassifier(kernel="precomputed", **params).fit(
        Z @ Z.T, classes
    )
    expected = reference.decision_function(Z_new @ Z.T)
    assert_allclose(model.decision_function(data.T), expected, atol=1e-4)


@pytest.mark.parametrize("params", [{}, {"max_norm": 3}, {"loss": "hinge"}], ids=str)
def test_dual_coefficients_give_a_linear_fit_on_raw_columns(params):
    X, y = load_breast_cancer(return_X_y=True)
    model = RepresenterClassifier(kernel="linear", **params).fit(X, y)
    actual = X @ (model.X_fit_.T @ model.dual_coef_) + model.intercept_
    assert_allclose(actual, model.decision_function(X), atol=1e-6)


def test_strings_and_mixed_frames_are_classified(rng):
    words = ["".join(rng.choice(list("abc"), 8)) for _ in range(120)]
    y = np.array(["aa" in word for word in words])
    model = RepresenterClassifier(0.01, kernel=Spectrum(2)).fit(words[:90], y[:90])
    assert model.score(words[90:], y[90:]) > 0.9
    frame = pd.DataFrame({"x": rng.random(120), "c": pd.Categorical(y.astype(str))})
    for model in TUNED:
        assert clone(model).fit(frame[:90], y[:90]).score(frame[90:], y[90:]) == 1


@pytest.mark.parametrize("loss", LOSSES)
def test_separable_classes_with_tiny_alpha_give_finite_scores(loss):
    X, y = make_blobs(100, centers=[[-9, 0], [9, 0], [0, 9]], random_state=0)
    model = RepresenterClassifier(1e-10, loss=loss).fit(X[:70], y[:70])
    assert np.isfinite(model.decision_function(X)).all()
    assert model.score(X[70:], y[70:]) == 1


def test_singleton_class_is_predicted(model, rng):
    X, y = make_blobs([30, 30, 1], centers=[[-9, 0], [9, 0], [0, 30]], random_state=0)
    assert model.fit(X, y).score(X, y) == 1
    assert list(model.fit([[0], [1]], [0, 1]).predict([[0], [1]])) == [0, 1]


@pytest.mark.parametrize("model", [*UNTUNED, TUNED[0]], ids=repr)
def test_rare_class_is_predicted(model):
    X, y = make_blobs([3000, 3], centers=[[0], [8]], random_state=0)
    model = clone(model).fit(X.round(2), y)
    assert list(model.predict([[0], [8]])) == [0, 1]
    if hasattr(model, "predict_proba"):
        assert model.predict_proba([[0]])[0, 1] < 0.005


@pytest.mark.parametrize("model", [*UNTUNED, TUNED[0]], ids=repr)
def test_26_classes_are_classified(model):
    X, y = make_blobs(390, n_features=8, centers=26, random_state=0)
    assert clone(model).fit(X[:260], y[:260]).score(X[260:], y[260:]) > 0.97


@pytest.mark.parametrize("model", [UNTUNED[0], *TUNED], ids=repr)
@pytest.mark.parametrize("k", [2, 3])
def test_log_probabilities_match_normalized_scores(model, data, classes, k):
    model = clone(model).fit(data.X, classes % k)
    likelihood_ratios = np.exp(model.decision_function(data.T))
    likelihood_ratios = (
        np.column_stack([np.ones(50), likelihood_ratios])
        if k == 2
        else likelihood_ratios
    )
    expected = likelihood_ratios / likelihood_ratios.sum(axis=1, keepdims=True)
    assert_allclose(model.predict_proba(data.T), expected)
    assert_allclose(model.predict_log_proba(data.T), np.log(expected), atol=1e-12)


def test_only_log_loss_has_probabilities():
    assert [hasattr(m, "predict_proba") for m in UNTUNED] == [True, False, False, False]


def test_grid_search_selects_length_scale(data, classes):
    grid = {"kernel__length_scale": [0.01, 2.0], "loss": ["log_loss", "hinge"]}
    search = GridSearchCV(RepresenterClassifier(kernel=Gaussian()), grid)
    assert search.fit(data.X, classes).best_params_["kernel__length_scale"] == 2


@pytest.mark.parametrize("loss", LOSSES)
def test_calibrated_log_loss_is_near_bayes_risk(rng, loss):
    X = rng.standard_normal((2500, 2))
    true_probabilities = expit(3 * X[:, 0] - 1)
    y = rng.random(2500) < true_probabilities
    model = RepresenterClassifierCV(loss=loss, kernel=Matern()).fit(X[:500], y[:500])
    actual = log_loss(y[500:], model.predict_proba(X[500:]))
    assert actual < log_loss(y[500:], true_probabilities[500:]) + 0.02


@pytest.mark.parametrize("seed", range(3))
def test_balanced_weights_detect_rare_noisy_class(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((3500, 3))
    y = rng.random(3500) < expit(2 * X[:, 0] - 4.5)
    model = RepresenterClassifierCV(class_weight="balanced").fit(X[:500], y[:500])
    assert balanced_accuracy_score(y[500:], model.predict(X[500:])) > 0.72


def test_random_labels_give_class_frequencies(rng):
    X, y = rng.standard_normal((600, 3)), rng.choice(3, 600, p=[0.7, 0.2, 0.1])
    p = RepresenterClassifierCV().fit(X[:400], y[:400]).predict_proba(X[400:])
    assert abs(p - [0.7, 0.2, 0.1]).mean() < 0.05


@pytest.mark.parametrize("model", TUNED, ids=repr)
def test_replicates_give_conditional_frequencies(model, rng):
    design_points, true_probabilities = (
        np.array([[0, 0], [0, 1], [1, 0], [1, 1]]),
        np.r_[0.1, 0.9, 0.8, 0.2],
    )
    index = rng.integers(4, size=4000)
    model = clone(model).fit(
        design_points[index], rng.random(4000) < true_probabilities[index]
    )
    assert_allclose(
        model.predict_proba(design_points)[:, 1], true_probabilities, atol=0.04
    )


def test_groups_prevent_leakage_from_near_duplicates(rng):
    groups = np.arange(400) // 5
    X = rng.standard_normal((80, 4))[groups] + 1e-3 * rng.standard_normal((400, 4))
    y = rng.permutation(80)[groups] % 2
    model = RepresenterClassifierCV(kernel=Matern(), cv=GroupKFold())
    reference = clone(model).fit(X, y, groups=groups)
    assert reference.best_score_ < -0.6
    with config_context(enable_metadata_routing=True):
        assert model.fit(X, y, groups=groups).best_score_ == reference.best_score_


def test_calibration_preserves_argmax(data, classes):
    model = RepresenterClassifierCV().fit(data.X, classes)
    expected = model.estimator_.predict(5 * data.T).argmax(axis=1)
    assert_array_equal(model.predict(5 * data.T), expected)


@pytest.mark.parametrize("loss", ["squared_error", "hinge"])
def test_alpha_grid_and_fixed_kernel_are_used(data, classes, loss):
    model = RepresenterClassifierCV([0.03, 1e4], loss=loss, kernel=Matern(2.0))
    model.set_params(optimizer=None).fit(data.X, classes)
    assert (model.alpha_, model.kernel_) == (0.03, Matern(2.0))
    reference = RepresenterClassifier(0.03, loss=loss, kernel=Matern(2.0))
    assert_array_equal(
        model.predict(data.T), reference.fit(data.X, classes).predict(data.T)
    )


def test_margin_bound_matches_reference_value():
    statistics = MarginStatistics(
        margins=np.ones(1000),
        counts=np.ones(1000),
        kernel_trace=1000,
        function_norm=2,
        is_norm_fixed=True,
        has_intercept=False,
        intercept_norm=0,
        contraction_factor=1,
    )
    assert_allclose(statistics.compute_bound(0.05, 1), 0.255331928911)


def test_margin_bound_with_max_norm_matches_formula(data):
    y = np.sign(data.y)
    model = RepresenterClassifier(
        kernel=4 * Gaussian(), max_norm=2, fit_intercept=False
    )
    margins = y * model.fit(data.X, y).decision_function(data.X)
    expected = np.clip(1 - margins / 0.5, 0, 1).mean()
    expected += 2 * 2 * np.sqrt(4 * 150) / (0.5 * 150) + 3 * np.sqrt(np.log(20) / 300)
    assert_allclose(model.margin_bound(0.1, margin=0.5), expected)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("k", [2, 3])
def test_margin_bound_is_valid_and_nonvacuous(loss, k):
    X, y = make_blobs(60_000, centers=[[-3], [3], [9]][:k], random_state=0)
    X = X.round(1)
    model = RepresenterClassifier(300, loss=loss, kernel=Gaussian(2.0))
    model.fit(X[:50_000], y[:50_000])
    assert 1 - model.score(X[50_000:], y[50_000:]) < model.margin_bound() < 0.6


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(
    ("interface", "expected_type"),
    [("sparray", sparse.csr_array), ("spmatrix", sparse.csr_matrix)],
)
def test_dual_coef_follows_sparse_interface(data, kernel, interface, expected_type):
    y = np.digitize(data.y, [-0.5, 0.5])
    model = RepresenterClassifier(loss="hinge", kernel=kernel)
    with config_context(sparse_interface=interface):
        model.fit(data.X, y)
    assert type(model.dual_coef_) is expected_type
    expected = model.kernel_(data.T, model.X_fit_) @ model.dual_coef_
    assert_allclose(model.function_(data.T), expected, atol=1e-8)
    assert model.score(data.X, y) > 0.85


@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
@pytest.mark.parametrize("n_components", [None, 10])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_pickle_round_trip_names_no_internal_module(
    data, classes, loss, n_components, kernel
):
    X = Gaussian()(data.X) if kernel == "precomputed" else data.X
    model = RepresenterClassifier(loss=loss, kernel=kernel, n_components=n_components)
    content = pickle.dumps(model.fit(X, classes))
    for package in b"estimators", b"models", b"solvers", b"_":
        assert b"skrkhs." + package not in content
    loaded = pickle.loads(content)
    assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert loaded.margin_bound() == model.margin_bound()


def test_failed_refit_removes_all_fitted_attributes(data, classes):
    model = RepresenterClassifier().fit(data.X, classes)
    with pytest.raises(ValueError, match="max_memory"):
        model.set_params(max_memory=10**4).fit(data.X, classes)
    assert not {"classes_", "dual_coef_", "kernel_"} & vars(model).keys()
