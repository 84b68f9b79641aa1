"""scikit-learn's callbacks, as registered by ``set_callbacks``."""

import inspect

import pytest
from sklearn.base import BaseEstimator, is_classifier
from sklearn.callback import FitCallback

import skrkhs
from skrkhs import RepresenterRidge

EXPORTED = [getattr(skrkhs, name) for name in skrkhs.__all__]
ESTIMATOR_TYPES = [
    cls for cls in EXPORTED if inspect.isclass(cls) and issubclass(cls, BaseEstimator)
]


class RecordingCallback(FitCallback):
    """Records each hook, with its task and whether the estimator is fitted."""

    def __init__(self):
        self.calls = []

    def on_fit_task_begin(self, estimator, context, *, X=None, **kwargs):
        self.record_call("begin", estimator, context, X)

    def on_fit_task_end(self, estimator, context, *, X=None, **kwargs):
        self.record_call("end", estimator, context, X)

    def record_call(self, hook, estimator, context, X):
        is_fitted = hasattr(estimator, "kernel_")
        self.calls.append((hook, context.task_name, len(X), is_fitted))


@pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)
def test_fit_calls_begin_and_end_hooks_once(estimator_type, make_estimator, data):
    estimator, callback = make_estimator(estimator_type), RecordingCallback()
    X, y = data.X[:20, :2], data.y[:20]
    estimator.set_callbacks(callback).fit(X, y > 0 if is_classifier(estimator) else y)
    assert callback.calls == [("begin", "fit", 20, False), ("end", "fit", 20, True)]


def test_partial_fit_calls_hooks_for_each_batch(data):
    callback = RecordingCallback()
    model = RepresenterRidge().set_callbacks(callback)
    model.partial_fit(data.X[:20], data.y[:20])
    model.partial_fit(data.X[20:30], data.y[20:30])
    assert callback.calls == [
        ("begin", "partial_fit", 20, False),
        ("end", "partial_fit", 20, True),
        ("begin", "partial_fit", 10, True),
        ("end", "partial_fit", 10, True),
    ]
