"""Fits on a device match those on NumPy, and keep their arrays on the device."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline

from skrkhs import (
    FourierFeatures,
    MercerFeatures,
    RepresenterClassifier,
    RepresenterRidge,
    RepresenterRidgeCV,
    RKHSFunction,
    kernels,
)
from skrkhs._runtime.backend import to_numpy
from skrkhs._runtime.devices import libraries
from skrkhs.kernels import Gaussian, Linear, Matern
from skrkhs.measures import Normal
from skrkhs.operators.cached import Float32KernelOperator


class Askey(kernels.Radial):
    """A user's kernel, written with masks and clips."""

    def profile(self, squared_distances):
        values, is_near = np.zeros_like(squared_distances), squared_distances < 1
        values[is_near] = (1 - np.sqrt(squared_distances[is_near].clip(min=0))) ** 3
        return values

    def slope(self, squared_distances):
        s = np.sqrt(np.clip(squared_distances, None, 1))
        return 3 * (1 - s) ** 2 / np.where(s > 0, s, np.inf)


KERNELS = [
    Askey(4.0),
    # After tuning, hyperparameters are NumPy scalars, which a device may reject.
    (2 * kernels.RationalQuadratic() + kernels.Polynomial(2)).clone_with_theta(
        np.linspace(-1, 0, 5)
    ),
    Gaussian([1.0, 2.0, np.inf]),
    *[Matern(1.5, nu) for nu in (0.5, 1.5, 2.5, np.inf)],
    kernels.Laplacian(2.0),
    kernels.Cauchy(),
    kernels.RationalQuadratic(alpha=0.7),
    *[kernels.Wendland(3.0, q) for q in (0, 1, 2)],
    kernels.Anova([1.0, 2.0, 0.001], 0.3),
    Linear(),
    kernels.Polynomial(3, 0.2),
    2 * Matern().on([0, 2]) + Gaussian(3.0) * Linear().on([1]) + 1,
    (Linear() ** 2).normalized(),
    (0.1 * Linear(0)).exp(),
    Matern(50.0).on_sphere([0, 1]),
]


def make_regression_data(n_samples, n_features=3, n_targets=None, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_samples, n_features))
    y = np.sin(X[:, 0]) + X[:, -1] / 2 + 0.1 * rng.standard_normal(n_samples) + 5
    return X, y if n_targets is None else np.column_stack(
        [y ** (k + 1) / 5**k for k in range(n_targets)]
    )


def fit_on_numpy_and_device(library, model, X, y=None, **params):
    """Return clones of ``model`` fitted on NumPy arrays and on the device."""
    device_model = clone(model).fit(
        library.to_device(X), y if y is None else library.to_device(y), **params
    )
    return clone(model).fit(X, y, **params), device_model


def assert_same_predictions(library, models, X_test, atol=1e-7):
    expected, actual = (
        models[0].predict(X_test),
        models[1].predict(library.to_device(X_test)),
    )
    assert_allclose(library.to_numpy(actual), expected, atol=atol)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_kernel_values_and_gradients(library, kernel, data):
    X, X_test = np.vstack([data.X[:30], data.X[:2]]), data.T
    X_device = library.to_device(X)
    assert_allclose(
        library.to_numpy(kernel(X_device, library.to_device(X_test))),
        kernel(X, X_test),
        atol=1e-11,
    )
    assert_allclose(library.to_numpy(kernel.diag(X_device)), kernel.diag(X), atol=1e-12)
    pairs = zip(
        kernel(X_device, eval_gradient=True), kernel(X, None, True), strict=True
    )
    for actual, expected in pairs:
        assert_allclose(library.to_numpy(actual), expected, atol=1e-10)


def test_distances_are_accurate_far_from_origin(library, rng):
    X = np.vstack([rng.random((40, 2)), 1e9 + rng.random((40, 2))])
    expected = np.exp(-np.linalg.norm(X[:, None] - X, axis=2))
    assert_allclose(
        library.to_numpy(Matern(nu=0.5)(library.to_device(X))), expected, atol=1e-11
    )


