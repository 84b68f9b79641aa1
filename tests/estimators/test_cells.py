"""Exact fits to cells and to a subset, which refine a large landmark model."""

import pickle
from contextlib import contextmanager
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as compute_rmse

from skrkhs import (
    RepresenterClassifierCV,
    RepresenterRidge,
    RepresenterRidgeCV,
    RKHSFunction,
)
from skrkhs._planning import cells, ridge, subset, tuning
from skrkhs.inspection import compute_marginal_effects, compute_shapley_values
from skrkhs.kernels import Matern, Periodic
from skrkhs.models import tuned_ridge
from skrkhs.tuning import cell_kernel
from skrkhs.tuning.cell_metric import select_axis_scales
from skrkhs.tuning.ridge import TunedKernel

N_LANDMARKS = 50
PARAMS: dict[str, Any] = {"kernel": Matern(0.2), "optimizer": None}
SMOOTH_PARAMS: dict[str, Any] = {"kernel": Matern(1.0, nu=2.5), "optimizer": None}
EXACT_LIMIT = 400


@contextmanager
def lower_size_limits(ignore_optimizer=True, exact_limit=0):
    with pytest.MonkeyPatch.context() as patch:
        for module in tuning, subset:
            patch.setattr(module, "get_exact_limit", lambda n_features: exact_limit)
        patch.setattr(tuning, "DEFAULT_N_LANDMARKS", N_LANDMARKS)
        patch.setattr(tuning, "_MIN_CROSS_FIT_SAMPLES", np.inf)
        patch.setattr(ridge, "STREAMING_MIN_SAMPLES", 0)
        patch.setattr(ridge, "get_subsample_size", lambda n_landmarks: 200)
        patch.setattr(cells, "BASE_CELL_SIZE", 50)
        patch.setattr(cells, "_BASE_CELL_SAMPLES", 0 if exact_limit else 1000)
        patch.setattr(cells, "_MIN_CELLS", 2)
        patch.setattr(cell_kernel, "_N_TUNING_CELLS", 5)
        if ignore_optimizer:  # so that optimizer=None can shorten the tests
            patch.setattr(RepresenterRidgeCV, "_allows_cells", lambda _: True)
        yield patch


@pytest.fixture
def patch():
    with lower_size_limits() as monkeypatch:
        yield monkeypatch


def make_samples(n_samples, seed=0):
    """Return a function that 50 landmarks cannot resolve, with noise of std 0.1."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_samples, 2))
    y = 2 * X[:, 0] + np.sin(22 * X).prod(axis=1)
    return X, y + 0.1 * rng.standard_normal(n_samples)


X, y = make_samples(800)
X_test, y_test = make_samples(800, seed=1)
weights = np.random.default_rng(2).integers(0, 4, len(y)).clip(max=2).astype(float)


@pytest.fixture(scope="module")
def model():
    with lower_size_limits():
        return RepresenterRidgeCV(**PARAMS).fit(X, y, weights)


@pytest.fixture(scope="module")
def landmark_model():
    with lower_size_limits():
        return RepresenterRidgeCV(n_components=N_LANDMARKS, **PARAMS).fit(X, y, weights)


def make_smooth_samples(n_samples, seed):
    """Return a function with little noise, whose correlation spans several cells."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_samples, 4))
    y = X[:, 0] + np.sin(4 * X).prod(axis=1)
    return X, y + 0.01 * rng.standard_normal(n_samples)


X_smooth, y_smooth = make_smooth_samples(800, seed=0)
X_smooth_test, y_smooth_test = make_smooth_samples(800, seed=1)


def fit_smooth(y=y_smooth, sample_weight=None, exact_limit=EXACT_LIMIT, **params):
    with lower_size_limits(exact_limit=exact_limit):
        model = RepresenterRidgeCV(**SMOOTH_PARAMS, **params)
        return model.fit(X_smooth[: len(y)], y, sample_weight)


@pytest.fixture(scope="module")
def subset_model():
    return fit_smooth(sample_weight=weights, trend="linear")


@pytest.fixture(params=["model", "subset_model"])
def any_model(request):
    return request.getfixturevalue(request.param)


