"""``RepresenterRidge`` against GPyTorch's exact Gaussian process, on the CPU."""

import time
from dataclasses import replace

import numpy as np
from cases import make_cases
from measure import print_header, print_row, run_in_new_process
from sklearn.metrics import root_mean_squared_error
lazy import gpytorch
lazy import torch

from skrkhs import RepresenterRidge
from skrkhs.kernels import Matern

N_SAMPLES, N_TEST_SAMPLES = 20_000, 2000
# kin40k validates best at an alpha of 1e-10, which is beyond float32.
KIN40K = {"length_scale": 4.0, "alpha": 1e-3}


def _predict_skrkhs(case, X, y, X_test, tol):
    kernel = Matern(case.length_scale, nu=1.5)
    model = RepresenterRidge(case.alpha, kernel=kernel, fit_intercept=False, tol=tol)
    return model.fit(X, y).predict(X_test)


def _predict_gpytorch(case, X, y, X_test, setting):
    dtype, rank, tolerance = setting
    dtype = getattr(torch, dtype)
    X, y, X_test = (torch.as_tensor(part, dtype=dtype) for part in (X, y, X_test))
    kernel = gpytorch.kernels.MaternKernel(nu=1.5)

    class Process(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], kernel(x))

    noise = torch.full_like(y, case.alpha)
    settings = gpytorch.settings
    with (
        torch.no_grad(),
        settings.min_fixed_noise(0, 0),
        settings.skip_posterior_variances(),
        settings.max_preconditioner_size(rank),
        settings.eval_cg_tolerance(tolerance),
        settings.max_cg_iterations(300),
    ):
        kernel.to(dtype).lengthscale = case.length_scale
        likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise)
        return Process(X, y, likelihood).to(dtype).eval()(X_test).mean.numpy()


def _time_prediction(predict, case, setting):
    X, y = case.load_samples(N_SAMPLES + N_TEST_SAMPLES)
    if predict is _predict_gpytorch:
        gpytorch.kernels.MaternKernel()  # so that the import is not timed
    start = time.perf_counter()
    predictions = predict(case, X[:N_SAMPLES], y[:N_SAMPLES], X[N_SAMPLES:], setting)
    seconds = time.perf_counter() - start
    return seconds, root_mean_squared_error(y[N_SAMPLES:], predictions)


def benchmark_gpytorch_exact(cases):
    """Time ``fit`` and ``predict`` to within 1% of the exact test error."""
    print_header("set", "model", "setting", "seconds", "RMSE", "within 1%")
    data_directory = cases[0].data_directory
    for case in make_cases(data_directory, ["protein", "kin40k"], ["matern"]):
        case = replace(case, **KIN40K) if case.data == "kin40k" else case
        exact_error = np.inf
        for name, predict, setting in [
            *(("ours", _predict_skrkhs, tol) for tol in (1e-10, 1e-2)),
            *(
                ("GPyTorch", _predict_gpytorch, ("float32", r, t))
                for r in (100, 400)
                for t in (0.1, 0.01)
            ),
        ]:
            seconds, error = run_in_new_process(
                _time_prediction, predict, case, setting
            )
            exact_error = error if exact_error == np.inf else exact_error
            print_row(
                case.data,
                name,
                setting,
                seconds,
                f"{error:.4f}",
                error < 1.01 * exact_error,
            )
