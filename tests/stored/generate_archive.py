"""Store objects of the installed skrkhs and their outputs, for later versions.

Run ``python tests/stored/generate_archive.py`` once for each released format. It writes
``archive_<format>.tar.xz`` and never overwrites one. For each case the archive holds:

- ``<case>.pickle``, and for some cases ``<case>.joblib`` and ``<case>.skops``;
- ``<case>.expected``, a pickled pair of the inputs by name and the outputs by
  expression. An expression is Python source in ``model`` and the input names.
"""

import io
import pickle
import sys
import tarfile
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import skops.io
from scipy import sparse
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sklearn_kernels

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
    RKHSFunction,
    TaylorFeatures,
    kernels,
)
from skrkhs._data import column_statistics
from skrkhs._persistence import FORMAT_VERSION
from skrkhs.measures import Normal, Uniform

KERNEL_EXPRESSIONS = [
    "model(X_test, X[:5])",
    "model.diag(X_test)",
    "model.theta",
    "model.bounds",
    "model(X_test, eval_gradient=True)",
]
FUNCTION_EXPRESSIONS = [
    "model(X_test)",
    "model.norm()",
    "model.inner(2 * model)",
    "model.gradient(X_test)",
    "model.bound(X_test)",
    "model.coef",
    "model.centers",
    "model.kernel(X_test)",
    "model.project(X[:3])(X_test)",
]
ESTIMATOR_EXPRESSIONS = [
    "model.predict(X_test)",
    "model.predict(X_test, return_std=True)",
    "model.predict(X_test, return_cov=True)",
    "model.predict(X_test, return_interval=True, coverage=0.8)",
    "model.loo_predict()",
    "model.noise_std_",
    "model.signal_std_",
    "model.decision_function(X_test)",
    "model.predict_proba(X_test)",
    "model.margin_bound()",
    "model.transform(X_test)",
    "model.eigenfunctions(X_test)",
    "model.truncation_error(X_test)",
    "model.get_feature_names_out()",
    "model.function([1.0] * model.n_components_)(X_test)",
    "model.kernel_(X_test)",
    "model.function_(X_test)",
    "model.function_.norm()",
    "model.estimator_.predict(X_test)",
]
# This modifies the model, so it is evaluated last.
PARTIAL_FIT_EXPRESSION = "model.partial_fit(X[:8], y[:8] + 0.5).predict(X_test)"
# Estimators with these words in their names are also stored with joblib and skops.
ALL_SERIALIZERS = ("default", "streamed", "banded", "one_vs_one", "categories")


def make_inputs(X, y):
    """Return the training set, with the last four samples as test inputs."""
    return {"X": X[:-4], "y": y[:-4], "X_test": X[-4:]}