@pytest.mark.parametrize("kernel", [*KERNELS, 2 * sk.RBF(2.0)], ids=repr)
def test_ridge_matches_dense_solve(library, kernel, data, textbook_ridge):
    model = RepresenterRidge(0.1, kernel=kernel)
    model.fit(library.to_device(data.X), library.to_device(data.y))
    expected = textbook_ridge(kernel(data.X), kernel(data.T, data.X), data.y, 0.1)
    assert_allclose(
        library.to_numpy(model.predict(library.to_device(data.T))), expected, atol=1e-7
    )
    assert_array_equal(library.to_numpy(model.X_fit_), data.X)


@pytest.mark.parametrize(
    "params",
    [
        *[{"solver": name} for name in ("auto", "cholesky", "mixed", "cg")],
        {"solver": "mixed", "kernel": Gaussian(3.0), "alpha": 1e-6},
        {"solver": "cg", "kernel": Gaussian(3.0), "max_memory": 15e6},
        {"kernel": "poly", "alpha": [0.0, 2.0]},
        {"solver": "cholesky", "kernel": Linear(), "alpha": 0.0},
        {"n_components": 40},
        {"n_components": 40, "solver": "primal"},
        {"n_components": make_regression_data(30, seed=5)[0], "kernel": "rbf"},
    ],
    ids=lambda params: str({k: v for k, v in params.items() if np.ndim(v) < 2}),
)
def test_solvers_match_numpy_with_weights_and_duplicates(library, params, rng):
    X, y = make_regression_data(600, n_targets=2)
    X[:200] = X[rng.integers(200, 230, 200)]
    weights = rng.integers(0, 4, 600).astype(float)
    models = fit_on_numpy_and_device(
        library, RepresenterRidge(**params), X, y, sample_weight=weights
    )
    assert models[0].solver_ == models[1].solver_
    assert_same_predictions(library, models, X[:50] + 0.1, 1e-6)


def test_float32_cache_gives_float64_solution(library, monkeypatch, textbook_ridge):
    monkeypatch.setattr(
        "skrkhs.solvers.ridge.products.OPERATOR_TYPES", [Float32KernelOperator]
    )
    (X, y), kernel = make_regression_data(300), Matern()
    model = RepresenterRidge(kernel=kernel, solver="cg")
    model.fit(library.to_device(X), library.to_device(y))
    actual = library.to_numpy(model.predict(library.to_device(X)))
    assert_allclose(actual, textbook_ridge(kernel(X), kernel(X), y, 1.0))


def test_more_features_than_samples_interpolate(library):
    X, y = make_regression_data(10, n_features=20)
    X_device = library.to_device(X)
    model = RepresenterRidge(0.0, kernel="linear").fit(X_device, library.to_device(y))
    assert_allclose(library.to_numpy(model.predict(X_device)), y)


@pytest.mark.parametrize("solver", ["auto", "primal"])
def test_streaming_nystroem_fit_matches_numpy(library, solver):
    X, y = make_regression_data(22_000)
    models = fit_on_numpy_and_device(
        library, RepresenterRidge(n_components=30, solver=solver), X, y
    )
    assert_allclose(library.to_numpy(models[1].X_fit_), models[0].X_fit_)
    assert_same_predictions(library, models, X[:50])
    actual = models[1].predict(library.to_device(X[:9]), return_std=True)[1]
    assert_allclose(
        library.to_numpy(actual), models[0].predict(X[:9], True)[1], rtol=1e-6
    )


def test_streamed_alpha_scores_match_numpy(library):
    X, y = make_regression_data(22_000)
    model = RepresenterRidgeCV([1e-3, 1], optimizer=None, n_components=10)
    models = fit_on_numpy_and_device(library, model, X, y)
    assert_allclose(*(model.cv_results_["score"] for model in models))