def draw_queries(model, n_samples):
    """Return samples within the unit cube of the training samples, and beyond it."""
    return np.random.default_rng(4).uniform(-0.3, 1, (n_samples, model.n_features_in_))


def predict_by_refitting(model, landmark_model, x):
    """Return `refit_cells` for the residuals of the landmark model."""
    correction = model._model.correction
    rows = [np.flatnonzero(X[:, 0] == sample[0])[0] for sample in correction.cells.X]
    return refit_cells(correction, (y - landmark_model.predict(X))[rows], x)


def refit_cells(correction, residuals, x):
    """Return the correction at x and its variance, by dense solves without x."""
    X_stored, mean, variance = correction.cells.X, 0.0, 0.0
    point = correction.cells.coordinates.compute_points(x[None])
    for index, function in enumerate(correction.cells.functions):
        indices, coef = function.get_cell(function.tree.find_cells(point)[0])
        C = function.kernel(X_stored[indices])
        C += np.diag(correction.alphas[index] / correction.sample_weight[indices])
        stacking_weights = coef[:, 0] / np.linalg.solve(C, residuals[indices])
        assert_allclose(stacking_weights, stacking_weights[0], rtol=1e-5)
        is_other = (X_stored[indices] != x).any(axis=1)
        k = function.kernel(x[None], X_stored[indices[is_other]])[0]
        kriging_weights = np.linalg.solve(C[np.ix_(is_other, is_other)], k)
        mean += stacking_weights[0] * kriging_weights @ residuals[indices[is_other]]
        variance += correction.variance_weights[index] * (1 - kriging_weights @ k)
    return mean, variance


def compute_nystroem_diagonal(landmark_model, X):
    kernel, centers = landmark_model.kernel_, landmark_model.X_fit_
    K = kernel(centers, X)
    return np.sum(K * np.linalg.solve(kernel(centers), K), axis=0)


def compute_leverage(landmark_model, x):
    """Return the landmark model's variance at x, relative to its noise."""
    kernel, centers = landmark_model.kernel_, landmark_model.X_fit_
    design = np.column_stack([np.ones(len(X)), kernel(X, centers)])
    hessian = design.T @ (weights[:, None] * design)
    hessian[1:, 1:] += landmark_model.alpha_ * kernel(centers)
    row = np.append(1, kernel(x[None], centers))
    return row @ np.linalg.solve(hessian, row)


def test_cells_lower_the_error_and_intervals_cover(model, landmark_model):
    assert model.approximation_ == "landmarks+cells"
    assert landmark_model.approximation_ == "landmarks"
    mean, interval = model.predict(X_test, return_interval=True)
    landmark_error = compute_rmse(y_test, landmark_model.predict(X_test))
    assert compute_rmse(y_test, mean) < 0.5 * landmark_error
    coverage = np.mean((interval[:, 0] < y_test) & (y_test < interval[:, 1]))
    assert abs(coverage - 0.95) < 0.04  # 200 calibration samples have a std of 0.015
    assert 0.05 < model.noise_std_ < 0.2


def test_mean_and_std_match_dense_solves(model, landmark_model):
    means, stds = model.predict(X_test[:4], return_std=True)
    for x, mean, std in zip(X_test, means, stds, strict=False):
        correction, variance = predict_by_refitting(model, landmark_model, x)
        assert_allclose(mean, landmark_model.predict([x]) + correction, atol=1e-6)
        variance += compute_leverage(landmark_model, x)
        assert_allclose(std, model._model.correction.error_scales * variance**0.5, 1e-5)


def test_std_returns_to_the_prior_far_from_the_samples(model, landmark_model):
    far = np.full((1, 2), 30.0)
    correction = model._model.correction
    remainders = 1 - compute_nystroem_diagonal(landmark_model, model._model.training.X)
    cell_variance = correction.variance_weights.sum()
    cell_variance += compute_leverage(landmark_model, far[0])
    expected = correction.error_scales**2 * cell_variance
    expected += landmark_model.signal_std_**2 * (1 - np.quantile(remainders, 0.99))
    assert_allclose(model.predict(far, return_std=True)[1] ** 2, expected, rtol=1e-5)


