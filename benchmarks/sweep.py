"""Every estimator through every interface, against its nearest peer.

The samples are generated here, and nothing in skrkhs was tuned to them beforehand.
"""

from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from measure import measure_best_time, print_header, print_row
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.decomposition import KernelPCA
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer, MaxAbsScaler, PolynomialFeatures
from sklearn.svm import SVC, SVR
lazy import pandas as pd

import skrkhs

SIZES = 300, 3000
INTERFACES = "fit", "apply", "one sample", "pipeline", "grid"
#: The table of losses omits the calls that take us less than this.
MIN_COUNTED_SECONDS = 0.01
#: Two times within this factor of each other are measured a second time.
CLOSE_RATIO = 1.5


class Input(NamedTuple):
    """The container and the shape of an input."""

    form: str = "array"
    n_features: int = 10
    n_targets: int = 1

    def __str__(self):
        return f"{self.form}, {self.n_features} → {self.n_targets}"

    def generate_samples(self, n):
        """Return n rows with their targets, n new ones with theirs, and a gamma."""
        rng, d = np.random.default_rng(7), self.n_features
        X = rng.standard_t(8, (2 * n, 4)) @ rng.standard_normal((4, d)) / 2
        X += 0.3 * rng.standard_normal(X.shape)
        if self.form == "sparse":
            X *= rng.random(X.shape) < max(0.01, 3 / d)
        gamma = 0.5 / X.var(axis=0).sum()
        y = np.sin(X @ rng.standard_normal((d, self.n_targets)) * (2 * gamma) ** 0.5)
        y = (y + 0.2 * rng.standard_normal(y.shape)).squeeze()
        convert = {
            "array": np.asarray,
            "float32": np.float32,
            "sparse": sparse.csr_matrix,
            "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
        }[self.form]
        return convert(X[:n]), y[:n], convert(X[n:]), y[n:], gamma


INPUTS = [
    *(Input(form) for form in ("array", "frame", "float32", "sparse")),
    Input(n_features=2),
    Input(n_features=2000),
    Input("sparse", 2000),
    Input(n_targets=1000),
]
#: The inputs and sample counts of the CV estimators, whose peers fit 125 times.
SEARCH_CASES = [(Input(), 300), (Input(), 1000), (Input("sparse", 2000), 300)]


class Timing(NamedTuple):
    """Our seconds and the peer's, for one interface of one case."""

    case: tuple[str, Input, int]
    interface: str
    ours: float
    peer: float

    def get_ratio(self):
        """Return the peer's time over ours."""
        return self.peer / self.ours


class Pair(NamedTuple):
    """One of our estimators and its peer, with the parameter that a grid varies."""

    ours: Any
    peer: Any
    keys: tuple[str, str] = ("gamma", "gamma")


def make_pairs(gamma):
    """Return each estimator with its peer, under one Gaussian kernel."""
    rbf = {"kernel": "rbf", "gamma": gamma}
    nystroem = Nystroem(n_components=200, gamma=gamma, random_state=0)
    return {
        "ridge": Pair(
            skrkhs.RepresenterRidge(fit_intercept=False, **rbf), KernelRidge(**rbf)
        ),
        "landmarks": Pair(
            skrkhs.RepresenterRidge(n_components=200, **rbf),
            make_pipeline(nystroem, Ridge()),
            ("gamma", "nystroem__gamma"),
        ),
        "hinge": Pair(
            skrkhs.RepresenterClassifier(0.5, loss="hinge", **rbf), SVC(**rbf)
        ),
        "epsilon": Pair(
            skrkhs.RepresenterRegressor(0.5, loss="epsilon_insensitive", **rbf),
            SVR(**rbf),
        ),
        "mercer": Pair(
            skrkhs.MercerFeatures(n_components=50, center=True, **rbf),
            KernelPCA(50, eigen_solver="randomized", random_state=0, **rbf),
        ),
        "fourier": Pair(
            skrkhs.FourierFeatures(n_components=500, **rbf),
            RBFSampler(n_components=500, gamma=gamma, random_state=0),
        ),
        "taylor": Pair(skrkhs.TaylorFeatures("poly"), PolynomialFeatures(2)),
    }


def make_search_pairs(gamma):
    """Return each CV estimator with a five-fold search of 25 settings of its peer."""
    gammas, alphas = gamma * np.logspace(-2, 1, 5), np.logspace(-2, 1, 5)

    def make_search(peer, **grid):
        return GridSearchCV(peer, grid | {"gamma": gammas}, n_jobs=-1)

    return {
        "ridge CV": Pair(
            skrkhs.RepresenterRidgeCV(kernel="rbf"),
            make_search(KernelRidge(kernel="rbf"), alpha=alphas),
        ),
        "classifier CV": Pair(
            skrkhs.RepresenterClassifierCV(kernel="rbf"),
            make_search(SVC(), C=1 / alphas),
        ),
        "regressor CV": Pair(
            skrkhs.RepresenterRegressorCV(kernel="rbf"),
            make_search(SVR(), C=1 / alphas),
        ),
    }


