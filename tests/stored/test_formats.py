"""Models of formats 1 and 2 load, and give their stored outputs.

A file holds X and y, and for each model fitted to them a method, its arguments and
its result on ``X[:4] + 0.1``.
"""

import pickle
from pathlib import Path

import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn.base import clone

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle")


def load_models(name):
    path = Path(__file__).with_name(name)
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))


@pytest.mark.parametrize(
    ("name", "count"),
    [("format_1.pickle", 10), ("format_2.pickle", 11), ("format_2.skops", 11)],
)
def test_stored_models_give_stored_outputs(name, count):
    stored = load_models(name)
    assert len(stored["cases"]) == count
    for model, method, options, expected in stored["cases"]:
        actual = getattr(model, method)(stored["X"][:4] + 0.1, **options)
        # A standard deviation near 0 has an error of sqrt(machine epsilon).
        assert_allclose(actual, expected, atol=1e-6 if options else 1e-8)


@pytest.mark.parametrize("name", ["format_1.pickle", "format_2.pickle"])
def test_stored_ridge_models_support_partial_fit(name):
    stored = load_models(name)
    X, y = stored["X"], stored["y"]
    for model, *_ in stored["cases"][:3]:
        landmarks = model.n_components and model.X_fit_
        refitted = clone(model).set_params(n_components=landmarks).fit(X, y, 2.0)
        assert_allclose(
            model.partial_fit(X, y).predict(X), refitted.predict(X), atol=1e-8
        )