def test_loo_predict_matches_refitted_cells(model, landmark_model):
    predictions = model.loo_predict(X, y, weights)
    residuals = y - landmark_model.predict(X)
    for i in [*np.flatnonzero(weights)[:4], np.flatnonzero(weights == 0)[0]]:
        correction, _ = predict_by_refitting(model, landmark_model, X[i])
        complement = 1 - weights[i] * compute_leverage(landmark_model, X[i])
        expected = y[i] - (residuals[i] - correction) / complement
        assert_allclose(predictions[i], expected, atol=1e-6)


def test_covariance_is_semidefinite_with_the_variances_on_its_diagonal(any_model):
    x = draw_queries(any_model, 60)
    _, std = any_model.predict(x, return_std=True)
    _, covariance = any_model.predict(x, return_cov=True)
    assert_allclose(covariance.diagonal(), std**2)
    assert np.linalg.eigvalsh(covariance).min() > 0
    assert any_model.sample_y(x[:3], 2).shape == (3, 2)


def test_gradients_match_finite_differences(any_model):
    model, x = any_model, draw_queries(any_model, 6)
    step = 1e-6 * np.eye(x.shape[1])[1]
    *_, mean_gradient, std_gradient = model.predict(
        x, return_std=True, return_mean_grad=True, return_std_grad=True
    )
    lower, upper = (model.predict(x + s, return_std=True) for s in (-step, step))
    expected = np.subtract(upper, lower) / 2e-6
    assert_allclose([mean_gradient[:, 1], std_gradient[:, 1]], expected, atol=1e-4)
    slopes = model.trend_coef_ if model.trend else 0
    assert_allclose(model.function_.gradient(x) + slopes, mean_gradient)


def test_function_includes_the_cells_and_has_no_norm(any_model):
    model, f, x = any_model, any_model.function_, draw_queries(any_model, 20)
    trend = model.intercept_ + x[:, : len(model.trend_coef_)] @ model.trend_coef_
    assert_allclose(f(x) + trend, model.predict(x))
    assert_allclose((3 * f - f)(x), 2 * f(x))
    assert_allclose(f.project(x)(x), f(x), atol=1e-8)
    with pytest.raises(ValueError, match=r"includes cells.*no norm"):
        f.norm()
    with pytest.raises(ValueError, match="no norm or inner product"):
        RKHSFunction.section(f.kernel, x[0]).inner(f)
    with pytest.raises(AttributeError, match="no centers or coef"):
        f.coef  # noqa: B018


def test_explanations_describe_the_predictions(any_model):
    model, (x, background) = any_model, np.split(draw_queries(any_model, 4), 2)
    result = compute_shapley_values(model, x, background, n_permutations=4)
    total = result.shapley_values.sum(axis=1) + result.base_value
    assert_allclose(total, model.predict(x))
    assert np.isfinite(compute_marginal_effects(model, x).standard_error).all()


def test_model_and_function_survive_pickle_and_skops(any_model):
    model, x = any_model, draw_queries(any_model, 5)
    dumped = skops.io.dumps(model)
    untrusted = skops.io.get_untrusted_types(data=dumped)
    assert {*untrusted} <= {"skrkhs.RepresenterRidgeCV", "skrkhs.kernels.Matern"}
    expected = model.predict(x, return_std=True)
    for copy in pickle.loads(pickle.dumps(model)), skops.io.loads(dumped, untrusted):
        assert_allclose(copy.predict(x, return_std=True), expected)
    assert_allclose(pickle.loads(pickle.dumps(model.function_))(x), model.function_(x))


@pytest.mark.usefixtures("patch")
def test_dask_input_gives_the_same_model(model):
    X_lazy = da.from_array(X, chunks=(300, 2))
    distributed = RepresenterRidgeCV(**PARAMS).fit(X_lazy, y, weights)
    assert_allclose(distributed.predict(X_lazy).compute(), model.predict(X), atol=1e-6)


