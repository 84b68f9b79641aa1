"""Numerically difficult and invalid inputs, tested with every applicable solver."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import r2_score

from skrkhs import MercerFeatures, RepresenterRidge
from skrkhs.kernels import Gaussian, Laplacian, Linear, Matern, Periodic

STEPS = np.arange(50.0)[:, None]
SINE = np.sin(STEPS[:, 0] / 5)
RIDGES = {
    **{name: {"solver": name} for name in ("cholesky", "mixed", "cg")},
    "landmarks": {"n_components": 1000},
}


@pytest.fixture(params=RIDGES)
def ridge(request):
    return RepresenterRidge(0.01, kernel=Gaussian(), **RIDGES[request.param])


@pytest.fixture(params=["dense", "pivoted"])
def mercer(request):
    return MercerFeatures(Gaussian(), solver=request.param)


@pytest.fixture(params=[*RIDGES, "dense", "pivoted"])
def model(request):
    if request.param in RIDGES:
        return RepresenterRidge(0.01, kernel=Gaussian(), **RIDGES[request.param])
    return MercerFeatures(Gaussian(), n_components=8, solver=request.param)


def compute_output(model, X):
    return model.predict(X) if hasattr(model, "predict") else model.transform(X)


def fit_and_evaluate(model, X, y, T, weights=None):
    return compute_output(model.fit(X, y, weights), T)


def assert_close(actual, expected, tolerance=1e-8):
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


def append_constant_column(X, value):
    return np.column_stack([X, np.full(len(X), value)])


class TestDistancesAndDtypes:
    def test_unix_timestamps_are_accurate(self, model):
        assert_close(Gaussian()(1.7e9 + STEPS)[0, 1], 0.60653066)
        shifted = fit_and_evaluate(model, 1.7e9 + STEPS, SINE, 1.7e9 + STEPS + 0.5)
        assert_close(shifted, fit_and_evaluate(model, STEPS, SINE, STEPS + 0.5))

    def test_utm_coordinates_are_accurate(self):
        X = [500_000, 5_400_000] + 0.01 * STEPS
        K = Gaussian(0.05)(X)
        assert_close(K[0, 1], 0.960789, 1e-6)
        assert_close(K, np.exp(-((X[:, None] - X) ** 2).sum(axis=-1) / 0.005), 1e-12)

    def test_large_constant_column_has_no_effect(self, model, data):
        padded = fit_and_evaluate(
            model,
            append_constant_column(data.X, 1e9),
            data.y,
            append_constant_column(data.T, 1e9),
        )
        assert_close(padded, fit_and_evaluate(model, data.X, data.y, data.T))

    @pytest.mark.parametrize(
        "kernel", [Gaussian(), Matern(0.3), Laplacian(0.3)], ids=repr
    )
    def test_distant_clusters_give_block_diagonal_gram(self, kernel):
        K = kernel(np.vstack([STEPS, STEPS + 1e9]))
        assert_close(K, np.kron(np.eye(2), kernel(STEPS)), 1e-11)
        assert not K[:50, 50:].any()

    def test_near_duplicate_distances_are_accurate(self):
        X = np.array([[30, 30, 30], [30 + 1e-8, 30, 30], [-30, 20, 10]])
        K = Matern(1e-6, nu=0.5)(X, X)
        assert_close(K[0, 1], 0.990050, 1e-6)
        assert_array_equal(K.diagonal(), 1)

    def test_float32_input_matches_float64(self, model, data):
        if isinstance(model, RepresenterRidge):
            model.set_params(alpha=1e-6)
        model.set_params(kernel=Gaussian(3))
        float32_arrays = [
            array.astype(np.float32) for array in (data.X, data.y, data.T)
        ]
        float64_arrays = [array.astype(np.float64) for array in float32_arrays]
        assert_close(
            fit_and_evaluate(model, *float32_arrays),
            fit_and_evaluate(model, *float64_arrays),
            1e-7,
        )

    def test_float32_grid_gives_accurate_psd_gram(self):
        x = np.linspace(500, 501, 513, dtype=np.float32)[:, None]
        K = Gaussian()(x)
        assert_close(K, np.exp(-((x - x.T).astype(float) ** 2) / 2), 1e-12)
        assert np.linalg.eigvalsh(K)[0] > -1e-10

    @pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
    @pytest.mark.parametrize(
        ("row", "dtype", "expected"),
        [
            ([200, 200], "u1", 8e4),
            ([50_000] * 2, "i4", 5e9),
            ([4 * 10**9], "i8", 1.6e19),
        ],
    )
    def test_integers_do_not_overflow(self, container, row, dtype, expected):
        assert Linear(coef0=0)(container(np.array([row], dtype))).item() == expected


class TestLocationAndScale:
    def test_predictions_are_equivariant_to_target_shift(self, ridge, data):
        shifted = fit_and_evaluate(ridge, data.X, data.y + 1000, data.T)
        assert_close(shifted, fit_and_evaluate(ridge, data.X, data.y, data.T) + 1000)
        assert_close(r2_score(data.yt + 1000, shifted), 0.8639, 1e-4)

    def test_auto_kernel_is_invariant_to_scale_and_offset(self, model, data):
        expected = fit_and_evaluate(
            model.set_params(kernel="auto"), data.X, data.y, data.T
        )
        X, T = data.X * [1, 1e3, 1e-3], data.T * [1, 1e3, 1e-3]
        assert_close(fit_and_evaluate(model, X, data.y, T), expected)
        assert_close(fit_and_evaluate(model, X + 1e6, data.y, T + 1e6), expected, 1e-5)
        assert expected.ndim == 2 or r2_score(data.yt, expected) > 0.85

    def test_auto_kernel_ignores_constant_columns(self, model, data):
        expected = fit_and_evaluate(
            model.set_params(kernel="auto"), data.X, data.y, data.T
        )
        for value in (0.1, 1000):
            X, T = (
                append_constant_column(data.X, value),
                append_constant_column(data.T, value + 1e-12),
            )
            assert_close(fit_and_evaluate(model, X, data.y, T), expected)


class TestPenaltyAndWeights:
    @pytest.mark.parametrize(
        ("alpha", "message"),
        [
            ([0.1, 1], "alpha has 2 values.* 3 targets"),
            ([0.1, 1, 2, 3], "alpha has 4 values.* 3 targets"),
            ([0.1, -1e-9, 2], "alpha has a negative entry"),
        ],
    )
    def test_invalid_alphas_raise(self, ridge, alpha, message, data):
        with pytest.raises(ValueError, match=message):
            ridge.set_params(alpha=np.array(alpha)).fit(
                data.X, np.outer(data.y, [1, 2, 3])
            )

    @pytest.mark.parametrize("is_precomputed", [False, True])
    def test_zero_alpha_averages_duplicate_targets(self, ridge, is_precomputed, data):
        def predict_training_samples(X, y):
            X = Gaussian()(X) if is_precomputed else X
            return fit_and_evaluate(ridge, X, y, X)

        ridge.set_params(
            alpha=0, kernel="precomputed" if is_precomputed else Gaussian()
        )
        assert_close(
            predict_training_samples([[0], [0], [1], [2]], [0, 1, 2, 3]),
            [0.5, 0.5, 2, 3],
            1e-6,
        )
        values = predict_training_samples(
            np.vstack([data.X, data.X[0]]), np.append(data.y, data.y[0] + 1)
        )
        assert_close(values[0], data.y[0] + 0.5, 1e-6)

    @pytest.mark.parametrize("kernel", [Gaussian(), "auto"], ids=repr)
    def test_zero_weight_samples_have_no_effect(self, model, kernel, data):
        model.set_params(kernel=kernel)
        weighted = fit_and_evaluate(model, data.X, data.y, data.T, np.arange(150) >= 50)
        assert_close(
            weighted, fit_and_evaluate(model, data.X[50:], data.y[50:], data.T)
        )

    @pytest.mark.parametrize(
        "weights", [[0] * 150, [-1] + [1] * 149, [np.nan] * 150, [1]]
    )
    def test_invalid_weights_raise(self, model, weights, data):
        with pytest.raises(ValueError, match="sample_weight"):
            model.fit(data.X, data.y, weights)


class TestKernelValidity:
    def test_periodic_kernel_is_psd_in_two_dimensions(self):
        X = np.mgrid[:4, :4].reshape(2, -1).T / 3
        assert np.linalg.eigvalsh(Periodic()(X))[0] > -1e-12

    def test_indefinite_kernel_raises(self, model, data):
        for kernel, X in [
            ("precomputed", np.tanh(data.X @ data.X.T + 1)),
            (lambda x, y: np.tanh(x @ y + 1), data.X),
            ("additive_chi2", abs(data.X)),
        ]:
            with pytest.raises(ValueError, match="not positive semidefinite"):
                model.set_params(kernel=kernel).fit(X, data.y)

    @pytest.mark.parametrize("solver", ["cholesky", "mixed", "cg"])
    def test_alpha_offsetting_negative_eigenvalues_matches_kernel_ridge(
        self, solver, data
    ):
        K, params = (
            np.tanh(data.X @ data.X.T + 1),
            {"alpha": 18, "kernel": "precomputed"},
        )
        model = RepresenterRidge(fit_intercept=False, solver=solver, **params)
        assert_close(
            fit_and_evaluate(model, K, data.y, K),
            fit_and_evaluate(KernelRidge(**params), K, data.y, K),
        )

    def test_asymmetric_matrix_raises(self, model):
        with pytest.raises(ValueError, match="not symmetric"):
            model.set_params(kernel="precomputed").fit(
                [[2, 1, 0], [0, 2, 1], [0, 0, 2]], [1, 2, 3]
            )

    def test_single_asymmetric_entry_raises(self, model):
        K = np.eye(700)
        K[13, 601] = 0.01
        with pytest.raises(ValueError, match="not symmetric"):
            model.set_params(kernel="precomputed").fit(K, np.arange(700))

    @pytest.mark.parametrize(
        ("nu", "expected"),
        [
            (50, [0.994911, 0.601980]),
            (200, [0.994988, 0.605393]),
            (np.inf, [0.995012, 0.606531]),
        ],
    )
    def test_matern_is_accurate_for_large_nu(self, nu, expected):
        values = Matern(1, nu)([[0]], [[0], [1e-8], [0.1], [1]])
        assert_close(values, [[1, 1, *expected]], 1e-6)

    def test_matern_is_accurate_for_small_nu(self):
        assert_close(
            Matern(1, 1e-3)([[0]], [[0], [0.1], [1]]), [[1, 0.01099086, 0.00642995]]
        )

    @pytest.mark.parametrize(
        ("kernel", "name"),
        [
            (Gaussian(0), "length_scale"),
            (Gaussian(-1), "length_scale"),
            (Matern(nu=0), "nu"),
        ],
    )
    def test_invalid_kernel_parameters_raise(self, model, kernel, name, data):
        with pytest.raises(ValueError, match=name):
            model.set_params(kernel=kernel).fit(data.X, data.y)


class TestEigenfeatures:
    def test_repeated_eigenvalues_give_orthonormal_features(self, mercer):
        X = 100.0 * np.arange(100)[:, None]
        Z = mercer.set_params(n_components=2).fit(X).transform(X)
        assert_close(Z.T @ Z, np.eye(2))

    def test_signs_are_invariant_to_sample_order_and_solver(self, mercer):
        x = np.linspace(-1, 1, 21)[:, None]
        mercer.set_params(n_components=3)
        expected = clone(mercer).set_params(solver="dense").fit(x).transform([[0.33]])
        for X in (x, x[::-1]):
            assert_close(mercer.fit(X).transform([[0.33]]), expected)

    @pytest.mark.parametrize("seed", range(5))
    def test_features_reproduce_gram_with_duplicates(self, mercer, seed, data):
        X = np.repeat(data.X[:5], 10, axis=0)
        Z = mercer.set_params(n_components=5, random_state=seed).fit_transform(X)
        assert_close(Z @ Z.T, Gaussian()(X))

    def test_n_components_is_capped_at_n_samples(self, mercer, data):
        Z = mercer.set_params(n_components=20).fit(data.X[:10]).transform(data.T)
        assert (
            mercer.n_components_
            == Z.shape[1]
            == len(mercer.get_feature_names_out())
            == 10
        )
        assert np.isfinite(Z).all()


class TestInputContainersAndState:
    @pytest.mark.parametrize(
        "container", [list, np.array, pd.Series, lambda X: [set(x) for x in X]]
    )
    def test_object_samples_match_precomputed_kernel(self, ridge, container):
        samples, y, K = (
            container(["ab", "bc", "cd"]),
            [1, 2, 3],
            [[2, 1, 0], [1, 2, 1], [0, 1, 2]],
        )
        expected = fit_and_evaluate(ridge.set_params(kernel="precomputed"), K, y, K)
        ridge.set_params(kernel=lambda a, b: len(set(a) & set(b)))
        assert_close(fit_and_evaluate(ridge, samples, y, samples), expected)

    def test_output_is_invariant_to_datetime_resolution(self, model):
        days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=50, unit="s")})
        model.set_params(kernel=Gaussian(432_000))
        actual = fit_and_evaluate(model, days, SINE, days.astype("datetime64[ns]"))
        assert_close(
            actual,
            fit_and_evaluate(model.set_params(kernel=Gaussian(5)), STEPS, SINE, STEPS),
        )

    def test_duplicate_sparse_entries_are_summed(self):
        X = sparse.csr_matrix(([1.0, 2.0, 1.0], [0, 0, 1], [0, 2, 3]), shape=(2, 2))
        assert_close(Gaussian()(X)[0, 1], 0.00673795)
        assert_array_equal(X.data, [1, 2, 1])

    def test_precomputed_matrix_is_not_stored(self, model, rng):
        B = rng.standard_normal((1000, 3))
        K = Gaussian()(B)
        serialized = pickle.dumps(
            model.set_params(kernel="precomputed").fit(K, B[:, 0])
        )
        assert len(serialized) < 100_000
        assert_close(
            compute_output(pickle.loads(serialized), K), compute_output(model, K)
        )
        assert_array_equal(K, Gaussian()(B))

    @pytest.mark.parametrize(
        "kernel", [Gaussian(), Linear(), 2 * Matern().on([0])], ids=repr
    )
    def test_mutating_arguments_after_fit_has_no_effect(self, model, kernel, data):
        kernel = clone(kernel)
        expected = fit_and_evaluate(
            clone(model).set_params(kernel=kernel), data.X, data.y, data.T
        )
        model.set_params(kernel=kernel).fit(data.X, data.y)
        data.X[:], data.y[:] = 0, 0
        kernel.theta = kernel.theta + 1
        assert_close(compute_output(model, data.T), expected)
        assert_close(
            compute_output(pickle.loads(pickle.dumps(model)), data.T), expected
        )

    @pytest.mark.parametrize(
        ("params", "name"),
        [
            ({"gamma": 100}, "gamma"),
            ({"kernel": "auto", "degree": 2}, "degree"),
            ({"kernel": np.dot, "coef0": 0}, "coef0"),
            ({"kernel": "rbf", "kernel_params": {"gamma": 100}}, "kernel_params"),
        ],
    )
    def test_inapplicable_parameter_raises(self, model, params, name, data):
        with pytest.raises(ValueError, match=name):
            model.set_params(**params).fit(data.X, data.y)

    def test_prediction_memory_is_bounded(self, model, rng):
        B = rng.standard_normal((1000, 3))
        expected, X_tiled = fit_and_evaluate(model, B, B[:, 0], B), np.tile(B, (40, 1))
        tracemalloc.start()
        values = compute_output(model, X_tiled)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 160e6
        assert_close(values, np.concatenate([expected] * 40))