@pytest.mark.parametrize("params", [{}, {"n_components": 40}, {"kernel": "linear"}])
def test_predictive_uncertainty_matches_numpy(library, params):
    X, y = make_regression_data(150, n_targets=2)
    X[:5] = X[5]
    numpy_model, device_model = fit_on_numpy_and_device(
        library, RepresenterRidge([0.1, 1], **params), X, y
    )
    X_test = X[:20] + 0.3
    for option in ("return_std", "return_cov", "return_interval"):
        actual = device_model.predict(library.to_device(X_test), **{option: True})[1]
        assert_allclose(
            library.to_numpy(actual),
            numpy_model.predict(X_test, **{option: True})[1],
            atol=1e-8,
        )
    assert_allclose(
        library.to_numpy(device_model.loo_predict()),
        numpy_model.loo_predict(),
        atol=1e-8,
    )
    assert_allclose(library.to_numpy(device_model.noise_std_), numpy_model.noise_std_)
    draws = library.to_numpy(
        device_model.sample_y(library.to_device(X_test[:3]), 4000, random_state=0)
    )
    assert_allclose(
        draws.std(axis=-1), numpy_model.predict(X_test[:3], True)[1], rtol=0.06
    )


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"kernel": Matern([1.0, 1.0, 1.0]), "criterion": "loo"},
        {"kernel": Gaussian(), "cv": 3},
        {"optimizer": None, "alpha_per_target": True},
        {"optimizer": None, "cv": 5},
        {"optimizer": None, "cv": TimeSeriesSplit(3), "n_components": 30},
        {"kernel": Linear()},
    ],
    ids=str,
)
def test_tuning_matches_numpy(library, params):
    X, y = make_regression_data(100, n_targets=2)
    numpy_model, device_model = models = fit_on_numpy_and_device(
        library, RepresenterRidgeCV(**params), X, y
    )
    assert_allclose(*(m.cv_results_["score"].max(0) for m in models), rtol=1e-3)
    assert_allclose(
        to_numpy(device_model.best_score_), numpy_model.best_score_, rtol=1e-3
    )
    assert_same_predictions(library, models, X[:30] + 0.1, atol=5e-3)


def test_subsampled_tuning_matches_numpy(library):
    X, y = make_regression_data(21_000)
    model = RepresenterRidgeCV(kernel=Gaussian(), optimizer=None, n_components=20)
    numpy_model, device_model = models = fit_on_numpy_and_device(library, model, X, y)
    assert device_model.alpha_ == pytest.approx(numpy_model.alpha_)
    assert_same_predictions(library, models, X[:30])


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(
    ("n", "params"),
    [
        (200, {}),
        (700, {"solver": "pivoted"}),
        (700, {"solver": "pivoted", "kernel": Matern(0.3, nu=0.5)}),
        (200, {"kernel": "poly", "n_components": 0.9}),
        (1500, {}),
    ],
    ids=str,
)
def test_mercer_features(library, n, params, center, monkeypatch):
    # With this threshold, the case of 1,500 samples is subsampled.
    monkeypatch.setattr("skrkhs.spectrum.nystroem.STREAMING_MIN_SAMPLES", 500)
    X = make_regression_data(n)[0]
    model = MercerFeatures(**{"n_components": 6, "center": center, **params})
    (numpy_model, device_model), X_test = (
        fit_on_numpy_and_device(library, model, X),
        X[:40] + 0.1,
    )
    assert_allclose(
        library.to_numpy(device_model.eigenvalues_), numpy_model.eigenvalues_
    )
    for method in ("transform", "eigenfunctions", "truncation_error"):
        actual = getattr(device_model, method)(library.to_device(X_test))
        assert_allclose(
            library.to_numpy(actual), getattr(numpy_model, method)(X_test), atol=1e-7
        )


def test_dtypes_follow_numpy_rules(library, data):
    X = (10 * data.X).round()
    expected = RepresenterRidge().fit(X, data.y).predict(X)
    for dtype in (np.float32, np.int32):
        X_device = library.to_device(X.astype(dtype))
        actual = RepresenterRidge().fit(X_device, data.y.tolist()).predict(X_device)
        assert_allclose(library.to_numpy(actual), expected, atol=1e-9)
    Z = MercerFeatures(n_components=5).fit_transform(library.to_device(np.float32(X)))
    assert library.to_numpy(Z).dtype == np.float32