def make_datasets():
    """Return the inputs of the cases, by name."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0.05, 0.95, (124, 3)).round(2)
    X[-4:] = 0.25 + X[-4:] / 2  # the test inputs lie within the training range
    noise = 0.1 * rng.standard_normal(len(X))
    y = (np.sin(5 * X[:, 0]) + X[:, 1] + noise).round(2)
    oblique_y = np.sin(7 * (X[:, 0] - X[:, 1])) + noise / 5
    large = make_inputs(X, y)
    oblique = make_inputs(X[:, :2], oblique_y)
    X, y = X[-34:], y[-34:]
    colors = rng.choice(["red", "green", "blue"], len(X))
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    mixed_frame = frame.assign(color=pd.Categorical(colors))
    raw_frame = frame.assign(
        color=colors,
        grade=pd.Categorical.from_codes(np.arange(len(X)) % 3, ["c", "a", "b"], True),
        name=[f"sample {index}" for index in range(len(X))],
    )
    raw_frame.loc[::4, ["a", "color"]] = np.nan
    strings = ["".join(rng.choice(list("acgt"), 12)) for _ in X]
    gram = kernels.Gaussian(0.5)(X, X[:-4])
    labels = np.array(["low", "medium", "high"])[np.digitize(y, [0.3, 1.1])]
    duplicated = np.r_[0:20, 0:10, 30:34]
    return {
        "dense": make_inputs(X, y),
        "large": large,
        "oblique": oblique,
        "one_column": make_inputs(X[:, :1], y),
        "two_columns": make_inputs(X[:, :2], y),
        "targets": make_inputs(X, np.column_stack([y, y**2])),
        "duplicates": make_inputs(X[duplicated], y),
        "counts": make_inputs(np.round(3 * X), np.round(np.exp(y))),
        "sparse": make_inputs(sparse.csr_array(X * (X > 0.4)), y),
        "frame": make_inputs(frame, y),
        "categories": make_inputs(mixed_frame, y + (colors == "red")),
        "raw_frame": make_inputs(raw_frame, y + (colors == "red")),
        "strings": make_inputs(strings, y),
        "precomputed": make_inputs(gram, y),
        "precomputed_labels": make_inputs(gram, labels),
        "binary": make_inputs(X, y > 0.7),
        "multiclass": make_inputs(X, labels),
        "sparse_labels": make_inputs(sparse.csr_array(X * (X > 0.4)), labels),
    }


DATASETS = make_datasets()


def fit_estimator(estimator, dataset="dense", **fit_params):
    """Return the fitted estimator with its inputs."""
    inputs = DATASETS[dataset]
    return estimator.fit(inputs["X"], inputs["y"], **fit_params), inputs


def lower_streaming_threshold():
    """Return a context in which a landmark fit of over 40 samples is streamed."""
    stack = ExitStack()
    stack.enter_context(mock.patch.object(column_statistics, "_SUBSAMPLE_SIZE", 40))
    for name, module in list(sys.modules.items()):
        if name.startswith("skrkhs.") and "STREAMING_MIN_SAMPLES" in vars(module):
            stack.enter_context(mock.patch.object(module, "STREAMING_MIN_SAMPLES", 40))
    return stack


def make_kernels():
    """Return each kernel with the name of a dataset in its domain."""
    gaussian, matern = kernels.Gaussian([0.5, 1, 2]), kernels.Matern(0.7, nu=2.5)
    named = fit_estimator(RepresenterRidge(kernel="chi2", gamma=0.5))[0]
    pairwise = fit_estimator(RepresenterRidge(kernel=np.dot))[0]
    learned = fit_estimator(RepresenterRidgeCV())[0]
    projected = fit_estimator(RepresenterRidgeCV(), "oblique")[0]
    spline = RepresenterRidge(kernel=kernels.Spline(), trend="linear", n_components=6)
    restarted = fit_estimator(spline, "one_column")[0]
    # No public attribute holds this series, but stored objects contain it.
    taylor = fit_estimator(TaylorFeatures(gaussian))[0]
    return {
        "anova": (kernels.Anova([0.5, 1, 2], 0.3), "dense"),
        "brownian": (kernels.Brownian(), "one_column"),
        "brownian_bridge": (kernels.BrownianBridge(2.0), "one_column"),
        "cauchy": (kernels.Cauchy(0.5), "dense"),
        "constant": (kernels.Constant(2.0), "dense"),
        "cosine": (kernels.Cosine(0.8), "one_column"),
        "delta": (kernels.Delta(), "counts"),
        "fourier_series": (kernels.FourierSeries([1, 0.5, 0.2], 2.0), "one_column"),
        "gaussian": (gaussian, "dense"),
        "hamming": (kernels.Hamming([1, 2, 3]), "counts"),
        "laplacian": (kernels.Laplacian(2.0), "dense"),
        "linear": (kernels.Linear(0.5), "dense"),
        "matern": (matern, "dense"),
        "matern_bessel": (kernels.Matern(0.7, nu=1.2), "dense"),
        "periodic": (kernels.Periodic(0.8, 1.5), "dense"),
        "periodic_sobolev": (kernels.PeriodicSobolev(2, 1.5), "one_column"),
        "polynomial": (kernels.Polynomial(2, 0.5, 2.0), "dense"),
        "rational_quadratic": (kernels.RationalQuadratic(0.5, 2.0), "dense"),
        "series": (kernels.Series(np.sin, [1, 0.5, 0.2]), "dense"),
        "spectrum": (kernels.Spectrum(2), "strings"),
        "spline": (kernels.Spline(), "one_column"),
        "tanimoto": (kernels.Tanimoto(), "dense"),
        "wendland": (kernels.Wendland(1.5, 2), "dense"),
        "sum": (2 * gaussian + matern, "dense"),
        "product": (gaussian * kernels.Linear(), "dense"),
        "power": (matern**2, "dense"),
        "exp": (kernels.Linear().exp(), "dense"),
        "normalized": (kernels.Polynomial().normalized(), "dense"),
        "on_columns": (matern.on([0, 2]), "dense"),
        "on_column_names": (matern.on(["a", "c"]), "frame"),
        "on_sphere": (kernels.Matern(50.0).on_sphere([0, 1]), "dense"),
        "after": (matern.after(np.sqrt), "dense"),
        "adapted": (matern + sklearn_kernels.PairwiseKernel(metric="rbf"), "dense"),
        "sklearn": (2 * sklearn_kernels.RBF(0.5), "dense"),
        "named": (named.kernel_, "dense"),
        "pairwise": (pairwise.kernel_, "dense"),
        "warped": (learned.kernel_, "dense"),
        "projected": (projected.kernel_, "oblique"),
        "restarted": (restarted.kernel_, "one_column"),
        "gaussian_series": (taylor._model.series, "dense"),
    }


def make_ridge_cases():
    Ridge, RidgeCV = RepresenterRidge, RepresenterRidgeCV
    matern, weights = kernels.Matern(0.5), np.arange(30) % 4 / 2
    points = DATASETS["dense"]["X"][:6] + 0.01
    cases = {
        "default": fit_estimator(Ridge()),
        "no_intercept": fit_estimator(Ridge(0.1, kernel="rbf", fit_intercept=False)),
        "interpolation": fit_estimator(Ridge(0, kernel=matern)),
        "alphas": fit_estimator(Ridge([0.1, 2.0]), "targets"),
        "weighted": fit_estimator(Ridge(0.1), "duplicates", sample_weight=weights),
        "trend": fit_estimator(Ridge(0.1, trend=[1])),
        "cg": fit_estimator(Ridge(0.1, solver="cg")),
        "landmark_count": fit_estimator(Ridge(0.1, n_components=6)),
        "landmark_points": fit_estimator(Ridge(0.1, n_components=points), "targets"),
        "primal": fit_estimator(Ridge(0.1, kernel="poly", degree=2, solver="primal")),
        "banded": fit_estimator(Ridge(kernel=matern, solver="banded"), "one_column"),
        "banded_spline": fit_estimator(
            Ridge(1e-3, kernel=kernels.Spline(), trend="linear"), "one_column"
        ),
        "precomputed": fit_estimator(Ridge(kernel="precomputed"), "precomputed"),
        "precomputed_landmarks": fit_estimator(
            Ridge(kernel="precomputed", n_components=6), "precomputed"
        ),
        "sparse": fit_estimator(Ridge(0.1), "sparse"),
        "frame": fit_estimator(Ridge(0.1, trend=["b"]), "frame"),
        "categories": fit_estimator(Ridge(0.1), "categories"),
        "cv_default": fit_estimator(RidgeCV()),
        "cv_projected": fit_estimator(RidgeCV(), "oblique"),
        "cv_categories": fit_estimator(RidgeCV(), "categories"),
        "cv_sparse": fit_estimator(RidgeCV(), "sparse"),
        "cv_folds": fit_estimator(RidgeCV([0.01, 0.1, 1], kernel=matern, cv=3)),
        "cv_targets": fit_estimator(RidgeCV(alpha_per_target=True), "targets"),
        "cv_landmarks": fit_estimator(RidgeCV(kernel=matern, n_components=6)),
        "cv_banded": fit_estimator(RidgeCV(solver="banded"), "one_column"),
        "cv_precomputed": fit_estimator(RidgeCV(kernel="precomputed"), "precomputed"),
    }
    X, y = DATASETS["large"]["X"], DATASETS["large"]["y"]
    for name, n_components in [("exact", None), ("landmarks", points)]:
        model = Ridge(0.1, kernel=matern, n_components=n_components)
        model.partial_fit(X[:20], y[:20]).partial_fit(X[20:30], y[20:30])
        cases[f"partial_fit_{name}"] = model, DATASETS["dense"]
    with lower_streaming_threshold():
        for name, model in {
            "streamed": Ridge(0.1, n_components=6),
            "streamed_trend": Ridge(0.1, n_components=points, trend="linear"),
            "streamed_primal": Ridge(0.1, n_components=6, solver="primal"),
            "cv_streamed": RidgeCV(kernel=matern, n_components=6),
        }.items():
            cases[name] = fit_estimator(model, "large")
    return cases


def make_regressor_cases():
    Regressor = RepresenterRegressor
    return {
        "default": fit_estimator(Regressor()),
        "quantile": fit_estimator(Regressor(0.1, loss="quantile", quantile=0.8)),
        "epsilon": fit_estimator(Regressor(0.1, loss="epsilon_insensitive")),
        "poisson": fit_estimator(Regressor(loss="poisson"), "counts"),
        "max_norm": fit_estimator(Regressor(max_norm=1.0)),
        "landmarks": fit_estimator(Regressor(n_components=6)),
        "finite_features": fit_estimator(Regressor(kernel="linear"), "large"),
        "precomputed": fit_estimator(Regressor(kernel="precomputed"), "precomputed"),
        "sparse": fit_estimator(Regressor(), "sparse"),
        "raw_frame": fit_estimator(Regressor(), "raw_frame"),
        "tuned": fit_estimator(RepresenterRegressorCV()),
        "tuned_quantiles": fit_estimator(
            RepresenterRegressorCV(loss="quantile", quantile=[0.2, 0.8])
        ),
    }


def make_multiple_kernel_cases():
    spaces = [kernels.Gaussian(0.5).on(0), kernels.Linear().on([1, 2])]
    return {"default": fit_estimator(MultipleKernelRidgeCV(spaces), "targets")}


def make_classifier_cases():
    Classifier, ClassifierCV = RepresenterClassifier, RepresenterClassifierCV
    gaussian = kernels.Gaussian(0.5)
    estimators = {
        "default": Classifier(),
        "one_vs_one": Classifier(0.1, loss="hinge"),
        "one_vs_one_landmarks": Classifier(0.1, loss="hinge", n_components=6),
        "one_vs_one_linear": Classifier(0.1, loss="hinge", kernel="linear"),
        "squared_hinge": Classifier(loss="squared_hinge", class_weight="balanced"),
        "landmarks": Classifier(n_components=6),
        "finite_features": Classifier(kernel="linear"),
        "cv_default": ClassifierCV(),
        "cv_log_loss": ClassifierCV([0.1, 1], loss="log_loss", kernel=gaussian, cv=2),
        "cv_hinge": ClassifierCV([0.1, 1], loss="hinge", kernel=gaussian, cv=2),
    }
    cases = {
        f"{name}_{dataset}": fit_estimator(clone(estimator), dataset)
        for name, estimator in estimators.items()
        for dataset in ("binary", "multiclass")
    }
    for name, estimator in {
        "precomputed": Classifier(kernel="precomputed"),
        "precomputed_hinge": Classifier(kernel="precomputed", loss="hinge"),
        "cv_precomputed": ClassifierCV(kernel="precomputed"),
    }.items():
        cases[name] = fit_estimator(estimator, "precomputed_labels")
    cases["sparse"] = fit_estimator(Classifier(loss="hinge"), "sparse_labels")
    return cases


def make_transformer_cases():
    gaussian, matern = kernels.Gaussian(0.5), kernels.Matern(0.5, nu=2.5)

    def fit_mercer(kernel="auto", dataset="dense", **params):
        return fit_estimator(MercerFeatures(kernel, n_components=4, **params), dataset)

    return {
        "mercer_default": fit_mercer(),
        "mercer_pivoted": fit_mercer(solver="pivoted"),
        "mercer_centered": fit_mercer(center=True),
        "mercer_centered_pivoted": fit_mercer(center=True, solver="pivoted"),
        "mercer_closed_form": fit_mercer(gaussian, measure=Normal(0.5, 0.3)),
        "mercer_closed_form_sines": fit_mercer(
            kernels.Brownian(), "one_column", measure=Uniform()
        ),
        "mercer_quadrature": fit_mercer(matern, "one_column", measure=Uniform()),
        "mercer_primal": fit_mercer(kernels.Linear(), "large"),
        "mercer_precomputed": fit_mercer("precomputed", "precomputed"),
        "mercer_sparse": fit_mercer(dataset="sparse"),
        "mercer_frame": fit_mercer(dataset="frame"),
        "fourier_default": fit_estimator(FourierFeatures(n_components=8)),
        "fourier_sum": fit_estimator(
            FourierFeatures(gaussian + 2 * matern, n_components=9), "frame"
        ),
        "taylor_default": fit_estimator(TaylorFeatures()),
        "taylor_polynomial": fit_estimator(TaylorFeatures(kernels.Polynomial(2))),
    }


def make_function_cases():
    X = DATASETS["dense"]["X"]
    gaussian, linear = kernels.Gaussian(0.5), kernels.Linear()
    matern = kernels.Matern(0.5)
    adapted = sklearn_kernels.PairwiseKernel(metric="rbf")
    kernel_term = RKHSFunction(gaussian, X[:5], np.arange(5.0))
    ridge = RepresenterRidge(kernel=linear, solver="primal")
    feature_term = fit_estimator(ridge)[0].function_
    ridge = RepresenterRidge(kernel=matern, solver="banded")
    markov_term = fit_estimator(ridge, "one_column")[0].function_
    mercer = MercerFeatures(gaussian, n_components=4, measure=Normal())
    series_term = fit_estimator(mercer)[0].function([1.0, -2.0, 0.5, 3.0])
    mercer = MercerFeatures(gaussian, n_components=4)
    classifier = RepresenterClassifier(loss="hinge")
    convex = RepresenterRegressor(kernel=linear)
    functions = {
        "kernel": (kernel_term, "dense"),
        "targets": (RKHSFunction(gaussian, X[:5], X[5:10]), "dense"),
        "adapted": (RKHSFunction(adapted, X[:5], np.arange(5.0)), "dense"),
        "feature": (feature_term, "dense"),
        "convex_feature": (fit_estimator(convex, "large")[0].function_, "dense"),
        "markov": (markov_term, "one_column"),
        "mercer_series": (series_term, "dense"),
        "mercer_empirical": (fit_estimator(mercer)[0].function(np.ones(4)), "dense"),
        "one_vs_one": (fit_estimator(classifier, "multiclass")[0].function_, "dense"),
        "sum_kernel": (kernel_term - RKHSFunction.section(gaussian, X[7]), "dense"),
        "sum_feature": (feature_term + RKHSFunction.section(linear, X[7]), "dense"),
        "sum_markov": (markov_term + RKHSFunction.section(matern, 0.3), "one_column"),
        "sum_series": (series_term + 2 * kernel_term, "dense"),
    }
    for dataset in ("sparse", "frame", "categories"):
        embedding = RKHSFunction.mean_embedding("auto", DATASETS[dataset]["X"])
        functions[dataset] = embedding, dataset
    return {name: (f, DATASETS[dataset]) for name, (f, dataset) in functions.items()}


def is_plain(value):
    """Return whether a value is data that unpickles without skrkhs."""
    if isinstance(value, dict):
        return all(map(is_plain, value.values()))
    plain_types = np.ndarray, np.generic, str, int, float, type(None)
    return isinstance(value, plain_types) or sparse.issparse(value)


def list_estimator_expressions(estimator):
    """Return expressions for an estimator's parameters, attributes and methods."""
    names = [
        name
        for name, value in vars(estimator).items()
        if not name.startswith("_") and is_plain(value)
    ]
    attributes = [f"model.{name}" for name in names]
    return [*attributes, *ESTIMATOR_EXPRESSIONS, PARTIAL_FIT_EXPRESSION]


