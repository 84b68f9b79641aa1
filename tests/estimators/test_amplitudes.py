"""``signal_std_`` and ``noise_std_``, which a fit computes and a pickle stores."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skrkhs
from skrkhs import RepresenterRidge
from skrkhs.kernels import Brownian, Gaussian, Matern, Polynomial

LANDMARKS = np.linspace(0.2, 3.8, 6)[:, None]
PARAMETERS = {
    "cholesky": {"kernel": Matern(), "solver": "cholesky"},
    "mixed": {"kernel": Matern(), "solver": "mixed"},
    "cg": {"kernel": Matern(), "solver": "cg"},
    "banded": {"kernel": Brownian(), "solver": "banded"},
    "primal": {"kernel": Polynomial(3), "solver": "primal"},
    "chosen landmarks": {"kernel": Matern(), "n_components": 6},
    "given landmarks": {"kernel": Matern(), "n_components": LANDMARKS},
}
ESTIMATOR_NAMES = [
    name for name in skrkhs.__all__ if hasattr(getattr(skrkhs, name), "fit")
]


class CountingKernel:
    """A Gaussian kernel that counts its evaluations, over all its clones."""

    call_count = 0

    def __call__(self, a, b):
        CountingKernel.call_count += 1
        return np.exp(-np.sum((a - b) ** 2))


def make_data(n_samples=60, n_duplicates=0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 4, (n_samples, 1))
    X[n_samples - n_duplicates :] = X[:n_duplicates]
    y = 3 + np.sin(2 * X[:, 0]) + 0.1 * rng.standard_normal(n_samples)
    return X, y, rng.uniform(0.5, 2, n_samples)


def get_amplitudes(model):
    return np.array([model.signal_std_, model.noise_std_])


def compute_expected_amplitudes(model, X, y, weights, alpha):
    """Return the REML estimates by a dense solve on the contrasts of y."""
    K, mean_residual = model.kernel(X), 0
    if model.n_components is not None:
        cross = model.kernel(X, model.X_fit_)
        projected = cross @ np.linalg.solve(model.kernel(model.X_fit_), cross.T)
        mean_residual = weights @ (K - projected).diagonal() / len(np.unique(X))
        K = projected
    contrasts = null_space(np.ones((1, len(X))))
    covariance = contrasts.T @ (K + np.diag(alpha / weights)) @ contrasts
    z = contrasts.T @ y
    objective = alpha * z @ np.linalg.solve(covariance, z)
    signal_variance = objective / (len(z) * (alpha + mean_residual))
    return np.sqrt([signal_variance, alpha * signal_variance])


def convert_stream_to_format_2(fitted):
    design, statistics = fitted["design"], fitted["statistics"]
    return {
        "terms": {
            "landmarks": fitted["cholesky_factor"],
            "origin": design["origin"],
            "axes": design["rotation"],
            "level": design["y_offset"],
        },
        "digest": {
            "R": statistics["R"],
            "c": statistics["qty"],
            "squares": statistics["residual_squares"],
            "n_rows": statistics["n_samples"],
            "weight": statistics["total_weight"],
            "trace": statistics["kernel_trace"],
            "is_graded": statistics["requires_qr"],
        },
    }


def load_without_amplitudes(model):
    """Return the model as loaded from format 2, which did not store the attributes."""
    state = model.__getstate__()
    del state["signal_std_"], state["noise_std_"]
    fitted = state.pop("_model")
    training, trend = fitted["training"], fitted["trend"]
    has_landmarks = "centers" in fitted
    state |= {
        "_format": 2,
        "_rows": training["X"],
        "_y": training["y"],
        "_weights": training["sample_weight"],
        "_alphas": fitted["alphas"],
        "_coef": fitted.get("merged_coef", fitted.get("primal_coef")),
        "_support": np.arange(len(fitted["centers"]))
        if has_landmarks
        else fitted.get("unique_indices"),
        "_states": fitted.get("states"),
        "_stream": convert_stream_to_format_2(fitted) if "design" in fitted else None,
        "_is_exact": fitted.get("is_exact", not has_landmarks),
        "_level": trend["value_at_center"],
        "_has_free_level": model.fit_intercept,
        "_trend_center": trend["center"],
        "_trend_columns": [],
        "_n_learned": 0,
    }
    loaded = RepresenterRidge.__new__(RepresenterRidge)
    loaded.__setstate__(pickle.loads(pickle.dumps(state)))
    return loaded


@pytest.mark.parametrize("name", PARAMETERS)
@pytest.mark.parametrize("is_incremental", [False, True])
@pytest.mark.parametrize(
    ("n_duplicates", "is_weighted"), [(0, True), (15, True), (15, False)]
)
def test_amplitudes_match_dense_reml(name, is_incremental, n_duplicates, is_weighted):
    X, y, weights = make_data(n_duplicates=n_duplicates)
    weights = weights if is_weighted else np.ones(len(y))
    Y, alphas = np.column_stack([y, y**2]), [0.01, 2.0]
    model = RepresenterRidge(alphas, **PARAMETERS[name])
    for batch in np.array_split(np.arange(len(y)), 1 + is_incremental):
        model.partial_fit(X[batch], Y[batch], weights[batch])
    for target, alpha in enumerate(alphas):
        expected = compute_expected_amplitudes(model, X, Y[:, target], weights, alpha)
        for fitted in (model, load_without_amplitudes(model)):
            assert_allclose(get_amplitudes(fitted)[:, target], expected, rtol=1e-7)


@pytest.mark.parametrize("name", PARAMETERS)
@pytest.mark.parametrize("is_incremental", [False, True])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_amplitudes_scale_with_y(name, is_incremental, scale):
    X, y, weights = make_data(n_duplicates=15)
    models = [RepresenterRidge(0.1, **PARAMETERS[name]) for _ in range(2)]
    for batch in np.array_split(np.arange(len(y)), 1 + is_incremental):
        models[0].partial_fit(X[batch], y[batch], weights[batch])
        models[1].partial_fit(X[batch], scale * y[batch], weights[batch])
    expected = scale * get_amplitudes(models[0])
    assert_allclose(get_amplitudes(models[1]), expected, rtol=1e-7)


@pytest.mark.parametrize("n_components", [None, 6])
def test_precomputed_kernel_has_the_same_amplitudes(n_components):
    X, y, weights = make_data()
    X.sort(axis=0)
    model = RepresenterRidge(0.1, kernel=Matern(), n_components=n_components)
    precomputed = clone(model).set_params(kernel="precomputed")
    expected = get_amplitudes(model.fit(X, y, weights))
    assert_allclose(get_amplitudes(precomputed.fit(Matern()(X), y, weights)), expected)
    # A format 2 Nystroem model lacks the Gram matrix that the amplitudes depend on.
    loaded = load_without_amplitudes(precomputed)
    assert_allclose(get_amplitudes(loaded), np.nan if n_components else expected)


@pytest.mark.parametrize("n_components", [None, 60])
@pytest.mark.parametrize("seed", range(3))
def test_singular_unpenalized_fit_recovers_the_noise(n_components, seed):
    X, y, _ = make_data(200, seed=seed)
    model = RepresenterRidge(0, kernel=Gaussian(), n_components=n_components).fit(X, y)
    assert model.noise_std_ == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize("n_samples", [8, 14, 20, 200])
@pytest.mark.parametrize("seed", range(4))
def test_unpenalized_amplitudes_agree_with_return_std(n_samples, seed):
    X, y, _ = make_data(n_samples, seed=seed)
    model = RepresenterRidge(0, kernel=Gaussian(), fit_intercept=False).fit(X, y)
    assert model.noise_std_ < y.std()
    assert_allclose(model.predict([[100]], return_std=True)[1], model.signal_std_)


def test_exact_replicates_on_a_grid_count_as_observations(rng):
    X = rng.integers(3, size=(300, 2)).astype(float)
    y = np.sin(X).sum(axis=1)
    model = RepresenterRidge(0.1, kernel=Gaussian()).fit(X, y)
    expected = compute_expected_amplitudes(model, X, y, np.ones(len(y)), 0.1)
    assert_allclose(get_amplitudes(model), expected)


def test_format_2_pickle_loads_when_amplitudes_exceed_max_memory():
    X, y, _ = make_data()
    model = RepresenterRidge(kernel=Matern(), n_components=6).fit(X, y)
    loaded = load_without_amplitudes(model.set_params(max_memory=10))
    assert np.isnan(loaded.noise_std_)
    assert_allclose(loaded.predict(X), model.predict(X))
    _, std = loaded.set_params(max_memory=None).predict(X, return_std=True)
    assert_allclose(std, model.set_params(max_memory=None).predict(X, True)[1])


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_display_evaluates_no_kernel(name):
    X, y, _ = make_data(16)
    arguments = [[CountingKernel()]] if name == "MultipleKernelRidgeCV" else []
    model = getattr(skrkhs, name)(*arguments)
    parameters = model.get_params()
    if "optimizer" in parameters:
        model.set_params(optimizer=None)
    if name.startswith(("Representer", "Mercer")):  # the others need a closed form
        model.set_params(kernel=CountingKernel())
    pipeline = make_pipeline(StandardScaler(), model).fit(X, y > 3)
    if "max_memory" in parameters:
        model.set_params(max_memory=10)  # any factorization now raises
    call_count = CountingKernel.call_count
    for estimator in (model, pipeline):
        assert name in repr(estimator)
        assert name in estimator._repr_html_()
        assert "n_features_in_" in dir(estimator)
    assert CountingKernel.call_count == call_count
