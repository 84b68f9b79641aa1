"""``RepresenterRidge`` on a GPU, against PyTorch, GPyTorch and himalaya there.

Each method fits, and predicts 10,000 new rows. Those whose test error is within
1% of the float64 answer's count, at the fastest of their settings.
"""

import argparse
import gc
import os
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

os.environ["SCIPY_ARRAY_API"] = "1"

import numpy as np
import sklearn
import torch
from measure import print_header, print_row
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale
lazy import gpytorch
lazy import himalaya.backend
lazy import himalaya.kernel_ridge
lazy import linear_operator

from skrkhs import RepresenterRidge
from skrkhs.kernels import Gaussian, Matern

N_TEST_SAMPLES, CHUNK_ROWS = 10_000, 4096


class Problem(NamedTuple):
    """Samples on the device, with a kernel and a penalty."""

    X: Any
    y: Any
    X_test: Any
    family: str
    length_scale: float
    alpha: float
    n_landmarks: int | None = None

    def cast_to(self, dtype):
        """Return the problem in another precision."""
        return self._replace(
            X=self.X.to(dtype), y=self.y.to(dtype), X_test=self.X_test.to(dtype)
        )

    def compute_kernel(self, A, B):
        """Return kernel values by plain PyTorch, with no copy of the whole."""
        A, B = A / self.length_scale, B / self.length_scale
        A, B = (torch.cat([P, (P * P).sum(1, True), P[:, :1] ** 0], 1) for P in (A, B))
        A = torch.cat([-2 * A[:, :-2], A[:, -1:], A[:, -2:-1]], 1)
        K = A.new_empty(len(A), len(B))
        for rows, output_chunk in zip(
            A.split(CHUNK_ROWS), K.split(CHUNK_ROWS), strict=True
        ):
            if self.family == "gaussian":
                torch.mm(-0.5 * rows, B.T, out=output_chunk).exp_()
            else:
                z = torch.mm(3 * rows, B.T, out=output_chunk).clamp_(min=0).sqrt_()
                decay = z.neg().exp_()
                z.add_(1).mul_(decay)
        return K

    def compute_regularized_gram(self):
        """Return K + αI."""
        K = self.compute_kernel(self.X, self.X)
        K.diagonal().add_(self.alpha)
        return K


def predict_skrkhs(problem, **options):
    """Predict by skrkhs."""
    kernel = (Gaussian if problem.family == "gaussian" else Matern)(
        problem.length_scale
    )
    model = RepresenterRidge(
        problem.alpha,
        kernel=kernel,
        fit_intercept=False,
        n_components=problem.n_landmarks,
    )
    with sklearn.config_context(array_api_dispatch=True):
        return (
            model.set_params(**options)
            .fit(problem.X, problem.y)
            .predict(problem.X_test)
        )


def predict_cholesky(problem, dtype):
    """Predict by ``torch.linalg``, which factors a column-major K in place."""
    problem = problem.cast_to(dtype)
    L = problem.compute_regularized_gram().T
    torch.linalg.cholesky(L, out=L)
    half = torch.linalg.solve_triangular(L, problem.y[:, None], upper=False)
    coef = torch.linalg.solve_triangular(L.T, half, upper=True)[:, 0]
    del L
    return problem.compute_kernel(problem.X_test, problem.X) @ coef


def predict_gpytorch_cg(problem, dtype, rank, tolerance):
    """Predict by GPyTorch's solver on our stored K, since its own kernels copy it."""
    problem, settings = problem.cast_to(dtype), gpytorch.settings
    K = linear_operator.to_linear_operator(problem.compute_kernel(problem.X, problem.X))
    with (
        settings.max_preconditioner_size(rank),
        settings.cg_tolerance(tolerance),
        settings.max_cg_iterations(1000),
    ):
        coef = K.add_jitter(problem.alpha).solve(problem.y[:, None])[:, 0]
    del K
    return problem.compute_kernel(problem.X_test, problem.X) @ coef


def predict_himalaya_cg(problem, dtype, tolerance):
    """Predict by himalaya's conjugate gradients, on the same stored K."""
    problem = problem.cast_to(dtype)
    himalaya.backend.set_backend("torch_cuda" if problem.X.is_cuda else "torch")
    coef = himalaya.kernel_ridge.solve_kernel_ridge_conjugate_gradient(
        problem.compute_kernel(problem.X, problem.X),
        problem.y[:, None],
        problem.alpha,
        max_iter=1000,
        tol=tolerance,
    )
    return problem.compute_kernel(problem.X_test, problem.X) @ coef[:, 0].to(
        problem.X.device
    )


def predict_nystroem(problem, dtype, whiten):
    """Predict by the normal equations of random landmarks, in ``torch.linalg``."""
    centers = problem.X[: problem.n_landmarks]
    inner = problem.compute_kernel(centers, centers)
    inner.diagonal().add_(len(inner) * torch.finfo(dtype).eps / 100)
    L, cast_problem = torch.linalg.cholesky(inner), problem.cast_to(dtype)
    inverse = torch.linalg.inv(L.T).to(dtype) if whiten else None
    cross_product, rhs = torch.zeros_like(inner), inner.new_zeros(len(inner))
    for X, y in zip(
        cast_problem.X.split(8 * CHUNK_ROWS),
        cast_problem.y.split(8 * CHUNK_ROWS),
        strict=True,
    ):
        Z = problem.compute_kernel(X, cast_problem.X[: len(inner)])
        Z = Z @ inverse if whiten else Z
        cross_product += Z.T @ Z
        rhs += Z.T @ y
    penalty = torch.eye(len(L), out=torch.empty_like(L)) if whiten else inner
    coef = torch.linalg.solve(cross_product + problem.alpha * penalty, rhs)
    return problem.compute_kernel(problem.X_test, centers) @ (
        inverse.double() @ coef if whiten else coef
    )


