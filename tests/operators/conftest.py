"""Fixtures for the tests of fast products."""

import pytest

from skrkhs.operators import KernelOperator


@pytest.fixture
def direct_products(monkeypatch):
    """Record each product that evaluates or stores all of K."""
    calls = []
    for name in "_multiply_uncached", "to_packed":
        method = getattr(KernelOperator, name)

        def record_call(self, *args, original=method, **kwargs):
            calls.append(len(self))
            return original(self, *args, **kwargs)

        monkeypatch.setattr(KernelOperator, name, record_call)
    return calls
