import threading

import numpy as np
import pytest

from skrkhs._runtime import threads
from skrkhs.diagnostics import check_psd, effective_dimension


@pytest.mark.parametrize(
    ("diagnostic", "K", "routine"),
    [
        (effective_dimension, [[2, 1], [1, 2]], "eigvalsh"),
        (check_psd, [[2, 1], [1, 2]], "eigvalsh"),
        (check_psd, [[1, 2], [2, 1]], "eigh"),
    ],
)
def test_long_lapack_call_runs_on_background_thread(
    diagnostic, K, routine, monkeypatch
):
    """The calling thread must stay out of LAPACK to handle KeyboardInterrupt."""
    original, lapack_threads = getattr(np.linalg, routine), []

    def record_thread(A):
        lapack_threads.append(threading.current_thread())
        return original(A)

    monkeypatch.setattr(np.linalg, routine, record_thread)
    monkeypatch.setattr(threads, "_MIN_INTERRUPTIBLE_COST", 0)
    diagnostic("precomputed", K)
    assert lapack_threads
    assert threading.current_thread() not in lapack_threads