def test_inputs_are_not_modified_or_aliased(library, data):
    X, y = library.to_device(data.X), library.to_device(data.y)
    model = RepresenterRidge().fit(X, y)
    expected = library.to_numpy(model.predict(library.to_device(data.T)))
    assert_array_equal(library.to_numpy(X), data.X)
    assert_array_equal(library.to_numpy(y), data.y)
    X[...], y[...] = 0, 0
    assert_array_equal(
        library.to_numpy(model.predict(library.to_device(data.T))), expected
    )


@pytest.fixture
def transfer_sizes(monkeypatch):
    """The number of elements in each copy to the host."""
    sizes = []
    for device_type in (libraries.Device, libraries.Torch, libraries.CuPy):

        def copy_to_numpy(self, x, original=device_type.copy_to_numpy):
            sizes.append((values := original(self, x)).size)
            return values

        monkeypatch.setattr(device_type, "copy_to_numpy", copy_to_numpy)
    return sizes


def test_host_transfers_have_at_most_n_samples_elements(
    library, transfer_sizes, monkeypatch
):
    # The automatic kernel's amplitude is estimated on a host copy of this many samples.
    monkeypatch.setattr("skrkhs._planning.amplitude._MAX_SAMPLES", 50)
    X, y = map(library.to_device, make_regression_data(500, n_features=8, n_targets=4))
    RepresenterRidge().fit(X, y).predict(X, return_std=True)
    assert max(transfer_sizes) == 500


@pytest.mark.parametrize("n_components", [None, 20])
def test_tuning_transfers_no_kernel_matrix(library, transfer_sizes, n_components):
    X, y = map(library.to_device, make_regression_data(300))
    alphas = [0.01, 0.1, 1.0]
    model = RepresenterRidgeCV(alphas, kernel=Gaussian(), n_components=n_components)
    model.fit(X, y).predict(X, return_interval=True)
    assert max(transfer_sizes) < 300 * 10


def test_grid_search_over_pipeline_matches_numpy(library, data):
    if "strict" in type(library.to_device(data.y)).__module__:
        pytest.skip("scikit-learn's splitters cannot index these")
    steps = MercerFeatures(n_components=20), RepresenterRidge(kernel="linear")
    grid = {"representerridge__alpha": [0.01, 1.0]}
    search = GridSearchCV(make_pipeline(*steps), grid, cv=3, error_score="raise")
    scores = (
        m.cv_results_["mean_test_score"]
        for m in fit_on_numpy_and_device(library, search, data.X, data.y)
    )
    assert_allclose(*scores)


@pytest.mark.parametrize("n", [150, 21_000])
def test_model_can_be_pickled_and_transferred(library, n):
    X, y = make_regression_data(n)
    numpy_model, device_model = fit_on_numpy_and_device(
        library, RepresenterRidge(n_components=20), X, y
    )
    expected = numpy_model.predict(X[:9], return_interval=True)[1]
    converted_model = device_model.__sklearn_array_api_convert__(np.asarray)
    assert_allclose(converted_model.predict(X[:9], return_interval=True)[1], expected)
    assert converted_model.function_.norm() == pytest.approx(
        numpy_model.function_.norm()
    )
    moved_model = numpy_model.__sklearn_array_api_convert__(library.to_device)
    for model in (moved_model, pickle.loads(pickle.dumps(device_model))):
        actual = model.predict(library.to_device(X[:9]), return_interval=True)[1]
        assert_allclose(library.to_numpy(actual), expected)


