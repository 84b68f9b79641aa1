"""Run the docstring examples that ``--doctest-modules`` does not collect.

`set_module` assigns a class to a public package. doctest then finds the class's
docstring in that package, but skips its methods, which belong to another module.
"""

import doctest
import inspect
import sys

import pytest

import skrkhs
from skrkhs import kernels, measures


def find_public_classes():
    """Return the exported classes and their base classes within skrkhs."""
    exported = [
        getattr(package, name)
        for package in (skrkhs, kernels, measures)
        for name in package.__all__
    ]
    return {
        base
        for cls in filter(inspect.isclass, exported)
        for base in cls.__mro__
        if base.__module__.partition(".")[0] == "skrkhs"
    }


def find_uncollected_doctests():
    """Return the classes' doctests by name, except those that their modules yield."""
    classes, finder = find_public_classes(), doctest.DocTestFinder()
    modules = {sys.modules[cls.__module__] for cls in classes}
    collected = {test.docstring for module in modules for test in finder.find(module)}
    # With module=False, the finder does not filter members by their module.
    tests = [test for cls in classes for test in finder.find(cls, module=False)]
    return {
        test.name: test
        for test in tests
        if test.examples and test.docstring not in collected
    }


DOCTESTS = find_uncollected_doctests()


def test_methods_of_reassigned_classes_are_found():
    expected = {"RepresenterRidge.partial_fit", "RepresenterClassifier.margin_bound"}
    assert expected <= DOCTESTS.keys()


@pytest.mark.parametrize("name", sorted(DOCTESTS))
def test_docstring_example_prints_expected_output(name):
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    results = runner.run(DOCTESTS[name], out=report.append)
    assert results.failed == 0, "".join(report)
