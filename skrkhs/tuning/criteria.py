"""The losses that a search minimizes, as functions of each block's C = K + α W⁻¹.

A criterion overwrites the lower triangle of each C with ∂loss/∂C. It returns the loss,
on the scale of a negative log likelihood, and the part of ∂loss/∂log α that does not
pass through C.

With U the trend basis, P = C⁻¹ − C⁻¹U (UᵀC⁻¹U)⁻¹ UᵀC⁻¹ is the projected precision
matrix, and a = P y holds the dual coefficients. ``atol_per_sample`` is the round-off
error that the loss may have for each sample.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .._linalg import blas
from .._runtime.threads import run_tasks, use_blas_threads
from .._typing import Array
from .blocks import SampleBlock
from .precision import CholeskyFactor

type Criterion = Callable[[list[SampleBlock], list[Array], float], tuple[float, float]]

#: Added to a sum of squares, so that a perfect fit has a finite logarithm.
LOG_OFFSET = 1e-300


class _BlockSolution(NamedTuple):
    dual_coef: Array  # a, of shape (n_samples, n_targets)
    trend_factor: Array  # F, of shape (n_samples, rank), with P = C⁻¹ − F Fᵀ
    quadratic_form: Array  # yᵀ P y, of shape (n_targets,)
    log_det: float  # log det C + log det UᵀC⁻¹U


def compute_reml_loss(
    blocks: list[SampleBlock],
    matrices: list[Array],
    alpha: float,
    pool_targets: bool = False,
    atol_per_sample: float = 0.0,
) -> tuple[float, float]:
    """Return the negative restricted log likelihood (REML), averaged over targets.

    Each target's signal variance σ² = yᵀPy / dof is profiled out. Up to a constant, the
    loss is (log det C + log det UᵀC⁻¹U + dof log σ²) / 2, and its derivative is
    (P − a aᵀ / σ²) / 2. Replicates add independent terms of variance σ² α. With
    ``pool_targets`` all share one σ², so that a noise-free target cannot dominate.
    """
    invert = partial(_invert_in_place, alpha=alpha, atol_per_sample=atol_per_sample)
    solutions = _map_blocks(invert, blocks, matrices)
    errors = [block.replicate_error for block in blocks]
    replicate_dof = sum(error.dof.sum() for error in errors)
    replicate_squares = sum(error.squares.sum(axis=0) for error in errors) / alpha
    dof = sum(block.dof for block in blocks) + replicate_dof
    quadratic_form = sum(solution.quadratic_form for solution in solutions)
    signal_variance = (quadratic_form + replicate_squares) / dof + LOG_OFFSET
    if pool_targets:
        signal_variance = np.mean(signal_variance, keepdims=True)
    misfit = 0.0
    if (noise_variance := blocks[0].noise_variance) is not None:
        # σ² is then σ² α / α, and yᵀPy / σ² differs from dof by twice this.
        misfit = dof * (np.mean(signal_variance * alpha / noise_variance) - 1) / 2
        signal_variance = np.full(1, noise_variance / alpha)

    n_targets = blocks[0].y.shape[1]
    coef_scales = np.sqrt(n_targets * signal_variance)
    for inverse, solution in zip(matrices, solutions, strict=True):
        factors = [solution.trend_factor.T, (solution.dual_coef / coef_scales).T]
        _update_symmetric(inverse, 0.5, np.concatenate(factors).T, -0.5)
    log_det = sum(solution.log_det for solution in solutions)
    log_det += replicate_dof * np.log(alpha)
    loss = (log_det + dof * np.log(signal_variance).mean()) / 2
    alpha_gradient = (replicate_dof - np.mean(replicate_squares / signal_variance)) / 2
    return loss + misfit, alpha_gradient + misfit


def compute_cv_loss(
    blocks: list[SampleBlock],
    matrices: list[Array],
    alpha: float,
    atol_per_sample: float = 0.0,
) -> tuple[float, float]:
    """Return n log(Σ w e²) / 2, for the errors e on the splits or of leave-one-out."""

    def compute_error(block: SampleBlock, C: Array) -> float:
        solution = _invert_in_place(block, C, alpha, atol_per_sample)
        return _compute_cv_error(block, C, solution)

    errors = _map_blocks(compute_error, blocks, matrices)
    total_error = sum(errors) + LOG_OFFSET
    n_samples = sum(map(len, blocks))
    for derivative in matrices:
        derivative *= n_samples / (2 * total_error)
    return n_samples * np.log(total_error) / 2, 0.0


def _map_blocks[Result](
    function: Callable[[SampleBlock, Array], Result],
    blocks: list[SampleBlock],
    matrices: list[Array],
) -> list[Result]:
    """Apply a function to several blocks in parallel, or to one with threaded BLAS."""
    if len(blocks) == 1:
        with use_blas_threads(len(blocks[0])):
            return [function(blocks[0], matrices[0])]
    return run_tasks(lambda i: function(blocks[i], matrices[i]), range(len(blocks)))


def _invert_in_place(
    block: SampleBlock, C: Array, alpha: float, atol_per_sample: float
) -> _BlockSolution:
    """Overwrite the lower triangle of C with C⁻¹.

    With the Cholesky factorization C = L Lᵀ and the QR factorization L⁻¹U = Q R,
    P = L⁻ᵀ (I − Q Qᵀ) L⁻¹, so the trend factor is L⁻ᵀ Q.
    """
    factor = CholeskyFactor(C, alpha / block.weights, atol_per_sample * len(block))
    rank = block.Q.shape[1]
    trend_basis = block.Q / block.sqrt_weights
    # The right-hand sides [U, y] are stored as rows.
    rhs = np.asfortranarray(np.concatenate([trend_basis.T, block.y.T]))
    factor.solve_rows(rhs, transposed=True)
    log_det = factor.compute_log_det()
    if rank:
        # On a small block, numpy.linalg.qr takes longer than the inversion.
        reflectors, scales, _, _ = lapack.dgeqrf(rhs[:rank].T)
        log_det += 2 * np.log(abs(reflectors.diagonal())).sum()
        Q, _, _ = lapack.dorgqr(reflectors, scales)
        rhs[:rank] = Q.T
        rhs[rank:] -= rhs[rank:].dot(Q).dot(Q.T)
    quadratic_form = np.vecdot(rhs[rank:], rhs[rank:])
    factor.solve_rows(rhs, transposed=False)
    factor.write_inverse(out=C)
    return _BlockSolution(rhs[rank:].T, rhs[:rank].T, quadratic_form, log_det)


def _update_symmetric(C: Array, C_factor: float, A: Array, A_factor: float) -> None:
    """C ← C_factor C + A_factor A Aᵀ, in the lower triangle (syrk)."""
    A = np.asfortranarray(A)
    blas.call_routine("syrk", C, b"L", b"N", *A.shape, A_factor, A, C_factor, C)


def _compute_cv_error(block: SampleBlock, C: Array, solution: _BlockSolution) -> float:
    """Return Σ w e², and overwrite C, which holds the inverse, with its derivative.

    A fit without the samples I has the errors e = P_II⁻¹ a_I on them. With
    u = P_II⁻¹ w e, the derivative is the symmetric part of 2 (P u)(P e − a)ᵀ, summed
    over the splits.
    """
    dual_coef, trend_factor, _, _ = solution
    _update_symmetric(C, 1.0, trend_factor, -1.0)
    P = np.where(np.tri(len(C), dtype=bool), C, C.T)
    if block.splits is None:
        return _compute_loo_error(block, P, dual_coef, out=C)
    total_error = 0.0
    ueP, Pu = np.zeros(P.shape), np.zeros(dual_coef.shape)
    for left_out, test in block.splits:
        if not block.can_remove(left_out):
            continue
        P_rows = P[left_out]
        errors = np.linalg.solve(P_rows[:, left_out], dual_coef[left_out])
        test_weights = np.isin(left_out, test) * block.weights[left_out]
        weighted_errors = test_weights[:, None] * errors
        u = np.linalg.solve(P_rows[:, left_out], weighted_errors)
        total_error += float(np.vdot(weighted_errors, errors))
        ueP[left_out] += _multiply_chain(u, errors.T, P_rows)
        Pu += P_rows.T.dot(u)
    half_derivative = P.dot(ueP) - Pu.dot(dual_coef.T)
    np.add(half_derivative, half_derivative.T, out=C)
    return total_error


def _compute_loo_error(
    block: SampleBlock, P: Array, dual_coef: Array, out: Array
) -> float:
    """Return the leave-one-out error, given all of P, which it overwrites.

    ``out`` receives the derivative 2 P D P − (P u) aᵀ − a (P u)ᵀ. The diagonal matrix D
    of the products u e is non-negative, so the first term is one symmetric product.
    """
    precisions = np.where(block.is_removable, P.diagonal(), 1)
    variances = (block.is_removable / precisions)[:, None]
    errors = variances * dual_coef
    u = variances * block.weights[:, None] * errors
    Pu = P.dot(u)
    products = abs(np.sum(u * errors, axis=1))
    P *= np.sqrt(2 * products)[:, None]
    _update_symmetric(out, 0.0, P.T, 1.0)
    left, right = np.asfortranarray(Pu), np.asfortranarray(dual_coef)
    blas.call_routine("syr2k", out, b"L", b"N", *Pu.shape, -1.0, left, right, 1.0, out)
    return float(np.sum(block.weights @ errors**2))


def _multiply_chain(A: Array, B: Array, C: Array) -> Array:
    """Return A B C in the cheaper order, where A B is square and C is wide."""
    return A.dot(B.dot(C)) if 2 * len(B) < len(A) else A.dot(B).dot(C)