METHOD_LABELS = {
    predict_skrkhs: "ours",
    predict_cholesky: "cholesky",
    predict_gpytorch_cg: "gpytorch_cg",
    predict_himalaya_cg: "himalaya_cg",
    predict_nystroem: "nystroem",
}
F32, F64 = torch.float32, torch.float64
EXACT_METHODS = [
    predict_skrkhs,
    partial(predict_skrkhs, tol=0.01),
    partial(predict_cholesky, dtype=F64),
    partial(predict_cholesky, dtype=F32),
    *[
        partial(predict_gpytorch_cg, dtype=F32, rank=rank, tolerance=tolerance)
        for rank, tolerance in [(100, 0.1), (500, 0.1), (500, 0.01)]
    ],
    *[
        partial(predict_himalaya_cg, dtype=F32, tolerance=tolerance)
        for tolerance in (0.01, 1e-3)
    ],
]
LANDMARK_METHODS = [
    predict_skrkhs,
    *[partial(predict_nystroem, dtype=dtype, whiten=False) for dtype in (F32, F64)],
    partial(predict_nystroem, dtype=F32, whiten=True),
]


def time_prediction(method, problem):
    """Return the seconds, the peak bytes and the predictions, or None on a failure."""
    gc.collect()
    if is_gpu := problem.X.is_cuda:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    try:
        predictions = method(problem).cpu().double().numpy()
    except torch.OutOfMemoryError, torch.linalg.LinAlgError:
        return None
    seconds = time.perf_counter() - start
    return seconds, is_gpu * torch.cuda.max_memory_allocated(), predictions


def compare_methods(name, problem, y_test, methods):
    """Print each method's time and error, and our ratio to the fastest peer."""
    print(f"\n{name}, {len(problem.y):,} rows, {problem.family}: {problem[4:]}")
    print_header("contestant", "seconds", "GB", "test RMSE", "gap to ours")
    warmup_problem = problem._replace(X=problem.X[:12_000], y=problem.y[:12_000])
    peers, our_results = [], []
    for method in methods:
        function = getattr(method, "func", method)
        label = " ".join(
            map(
                str,
                [METHOD_LABELS[function], *getattr(method, "keywords", {}).values()],
            )
        )
        time_prediction(method, warmup_problem)
        if (result := time_prediction(method, problem)) is None:
            print_row(label, "failed", "", "", "")
            continue
        seconds, peak, predictions = result
        error = float(np.sqrt(np.mean((predictions - y_test) ** 2)))
        (our_results if function is predict_skrkhs else peers).append(
            (seconds, error, predictions)
        )
        max_difference = float(abs(predictions - our_results[0][2]).max())
        print_row(label, seconds, peak / 1e9, f"{error:.5f}", max_difference)
    best = min(
        (s for s, error, _ in peers if error <= 1.01 * our_results[0][1]),
        default=np.nan,
    )
    print(
        "\nratio at each of our settings:",
        *(f"{best / s:.2f}" for s, _, _ in our_results),
    )


def load_split(data_directory, name, n, device):
    """Return standardized training rows and new ones, and the new ones' targets."""
    if name == "friedman1":
        X, y = make_friedman1(n + N_TEST_SAMPLES, noise=1.0, random_state=0)
    else:
        with np.load(Path(data_directory) / f"{name}.npz") as data:
            order = np.random.default_rng(0).permutation(len(data["y"]))[
                : n + N_TEST_SAMPLES
            ]
            X, y = data["X"][order], data["y"][order]
    X, y = (
        torch.as_tensor(scale(part.astype(float)), device=device) for part in (X, y)
    )
    return (X[:n], y[:n], X[n:]), y[n:].cpu().numpy()


def select_hyperparameters(data, family):
    """Return the problem whose length scale and alpha do best on 15,000 samples."""
    X, y, _ = data
    n, d = min(15_000, 3 * len(y) // 4), X.shape[1]
    problems = [
        Problem(
            X[:n], y[:n], X[n : n + 5000], family, length_scale_factor * d**0.5, alpha
        )
        for length_scale_factor in (2.0 ** np.arange(-4, 3)).tolist()
        for alpha in (1e-3, 1e-2, 0.1, 1.0)
    ]
    best = min(
        problems,
        key=lambda problem: (predict_cholesky(problem, F64) - y[n : n + 5000]).norm(),
    )
    return Problem(*data, *best[3:])


def main():
    """Run the exact fits, and then the landmark fit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", help="a directory with flights.npz and us_elevation.npz"
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divides every size")
    parser.add_argument("--only", choices=["exact", "landmarks"])
    arguments = parser.parse_args()
    if arguments.device != "cpu":
        print(torch.cuda.get_device_name(arguments.device), "torch", torch.__version__)
    cases = [("friedman1", "gaussian")]
    cases += [("flights", "matern"), ("us_elevation", "matern")] * bool(arguments.data)
    for name, family in cases * (arguments.only != "landmarks"):
        data, y_test = load_split(
            arguments.data, name, 100_000 // arguments.shrink, arguments.device
        )
        compare_methods(
            name, select_hyperparameters(data, family), y_test, EXACT_METHODS
        )
    if arguments.only != "exact":
        data, y_test = load_split(
            None, "friedman1", 5_000_000 // arguments.shrink, arguments.device
        )
        problem = select_hyperparameters(data, "matern")._replace(
            n_landmarks=10_000 // arguments.shrink
        )
        compare_methods("friedman1", problem, y_test, LANDMARK_METHODS)


if __name__ == "__main__":
    main()
