"""Timing, memory and tables, the same for us and for each peer."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from scipy.stats import gmean

#: Every table printed so far: a list of rows of strings, with the header first.
TABLES = []
_IDLE_POLL_SECONDS, _MAX_IDLE_POLLS = 0.01, 20

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["cases", "sklearn.kernel_ridge", "skrkhs"])


def wait_until_idle():
    """Wait until BLAS threads stop busy-waiting, which they do after each call."""
    for _ in range(_MAX_IDLE_POLLS):
        start = time.process_time()
        time.sleep(_IDLE_POLL_SECONDS)
        if time.process_time() - start < _IDLE_POLL_SECONDS / 10:
            return


def measure_best_time(call, repeats=3, timeout=3.0, single_call_seconds=4.0):
    """Return the minimum of several timings, which stop after ``timeout`` seconds.

    The first call may compile or load code, so it is the only one only if it takes
    longer than ``single_call_seconds``.
    """
    wait_until_idle()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if sum(times) > timeout and (len(times) > 1 or times[0] > single_call_seconds):
            break
    return min(times)


def measure_peak_memory(call):
    """Return the growth of this process's peak resident size, in bytes."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    call()
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return growth * (1 if sys.platform == "darwin" else 1024)


def run_in_new_process(function, *arguments):
    """Return ``function(*arguments)`` from a new process, or None if that crashes."""
    with ProcessPoolExecutor(1, _processes) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            return None


def print_header(*columns):
    """Start a Markdown table."""
    print()
    TABLES.append([])
    print_row(*columns)
    print("| --- " * len(columns) + "|")


def print_row(*cells):
    """Print one row of a Markdown table."""
    texts = [_format_cell(cell) for cell in cells]
    TABLES[-1].append(texts)
    print(f"| {' | '.join(texts)} |", flush=True)


def _format_cell(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.0f}" if 999.5 <= cell < 1e7 else f"{cell:.3g}"


def print_summary(ratios):
    """Summarize (case, ratio) pairs: by set, by kernel, and all together."""
    print_header("cases", "geometric mean", "least", "greatest")
    names = [case.data for case, _ in ratios] + [case.family for case, _ in ratios]
    for name in [*dict.fromkeys(names), "all"]:
        group_ratios = [
            r for case, r in ratios if name in (case.data, case.family, "all")
        ]
        print_row(name, gmean(group_ratios), min(group_ratios), max(group_ratios))