def test_only_targets_with_local_structure_are_corrected(patch):
    patch.setattr(cells, "MAX_PARTITIONS", 2)
    y_linear = X[:, 0] + np.random.default_rng(3).standard_normal(len(X))
    assert RepresenterRidgeCV(**PARAMS).fit(X, y_linear).approximation_ == "landmarks"
    targets = np.column_stack([1e3 * y, y_linear, np.ones(len(X))])
    tuned, landmarks = (
        RepresenterRidgeCV(n_components=size, alpha_per_target=True, **PARAMS)
        .fit(sparse.csr_array(X), targets)
        .predict(sparse.csr_array(X_test), return_std=True)[0]
        for size in ("auto", N_LANDMARKS)
    )
    assert_allclose(tuned[:, 1:], landmarks[:, 1:])
    assert compute_rmse(1e3 * y_test, tuned[:, 0]) < 200


def test_half_the_landmarks_are_kept_only_if_cells_gain_much(patch):
    patch.setattr(cells, "_MIN_SAMPLES_TO_HALVE_LANDMARKS", 0)
    model = RepresenterRidgeCV(**PARAMS).fit(X[:400], y[:400])
    assert (model.n_components_, model.approximation_) == (25, "landmarks+cells")
    model.fit(X[:400], np.random.default_rng(3).standard_normal(400))
    assert (model.n_components_, model.approximation_) == (50, "landmarks")


def test_error_does_not_rise_past_the_limit_of_exact_fits():
    models = [fit_smooth(y_smooth[:size]) for size in (EXACT_LIMIT, 480, 800)]
    approximations = [model.approximation_ for model in models]
    assert approximations == ["exact", *["landmarks+subset+cells"] * 2]
    models.append(fit_smooth(y_smooth[:480], exact_limit=1))
    exact, larger, largest, cells_only = (
        compute_rmse(y_smooth_test, model.predict(X_smooth_test)) for model in models
    )
    assert largest < larger < exact < cells_only


def test_subset_is_left_out_where_cells_are_more_accurate():
    with lower_size_limits(exact_limit=100):
        model = RepresenterRidgeCV(**PARAMS).fit(X, y)
    assert model.approximation_ == "landmarks+cells"


def test_blend_and_its_leave_one_out_predictions_match_refits(subset_model):
    fitted, params = subset_model._model, {"trend": "linear"}
    is_in_subset = np.isin(X_smooth[:, 0], fitted.subset.model.training.X[:, 0])
    assert is_in_subset.sum() == EXACT_LIMIT
    params["kernel"], (w,) = SMOOTH_PARAMS["kernel"], fitted.subset.weights
    landmarks = RepresenterRidge(
        subset_model.alpha_, n_components=subset_model.X_fit_, **params
    )
    exact = RepresenterRidge(fitted.subset.model.alphas[0], **params)

    def predict_blend(sample_weight, x):
        landmarks.fit(X_smooth, y_smooth, sample_weight)
        exact.fit(X_smooth, y_smooth, sample_weight * is_in_subset)
        return (1 - w) * landmarks.predict(x) + w * exact.predict(x)

    cell_fits = fitted.correction.cells
    rows = [np.flatnonzero(X_smooth[:, 0] == x[0])[0] for x in cell_fits.X]
    residuals = y_smooth[rows] - predict_blend(weights, cell_fits.X)
    loo_predictions = subset_model.loo_predict(X_smooth, y_smooth, weights)
    for is_selected in is_in_subset, ~is_in_subset:
        i = np.flatnonzero(is_selected & (weights > 0))[0]
        x = X_smooth[i : i + 1]
        correction, _ = refit_cells(fitted.correction, residuals, x[0])
        expected = predict_blend(weights * (np.arange(len(weights)) != i), x)
        assert_allclose(loo_predictions[i], expected + correction, atol=1e-4)

    x = X_smooth_test[:1]
    correction, _ = refit_cells(fitted.correction, residuals, x[0])
    expected = predict_blend(weights, x) + correction
    assert_allclose(subset_model.predict(x), expected, atol=1e-7)


