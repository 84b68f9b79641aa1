"""Samples that are arbitrary objects are compared by content, without pickling."""

import threading
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skrkhs import RepresenterRidge
from skrkhs._data.deduplication import find_unique_rows


def make_object_array(samples):
    return np.fromiter(samples, object)


def make_unpicklable_samples(kind, values):
    @dataclass
    class LocalSample:
        value: float
        attachment: object = None

    samples = [LocalSample(value) for value in values]
    for sample in samples:
        sample.attachment = {
            "local_class": None,
            "lock": threading.Lock(),
            "lambda": lambda: None,
            "cycle": sample,
        }[kind]
    return make_object_array(samples)


@pytest.mark.parametrize("kind", ["local_class", "lock", "lambda", "cycle"])
def test_unpicklable_samples_match_numeric_fit(kind, rng):
    values, y = rng.normal(size=(2, 12))
    X = make_unpicklable_samples(kind, values.tolist())
    model = RepresenterRidge(kernel=lambda a, b: np.exp(-((a.value - b.value) ** 2)))
    numeric = RepresenterRidge(kernel="rbf", gamma=1).fit(values[:, None], y)
    assert_allclose(model.fit(X, y).predict(X), numeric.predict(values[:, None]))


@pytest.mark.parametrize("kind", ["local_class", "lock", "lambda", "cycle"])
def test_unique_samples_do_not_depend_on_sample_order(kind, rng):
    X = make_unpicklable_samples(kind, range(12))
    shuffled = rng.permutation(np.tile(X, 2))
    unique, expected = (
        [sample.value for sample in samples[find_unique_rows(samples)[0]]]
        for samples in (shuffled, X)
    )
    assert unique == expected


def test_functions_are_equal_only_to_themselves():
    first, second = (lambda x, power=power: x**power for power in (1, 2))
    _, inverse_indices = find_unique_rows(make_object_array([first, second, first]))
    assert_array_equal(inverse_indices, [0, 1, 0])


def test_containers_are_merged_if_and_only_if_equal():
    word, copied_word = "kernel", b"kernel".decode()
    samples = [
        {"a": 1, "b": {"c": 0.0, "d": 2}},
        {"b": {"d": 2, "c": -0.0}, "a": 1},
        {"a": 2, "b": {"c": 0.0, "d": 1}},
        {0, 8},
        {8, 0},
        [0, 8],
        [8, 0],
        (0, 8),
        [[0], 8],
        [word, word],
        [word, copied_word],
    ]
    _, inverse_indices = find_unique_rows(make_object_array(samples))
    expected = [[first == second for second in samples] for first in samples]
    assert_array_equal(np.equal.outer(inverse_indices, inverse_indices), expected)
