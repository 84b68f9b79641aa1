"""The classifiers against ``SVC`` and ``GaussianProcessClassifier``."""

from functools import partial
from pathlib import Path

import numpy as np
from measure import measure_best_time, print_header, print_row
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs, make_classification
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from skrkhs import RepresenterClassifier, RepresenterClassifierCV, RepresenterRegressor

# The last rows of these sets are their usual test rows.
N_TEST_SAMPLES = {"magic": 4000, "letter": 4000, "usps": 2007, "splice": 790}

# The settings of benchmark_many_classes. Its gamma is RELATIVE_GAMMA / n_features.
RELATIVE_GAMMA, PEER_C = 2, 10
# Each case is a set, or a number of generated classes, and a number of training rows.
HINGE_CASES = [
    ("magic", 1000),
    ("magic", 5000),
    ("letter", 2000),
    ("letter", 10_000),
    (300, 3000),
]
# These also list our alphas: one near our best, and one near the peer's log loss.
LOG_LOSS_CASES = [
    ("magic", 5000, [0.03]),
    ("letter", 2000, [1e-3, 0.03]),
    ("letter", 10_000, [1e-3, 0.03]),
]
N_TEXTS = 1000


def _load_split(data_directory, name):
    """Return (X, y, X_test, y_test), with the training samples shuffled."""
    rng, m = np.random.default_rng(0), N_TEST_SAMPLES.get(name, 2000)
    if name == "generated":
        X, y = make_classification(12_000, n_informative=8, n_classes=3, random_state=0)
    else:
        with np.load(Path(data_directory) / f"{name}.npz") as data:
            X, y = data["X"], data["y"]
    if name == "splice":
        X = OneHotEncoder(sparse_output=False).fit_transform(list(map(list, X[:, 0])))
    if name in ("magic", "splice"):
        order = rng.permutation(len(y))
        X, y = X[order], y[order]
    train = rng.permutation(len(y) - m)
    return X[train], y[train], X[-m:], y[-m:]


def _iter_datasets(cases):
    data_directory = cases[0].data_directory
    for name in N_TEST_SAMPLES if data_directory else ["generated"]:
        yield name, *_load_split(data_directory, name)


def _run_validation_search(model, grid, X, y, scoring):
    """Return a search that fits 1,500 rows, and scores 900 others."""
    split = [(np.arange(1500), np.arange(1500, 2400))]
    search = GridSearchCV(model, grid, cv=split, scoring=scoring, refit=False)
    return search.fit(X[:2400], y[:2400])


def _iter_tuned_datasets(cases):
    """Yield each set, standardized if its units differ, with SVC's best gamma and C."""
    for name, X, y, X_test, y_test in _iter_datasets(cases):
        if name not in ("usps", "splice"):
            X, X_test = map(StandardScaler().fit(X).transform, (X, X_test))
        gammas = 2.0 ** np.arange(-2, 3) / X.var(axis=0).sum()
        grid = {"gamma": gammas, "C": [1, 3, 10, 30, 100]}
        best = _run_validation_search(SVC(), grid, X, y, "accuracy").best_params_
        yield name, X, y, X_test, y_test, best


def _get_training_sizes(X):
    return sorted({min(n, len(X)) for n in (2000, 5000, 10_000)})


def _measure_time(call):
    seconds = measure_best_time(call, 1)
    return min(seconds, measure_best_time(call, 2)) if seconds < 5 else seconds


def _measure_time_and_loss(model, X, y, X_test, y_test):
    results = []
    seconds = _measure_time(
        lambda: results.append(model.fit(X, y).predict_proba(X_test))
    )
    return seconds, log_loss(y_test, results[0])


def benchmark_probabilities(cases):
    """Time log-loss ``fit`` and ``predict_proba``, under SVC's best Gaussian kernel.

    SVC has the C whose log loss validates best. We run at our "best" alpha, and at
    the largest that validates "as well" as SVC does.
    """
    print_header(
        "set", "samples", "alpha", "peer", "ours (s)", "ratio", "log loss", "peer's"
    )
    alphas = np.logspace(-5, 0, 11)
    for name, X, y, X_test, y_test, best in _iter_tuned_datasets(cases):
        tune = partial(_run_validation_search, X=X, y=y, scoring="neg_log_loss")
        svc = CalibratedClassifierCV(SVC(gamma=best["gamma"]), ensemble=False)
        peer_search = tune(svc, {"estimator__C": [1, 3, 10, 30, 100]})
        svc.set_params(**peer_search.best_params_)
        ours = RepresenterClassifier(kernel="rbf", gamma=best["gamma"])
        scores = tune(ours, {"alpha": alphas}).cv_results_["mean_test_score"]
        is_as_good = scores >= min(peer_search.best_score_, scores.max())
        selected_alphas = {
            "best": alphas[scores.argmax()],
            "as well": alphas[is_as_good].max(),
        }
        kernel = RBF((2 * best["gamma"]) ** -0.5) * (0.5 / selected_alphas["best"])
        process = GaussianProcessClassifier(kernel, optimizer=None)
        for n in _get_training_sizes(X):
            run = partial(
                _measure_time_and_loss, X=X[:n], y=y[:n], X_test=X_test, y_test=y_test
            )
            peers = {"SVC": run(svc)} | ({"process": run(process)} if n == 2000 else {})
            for label, alpha in selected_alphas.items():
                seconds, loss = run(ours.set_params(alpha=alpha))
                for peer, (peer_seconds, peer_loss) in peers.items():
                    timing = seconds, peer_seconds / seconds
                    print_row(name, n, label, peer, *timing, loss, peer_loss)