def test_intervals_of_a_blend_cover_without_factorizing_the_subset():
    noise = np.random.default_rng(3).standard_normal(len(y_smooth))
    model = fit_smooth(np.column_stack([1e3 * y_smooth, noise, 0 * noise + 1]))
    assert model.approximation_ == "landmarks+subset+cells"
    mean, interval = model.predict(X_smooth_test, return_interval=True)
    lower, upper = interval[:, 0].T
    target = 1e3 * y_smooth_test
    assert abs(np.mean((lower < target) & (target < upper)) - 0.95) < 0.04
    assert_allclose(mean[:, 2], 1)
    assert not model._model.subset.model.has_posterior


@pytest.mark.parametrize("container", ["dask", "sparse", "repeated"])
def test_blend_does_not_depend_on_the_container(subset_model, container):
    arguments = X_smooth, y_smooth, weights
    if container == "repeated":
        arguments = [np.repeat(a, weights.astype(int), axis=0) for a in arguments[:2]]
    else:
        convert = da.from_array if container == "dask" else sparse.csr_array
        arguments = convert(X_smooth), y_smooth, weights
    with lower_size_limits(exact_limit=EXACT_LIMIT):
        model = RepresenterRidgeCV(trend="linear", **SMOOTH_PARAMS).fit(*arguments)
    assert model.approximation_ == "landmarks+subset+cells"
    error, expected = (
        compute_rmse(y_smooth_test, m.predict(X_smooth_test))
        for m in (model, subset_model)
    )
    assert error == pytest.approx(expected, rel=0.15)


def test_held_out_errors_are_not_inflated_for_the_search_of_the_subset(monkeypatch):
    tuned = TunedKernel(SMOOTH_PARAMS["kernel"], n_parameters=150, alphas=[])
    monkeypatch.setattr(tuned_ridge, "tune_kernel", lambda *arguments: tuned)
    model = fit_smooth()
    _, interval = model.predict(X_smooth_test, return_interval=True)
    monkeypatch.undo()
    _, expected = fit_smooth().predict(X_smooth_test, return_interval=True)
    assert_allclose(np.diff(interval), np.diff(expected), rtol=0.02)


def test_primal_solver_rules_out_the_subset():
    assert (
        fit_smooth(y_smooth[:480], solver="primal").approximation_ == "landmarks+cells"
    )


def test_classifier_with_a_subset_stays_calibrated():
    with lower_size_limits(exact_limit=EXACT_LIMIT):
        model = RepresenterClassifierCV(**SMOOTH_PARAMS)
        model.fit(X_smooth, np.digitize(y_smooth, [0.4, 0.8]))
    assert model.approximation_ == "landmarks+subset+cells"
    labels = np.digitize(y_smooth_test, [0.4, 0.8])
    loss = log_loss(labels, model.predict_proba(X_smooth_test))
    assert loss == pytest.approx(-model.best_score_, rel=0.25)


def test_classifier_imputes_a_column_that_only_the_subset_reads():
    # The landmark model's kernel ignores a column that is constant in its subsample.
    with lower_size_limits():
        landmarks = RepresenterRidgeCV(n_components=N_LANDMARKS, **SMOOTH_PARAMS)
        subsample = landmarks.fit(X_smooth, y_smooth)._model.training.X
    is_outside = ~np.isin(X_smooth[:, 0], subsample[:, 0])
    samples = np.column_stack([X_smooth, is_outside * X_smooth_test[:, 0]])
    with lower_size_limits(exact_limit=EXACT_LIMIT):
        model = RepresenterClassifierCV().fit(
            samples, np.digitize(y_smooth, [0.4, 0.8])
        )
    assert model.approximation_ == "landmarks+subset+cells"
    assert 4 not in model.kernel_.get_active_columns(5)
    queries = np.column_stack([X_smooth_test[:3], np.full(3, np.nan)])
    completions = model._model.hot_deck.impute_samples(queries, [4])
    expected = [model.predict_proba(rows).mean(axis=0) for rows in completions]
    assert_allclose(model.predict_proba(queries), expected, atol=1e-8)