@pytest.mark.parametrize(
    "model",
    [
        RepresenterRidge(kernel=kernels.Periodic()),
        RepresenterRidge(kernel=kernels.Hamming()),
        RepresenterRidge(kernel=Matern(nu=0.8)),
        RepresenterRidge(kernel=Gaussian().after(np.tanh)),
        RepresenterRidge(kernel="sigmoid"),
        RepresenterRidge(kernel="precomputed"),
        RepresenterRidge(kernel=Matern().on([0]), solver="banded"),
        RepresenterRidge(trend="linear"),
        RepresenterClassifier(),
        MercerFeatures(measure=Normal()),
        FourierFeatures(),
    ],
    ids=repr,
)
def test_unsupported_configuration_raises(library, model, data):
    with pytest.raises(TypeError, match=r"does not run in .* Convert the arrays"):
        model.fit(library.to_device(data.X), library.to_device(1.0 * (data.y > 0)))


def test_inputs_are_not_transferred_implicitly(library, data):
    numpy_model, device_model = fit_on_numpy_and_device(
        library, RepresenterRidge(), data.X, data.y
    )
    X = library.to_device(data.X)
    for model, X_input in [(numpy_model, X), (device_model, data.X)]:
        with pytest.raises(ValueError, match="must use the same namespace"):
            model.predict(X_input)
    with config_context(array_api_dispatch=False):  # noqa: SIM117
        with pytest.raises(ValueError, match="under array_api_dispatch=True"):
            device_model.predict(X)
    with pytest.raises(ValueError, match="must be on the device of X"):
        Gaussian()(X, data.T)
    with pytest.raises(TypeError, match="partial_fit does not run"):
        device_model.partial_fit(X, data.y)
    with pytest.raises(TypeError, match="does not run"):
        RKHSFunction.mean_embedding(Gaussian(), X)
    with pytest.raises(AttributeError, match="Move it first"):
        _ = device_model.function_


def test_invalid_input_raises_same_errors_as_numpy(library, data):
    X, y = data.X.copy(), data.y.copy()
    X[3, 1], y[4] = np.nan, np.inf
    for X_input, y_input, message in [
        (X, data.y, "NaN or infinity in column 1"),
        (data.X, y, "Input y contains"),
        (data.X, data.y[:9], "inconsistent numbers"),
        (data.y, data.y, "Expected 2D array"),
        (data.X[:0], data.y[:0], "with rows and columns"),
        (data.X + 1j, data.y, "Complex data"),
    ]:
        with pytest.raises(ValueError, match=message):
            RepresenterRidge().fit(
                library.to_device(X_input), library.to_device(y_input)
            )


def test_state_space_model_transfers_to_device(library, data):
    X_train, X_test = data.X[:, :1], data.T[:, :1]
    numpy_model = RepresenterRidge(kernel=Matern(), solver="banded").fit(
        X_train, data.y
    )
    moved_model = numpy_model.__sklearn_array_api_convert__(library.to_device)
    pairs = zip(
        moved_model.predict(library.to_device(X_test), True),
        numpy_model.predict(X_test, True),
        strict=True,
    )
    for actual, expected in pairs:
        assert_allclose(library.to_numpy(actual), expected, atol=1e-9)


def test_refit_on_numpy_resets_device(library, data):
    model = MercerFeatures("rbf", n_components=3).fit(library.to_device(data.X))
    Z = model.set_params(measure=Normal()).fit_transform(data.X)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(data.X), Z)


@pytest.mark.parametrize(("tile_size", "free_memory"), [(2**13, None), (2**18, 2**36)])
def test_small_and_large_tiles(
    library, monkeypatch, textbook_ridge, tile_size, free_memory
):
    monkeypatch.setattr("skrkhs._linalg.tiling.TILE_ELEMENTS", tile_size)
    for device_type in (libraries.Device, libraries.Torch, libraries.CuPy):
        monkeypatch.setattr(device_type, "get_free_memory", lambda self: free_memory)
    X, y = make_regression_data(1100)
    kernel = Matern(nu=0.5)
    expected = textbook_ridge(kernel(X), kernel(X[:300], X), y, 1.0)
    for solver in ("cholesky", "mixed", "cg"):
        model = RepresenterRidge(kernel=kernel, solver=solver)
        model.fit(library.to_device(X), library.to_device(y))
        assert_allclose(
            library.to_numpy(model.predict(library.to_device(X[:300]))), expected
        )