def benchmark_hinge(cases):
    """Time the hinge loss against ``SVC``, at SVC's best settings."""
    print_header(
        "set", "samples", "our fit (s)", "fit", "predict", "both", "error", "peer's"
    )
    for name, X, y, X_test, y_test, best in _iter_tuned_datasets(cases):
        ours = RepresenterClassifier(
            0.5 / best["C"], loss="hinge", kernel="rbf", gamma=best["gamma"]
        )
        models = ours, SVC(cache_size=2000, **best)
        for n in _get_training_sizes(X):
            fits = np.array(
                [_measure_time(partial(m.fit, X[:n], y[:n])) for m in models]
            )
            calls = np.array(
                [_measure_time(partial(m.predict, X_test)) for m in models]
            )
            ratios = [peer / our_time for our_time, peer in (fits, calls, fits + calls)]
            errors = [f"{1 - m.score(X_test, y_test):.2%}" for m in models]
            print_row(name, n, fits[0], *ratios, *errors)


def benchmark_classifier_cv(cases):
    """Time ``RepresenterClassifierCV()`` on 3,000 raw rows, against 25 SVCs."""
    print_header("set", "ours (s)", "peer (s)", "ratio", "error", "peer's")
    for name, X, y, X_test, y_test in _iter_datasets(cases):
        gammas = np.logspace(-2, 1, 5) / X.shape[1]
        search = GridSearchCV(SVC(), {"C": np.logspace(-1, 3, 5), "gamma": gammas})
        models = RepresenterClassifierCV(), make_pipeline(StandardScaler(), search)
        times = [_measure_time(partial(m.fit, X[:3000], y[:3000])) for m in models]
        errors = [f"{1 - m.score(X_test, y_test):.2%}" for m in models]
        print_row(name, *times, times[1] / times[0], *errors)


def _measure_slow_call(call):
    """Return the time of one call, or the best of three if it is under a second."""
    seconds = measure_best_time(call, 1)
    return min(seconds, measure_best_time(call, 2)) if seconds < 1 else seconds


def _load_standardized(data_directory, name, n_samples):
    """Return (X, y, X_test, y_test). An integer name is a number of classes."""
    if isinstance(name, int):
        X, y = make_blobs(
            n_samples + 1000, 20, centers=name, cluster_std=5, random_state=0
        )
        X, y, X_test, y_test = (
            X[:n_samples],
            y[:n_samples],
            X[n_samples:],
            y[n_samples:],
        )
    else:
        X, y, X_test, y_test = _load_split(data_directory, name)
    scaler = StandardScaler().fit(X[:n_samples])
    return (
        scaler.transform(X[:n_samples]),
        y[:n_samples],
        scaler.transform(X_test),
        y_test,
    )


def _generate_tfidf(n_texts, n_words=20_000, n_topics=4):
    """Return tf-idf features and topics of texts whose words follow Zipf's law."""
    rng = np.random.default_rng(0)
    frequencies = rng.lognormal(0, 0.7, (n_topics, n_words)) / np.arange(1, n_words + 1)
    frequencies /= frequencies.sum(axis=1, keepdims=True)
    topics = rng.integers(n_topics, size=n_texts)
    texts = [
        rng.choice(n_words, rng.integers(20, 80), p=frequencies[topic]).tolist()
        for topic in topics
    ]
    return TfidfVectorizer(analyzer=list).fit_transform(texts), topics


def _compare_hinge(name, X, y, X_test, y_test):
    gamma = RELATIVE_GAMMA / X.shape[1]
    models = (
        RepresenterClassifier(0.5 / PEER_C, loss="hinge", kernel="rbf", gamma=gamma),
        SVC(C=PEER_C, gamma=gamma, cache_size=2000),
    )
    # Load the compiled loops, so that no timing includes them.
    models[0].fit(X, y).predict(X_test)
    fit_times, predict_times, errors = [], [], []
    for model in models:
        fit_times.append(_measure_slow_call(partial(model.fit, X, y)))
        predict_times.append(_measure_slow_call(partial(model.predict, X_test)))
        errors.append(f"{1 - model.score(X_test, y_test):.2%}")
    ratios = [peer / ours for ours, peer in (fit_times, predict_times)]
    print_row(name, len(set(y)), len(y), fit_times[0], *ratios, *errors)


