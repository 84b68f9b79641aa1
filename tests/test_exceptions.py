"""Every exception class survives the pickling that joblib and Dask workers apply."""

import importlib
import inspect
import pickle
import pkgutil

import pytest

import skrkhs


def find_exception_classes():
    classes = set()
    for module_info in pkgutil.walk_packages(skrkhs.__path__, "skrkhs."):
        importlib.import_module(module_info.name)
    stack = [BaseException]
    while stack:
        cls = stack.pop()
        stack += type.__subclasses__(cls)
        if cls.__module__.partition(".")[0] == "skrkhs":
            classes.add(cls)
    return classes


def make_exception(cls):
    if not inspect.isfunction(cls.__init__):
        return cls("message")
    # Constructor arguments, such as a kernel with a lambda, need not be picklable.
    n_arguments = len(inspect.signature(cls).parameters)
    return cls(*[lambda: None] * n_arguments)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_exceptions_survive_pickling(protocol):
    classes = find_exception_classes()
    assert len(classes) >= 4
    for cls in classes:
        error = make_exception(cls)
        error.add_note("raised in a worker")
        restored = pickle.loads(pickle.dumps(error, protocol))
        assert type(restored) is cls
        assert str(restored) == str(error)
        assert restored.args == error.args
        assert restored.__notes__ == error.__notes__