def test_cells_hold_a_subsample_beyond_their_limit(patch):
    patch.setattr(cells, "MAX_CELL_SAMPLES", 400)
    model = RepresenterRidgeCV(trend="linear", **PARAMS).fit(X, y)
    assert len(model._model.correction.cells.X) == 400
    error = compute_rmse(y_test, model.predict(X_test))
    assert error < 0.3
    assert compute_rmse(y, model.loo_predict(X, y)) == pytest.approx(error, rel=0.2)


@pytest.mark.usefixtures("patch")
def test_cells_preserve_the_structure_of_a_given_kernel():
    periodic = Periodic(0.5, 1.0).on([0]) * Matern(0.2).on([1])
    model = RepresenterRidgeCV(kernel=periodic, optimizer=None).fit(X, y)
    assert model.approximation_ == "landmarks+cells"
    x = X_test[:20]
    assert_allclose(model.predict(x + np.array([1, 0])), model.predict(x), atol=1e-6)
    model.set_params(kernel=Matern(0.2).on([0]) + Matern(0.2).on([1]))
    assert model.fit(X, y).approximation_ == "landmarks"


def test_cells_find_categories_that_the_subsample_lacks(patch):
    patch.setattr(cells, "MAX_PARTITIONS", 1)
    rng = np.random.default_rng(0)
    levels, x = rng.integers(80, size=1000), rng.random((1000, 2))
    target = x[:, 0] + rng.standard_normal(80)[levels] + 0.1 * rng.standard_normal(1000)
    frame = pd.DataFrame({"shop": [f"s{level}" for level in levels], "x": x[:, 0]})
    frame["z"] = np.where(x[:, 1] < 0.1, np.nan, x[:, 1])
    model = RepresenterRidgeCV().fit(frame[:800], target[:800])
    assert compute_rmse(target[800:], model.predict(frame[800:])) < 0.3
    unusual = pd.DataFrame({"shop": ["new", None], "x": [np.nan, 0.5], "z": 0.5})
    assert np.isfinite(model.predict(unusual, return_interval=True)[1]).all()


@pytest.mark.usefixtures("patch")
def test_classifier_gains_and_stays_calibrated():
    local, landmarks = (
        RepresenterClassifierCV(n_components=size, **PARAMS).fit(X, y > 1)
        for size in ("auto", N_LANDMARKS)
    )
    assert local.approximation_ == "landmarks+cells"
    loss = log_loss(y_test > 1, local.predict_proba(X_test))
    assert loss < 0.8 * log_loss(y_test > 1, landmarks.predict_proba(X_test))
    assert loss == pytest.approx(-local.best_score_, rel=0.25)


@pytest.mark.usefixtures("patch")
def test_classifier_imputes_at_prediction_and_other_losses_have_no_cells():
    model = RepresenterClassifierCV(optimizer=None).fit(X[:400], y[:400] > 1)
    assert model.approximation_ == "landmarks+cells"
    assert model.predict([[0.05, np.nan], [0.95, np.nan]]).tolist() == [False, True]
    model.set_params(loss="log_loss", alphas=[1.0]).fit(X[:400], y[:400] > 1)
    assert model.approximation_ == "landmarks"


def test_metric_finds_the_axis_with_local_structure():
    rng = np.random.default_rng(0)
    ranks = rng.random((4000, 4))
    noise, widths = rng.standard_normal((4000, 1)), np.array([8.0, 1, 1, 1])
    effects = rng.standard_normal((64, 1))[(64 * ranks[:, 2]).astype(int)]
    scales = select_axis_scales(ranks, effects + noise, widths)
    assert scales[2] == 64
    assert np.delete(scales, 2).max() < 1
    assert select_axis_scales(ranks, noise, widths).argmax() == 0


@pytest.mark.parametrize(
    "params",
    [
        PARAMS,
        {"kernel": Matern(0.2), "alphas": 1.0},
        {"kernel": Matern(0.2, length_scale_bounds="fixed")},
    ],
)
def test_cells_do_not_override_fixed_parameters(params):
    with lower_size_limits(ignore_optimizer=False):
        model = RepresenterRidgeCV(**params).fit(X[:400], y[:400])
    assert model.approximation_ == "landmarks"