def iter_cases():
    """Yield the name, the object, the inputs and the expressions of each case."""
    for name, (kernel, dataset) in make_kernels().items():
        yield f"kernel-{name}", kernel, DATASETS[dataset], KERNEL_EXPRESSIONS
        model, inputs = fit_estimator(RepresenterRidge(0.1, kernel=kernel), dataset)
        yield f"ridge-kernel_{name}", model, inputs, list_estimator_expressions(model)
    for group, cases in {
        "ridge": make_ridge_cases(),
        "ridge_frame": {
            "untuned": fit_estimator(RepresenterRidge(), "raw_frame"),
            "tuned": fit_estimator(RepresenterRidgeCV(), "raw_frame"),
            "known_noise": fit_estimator(RepresenterRidgeCV(), noise_variance=0.01),
        },
        "multiple_kernels": make_multiple_kernel_cases(),
        "regressor": make_regressor_cases(),
        "classifier": make_classifier_cases(),
        "transformer": make_transformer_cases(),
    }.items():
        for name, (model, inputs) in cases.items():
            yield f"{group}-{name}", model, inputs, list_estimator_expressions(model)
    for name, (function, inputs) in make_function_cases().items():
        yield f"function-{name}", function, inputs, FUNCTION_EXPRESSIONS
        # The previous case has evaluated it, which fills its caches.
        yield f"function-{name}_evaluated", function, inputs, FUNCTION_EXPRESSIONS
    for name in skrkhs.__all__:
        estimator_class = getattr(skrkhs, name)
        if (
            hasattr(estimator_class, "fit")
            and estimator_class is not MultipleKernelRidgeCV
        ):
            model = estimator_class(kernel=kernels.Gaussian(0.5))
            expressions = list_estimator_expressions(model)
            expressions += ["model.kernel(X_test)", "model.fit(X, y).n_features_in_"]
            yield f"unfitted-{name}", model, DATASETS["binary"], expressions


def evaluate_expressions(model, inputs, expressions):
    """Return the value of each expression that the object supports."""
    outputs = {}
    for expression in expressions:
        with suppress(AttributeError, NotImplementedError, TypeError, ValueError):
            outputs[expression] = eval(expression, {"model": model, **inputs})
    return outputs


def serialize_case(name, model, inputs, expressions):
    """Return the contents of a case's files, by suffix."""
    contents = {"pickle": pickle.dumps(model)}
    if hasattr(model, "fit") and any(word in name for word in ALL_SERIALIZERS):
        buffer = io.BytesIO()
        joblib.dump(model, buffer)
        contents["joblib"] = buffer.getvalue()
        contents["skops"] = skops.io.dumps(model)
    outputs = evaluate_expressions(model, inputs, expressions)
    contents["expected"] = pickle.dumps((inputs, outputs))
    return contents


def write_archive(path):
    with tarfile.open(path, "x:xz") as archive:
        for name, *case in iter_cases():
            for suffix, content in serialize_case(name, *case).items():
                member = tarfile.TarInfo(f"{name}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    write_archive(Path(__file__).with_name(f"archive_{FORMAT_VERSION}.tar.xz"))