def _compare_log_loss(name, alphas, X, y, X_test, y_test):
    def measure_time_and_loss(model):
        results = []
        seconds = _measure_slow_call(
            lambda: results.append(model.fit(X, y).predict_proba(X_test))
        )
        return seconds, log_loss(y_test, results[0])

    gamma = RELATIVE_GAMMA / X.shape[1]
    svc = SVC(C=PEER_C, gamma=gamma, cache_size=2000)
    peer = CalibratedClassifierCV(svc, ensemble=False)
    peer_seconds, peer_loss = measure_time_and_loss(peer)
    for alpha in alphas:
        model = RepresenterClassifier(alpha, kernel="rbf", gamma=gamma)
        seconds, loss = measure_time_and_loss(model)
        print_row(name, len(y), alpha, seconds, peer_seconds / seconds, loss, peer_loss)


def benchmark_many_classes(cases):
    """Time both losses with 2, 26 and 300 classes, and tuning on tf-idf of texts.

    The peers are ``SVC``, a calibrated ``SVC``, and a 25-point grid on all cores.
    """
    load = partial(_load_standardized, cases[0].data_directory)
    print_header(
        "hinge",
        "classes",
        "samples",
        "our fit (s)",
        "fit",
        "predict",
        "error",
        "peer's",
    )
    for name, n_samples in HINGE_CASES:
        label = "blobs" if isinstance(name, int) else name
        _compare_hinge(label, *load(name, n_samples))

    print_header("log loss", "samples", "alpha", "ours (s)", "ratio", "loss", "peer's")
    for name, n_samples, alphas in LOG_LOSS_CASES:
        _compare_log_loss(name, alphas, *load(name, n_samples))

    print_header("tf-idf of texts", "ours (s)", "peer (s)", "ratio", "error", "peer's")
    X, y = _generate_tfidf(2 * N_TEXTS)
    grid = {"C": np.logspace(-1, 3, 5), "gamma": np.logspace(-2, 1, 5)}
    models = RepresenterClassifierCV(), GridSearchCV(SVC(), grid, n_jobs=-1)
    models[0].fit(X[:N_TEXTS], y[:N_TEXTS])  # loads the compiled loops
    times = [
        measure_best_time(partial(model.fit, X[:N_TEXTS], y[:N_TEXTS]), 1)
        for model in models
    ]
    errors = [f"{1 - model.score(X[N_TEXTS:], y[N_TEXTS:]):.2%}" for model in models]
    print_row(N_TEXTS, *times, times[1] / times[0], *errors)


def benchmark_test_errors(cases):
    """Test error with all defaults, on all training rows; and a quantile's coverage."""
    print_header("set", "estimator", "fit (s)", "error", "log loss")
    models = RepresenterClassifier(), RepresenterClassifierCV()
    for name, X, y, X_test, y_test in _iter_datasets(cases):
        for model in models:
            seconds = measure_best_time(partial(model.fit, X, y), 1)
            error = f"{1 - model.score(X_test, y_test):.2%}"
            loss = log_loss(y_test, model.predict_proba(X_test))
            print_row(name, type(model).__name__, seconds, error, loss)
    data_directory = Path(cases[0].data_directory)
    with np.load(data_directory / "esl_mixture.npz") as data:
        true_probabilities, weights = data["grid_prob"], data["grid_marginal"]
        for model in models:
            seconds = measure_best_time(partial(model.fit, data["X"], data["y"]), 1)
            p = model.predict_proba(data["grid_X"])[:, 1]
            error = np.average(
                np.where(p > 0.5, 1 - true_probabilities, true_probabilities),
                weights=weights,
            )
            losses = -true_probabilities * np.log(p) - (
                1 - true_probabilities
            ) * np.log1p(-p)
            loss = np.average(losses, weights=weights)
            print_row(
                "esl_mixture", type(model).__name__, seconds, f"{error:.2%}", loss
            )
    with np.load(data_directory / "power.npz") as data:
        X, y, masks = data["X"], data["y"], data["test_mask"].T
    model = RepresenterRegressor(loss="quantile", quantile=0.9)
    below = [np.mean(y[t] < model.fit(X[~t], y[~t]).predict(X[t])) for t in masks]
    print_header("test rows of power below the 0.9 quantile", "least", "greatest")
    print_row(*(f"{summary(below):.1%}" for summary in (np.mean, min, max)))