def _iter_cases():
    """Yield the estimator's name, the input and the sample count of each row."""
    for name, input_format, n_samples in product(make_pairs(1), INPUTS, SIZES):
        if input_format.n_targets > 1 and name not in ("ridge", "landmarks"):
            continue
        if name != "taylor" or input_format.n_features <= 10:
            yield name, input_format, n_samples
    for name, (input_format, n_samples) in product(make_search_pairs(1), SEARCH_CASES):
        yield name, input_format, n_samples


class TimedEstimator:
    """One estimator with its data. ``calls`` maps each interface to a call to time."""

    def __init__(self, model, X, y, X_test):
        self.model, self.X, self.y, self.X_test = model, X, y, X_test
        self.is_predictor = hasattr(model, "predict")
        self.calls = {
            "fit": partial(model.fit, X, y),
            "apply": self._store_outputs,
            "one sample": partial(self._apply_model, X_test[:1]),
        }

    def _apply_model(self, X):
        return self.model.predict(X) if self.is_predictor else self.model.transform(X)

    def _store_outputs(self):
        self._outputs = self._apply_model(self.X_test)

    def add_pipeline_calls(self, key, gamma):
        """Add a pipeline, and a search of two values of the parameter ``key``."""
        X, y = self.X, self.y
        last_steps = [] if self.is_predictor else [Ridge()]
        pipeline = make_pipeline(MaxAbsScaler(), clone(self.model), *last_steps)
        name = f"{pipeline.steps[1][0]}__{key}"
        grid = {name: [gamma / 2, 2 * gamma]} if name in pipeline.get_params() else {}
        search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2)
        if len(y) == min(SIZES):
            search.fit(X, y)  # starts the workers, which import the estimator
        self.calls["pipeline"] = lambda: pipeline.fit(X, y).predict(self.X_test)
        self.calls["grid"] = partial(search.fit, X, y)

    def compute_error(self, name, y_test, gamma):
        """Return the test error; for features, that of the approximated kernel."""
        outputs = self._outputs
        if is_classifier(self.model):
            return float(np.mean(outputs != y_test))
        if self.is_predictor:
            errors = outputs - y_test
        elif name == "taylor":  # whose peer approximates no kernel
            errors = LinearRegression().fit(outputs, y_test).predict(outputs) - y_test
        else:
            Z, K = outputs[:300], rbf_kernel(self.X_test[:300], gamma=gamma)
            errors = K - Z @ Z.T
            if name == "mercer":
                errors = KernelCenterer().fit_transform(errors)
        return float(np.sqrt(np.mean(errors**2)))


def _measure_times(calls):
    """Return our seconds and the peer's. If they are close, both are timed again."""

    def measure_both(timeout):
        return np.array([measure_best_time(call, 50, timeout, 1.5) for call in calls])

    times = ours, peer = measure_both(timeout=0.02)
    if ours > MIN_COUNTED_SECONDS and 1 / CLOSE_RATIO < peer / ours < CLOSE_RATIO:
        return np.minimum(times, measure_both(timeout=0.15))
    return times


def _print_losses(timings):
    """Print the counts, and each timing over `MIN_COUNTED_SECONDS` that loses."""
    losses = [timing for timing in timings if timing.ours > timing.peer]
    counted = [timing for timing in timings if timing.ours > MIN_COUNTED_SECONDS]
    counted_losses = [timing for timing in counted if timing in losses]
    print_header("timings", "count", "peer is faster")
    print_row("all", len(timings), len(losses))
    label = f"ours over {1e3 * MIN_COUNTED_SECONDS:.0f} ms"
    print_row(label, len(counted), len(counted_losses))

    columns = "model", "input", "samples", "interface", "ours (ms)", "peer (ms)"
    print_header(*columns, "ratio")
    for case, interface, ours, peer in sorted(counted_losses, key=Timing.get_ratio):
        print_row(*case, interface, 1e3 * ours, 1e3 * peer, peer / ours)


def benchmark_interfaces(cases):
    """The peer's time over ours through each interface, and where the peer wins."""
    print_header("model", "input", "samples", *INTERFACES, "our error", "peer's")
    timings = []
    for case in _iter_cases():
        name, input_format, n_samples = case
        X, y, X_test, y_test, gamma = input_format.generate_samples(n_samples)
        pairs = make_pairs(gamma)
        *models, keys = (pairs | make_search_pairs(gamma))[name]
        if is_classifier(models[0]):
            y, y_test = y > 0, y_test > 0
        estimators = [TimedEstimator(model, X, y, X_test) for model in models]
        if name in pairs and input_format == Input():
            for estimator, key in zip(estimators, keys, strict=True):
                estimator.add_pipeline_calls(key, gamma)

        ratios = dict.fromkeys(INTERFACES, "")
        for interface in estimators[0].calls:
            calls = [estimator.calls[interface] for estimator in estimators]
            timings.append(Timing(case, interface, *_measure_times(calls)))
            ratios[interface] = timings[-1].get_ratio()
        errors = [each.compute_error(name, y_test, gamma) for each in estimators]
        print_row(*case, *ratios.values(), *errors)
    _print_losses(timings)
