"""The amplitudes of a sum of kernels, selected by their error on held-out folds."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from .._runtime.threads import run_tasks
from .._typing import EPS, Array
from .blocks import TREND_RANK_RTOL, TuningData
from .criteria import LOG_OFFSET
from .precision import CholeskyFactor

# The prior on a log amplitude is normal within this distance of 0, and Laplace beyond.
_PRIOR_SCALE = 2.0
_MAX_LOG_AMPLITUDE = 20
# The Gauss-Newton method stops after this many steps, or at a step that promises less
# log likelihood than this.
_MAX_ITER, _MIN_STEP_GAIN = 12, 0.05
# The largest change of a log amplitude in one step, and its divisor after a failure.
_MAX_STEP, _STEP_DIVISOR = 3.0, 3
# A step that gains this multiple of its promise doubles the length of the next one.
_EXTRAPOLATION_RATIO = 1.4
# A fold's noise variance has a prior at that of all folds, worth this many samples.
_POOLED_SAMPLE_COUNT = 3
# The relative jitter on the diagonal, for each sample.
_JITTER_PER_SAMPLE = 16 * EPS
# The round-off error that a factorization may cause, in log likelihood.
_ROUND_OFF_ATOL = 0.03
# From this many samples, a fold spends its time in calls that release the GIL.
_MIN_THREADED_SAMPLES = 300


class GeneralizedLeastSquares:
    """Solves C a + U b = y subject to Uᵀa = 0, by a Cholesky factorization.

    Parameters
    ----------
    K : ndarray of shape (n_samples, n_samples)
        A Gram matrix, which is overwritten.
    noise : ndarray of shape (n_samples,)
        The diagonal of C − K.
    U : ndarray of shape (n_samples, n_trend_functions)
        The trend basis, which may be rank deficient.
    """

    def __init__(self, K: Array, noise: Array, U: Array) -> None:
        diagonal = K.diagonal() * (1 + _JITTER_PER_SAMPLE * len(K)) + noise
        np.fill_diagonal(K, diagonal)
        self._factor = CholeskyFactor(np.asfortranarray(K.T), noise, _ROUND_OFF_ATOL)
        self._solved_basis = self._apply_inverse(U)
        self._trend_covariance = _compute_pseudo_inverse(U.T @ self._solved_basis)

    def solve_system(self, y: Array) -> tuple[Array, Array]:
        """Return the dual coefficients a and the trend coefficients b."""
        trend_coef = self._trend_covariance @ (self._solved_basis.T @ y)
        return self._apply_inverse(y) - self._solved_basis @ trend_coef, trend_coef

    def compute_precisions(self) -> Array:
        """Return the diagonal of the projected precision matrix P, where a = P y."""
        diagonal = self._factor.compute_inverse_diagonal()
        basis = self._solved_basis
        projected = diagonal - np.vecdot(basis @ self._trend_covariance, basis)
        # A sample that determines the trend has no leave-one-out residual.
        rtol = np.finfo(diagonal.dtype).eps ** 0.5
        return np.where(projected > rtol * diagonal, projected, np.inf)

    def _apply_inverse(self, values: Array) -> Array:
        if values.size == 0:
            return values
        rows = np.array(np.atleast_2d(values.T), dtype=np.float64, order="F")
        self._factor.solve_rows(rows, transposed=True)
        self._factor.solve_rows(rows, transposed=False)
        return rows.T.reshape(values.shape)


def _compute_pseudo_inverse(A: Array) -> Array:
    """Return that of a small PSD matrix, with less overhead than ``np.linalg.pinv``."""
    eigenvalues, V = np.linalg.eigh(A)
    is_nonzero = eigenvalues > TREND_RANK_RTOL**1.5 * eigenvalues.max(initial=0)
    return (V / np.where(is_nonzero, eigenvalues, np.inf)) @ V.T


class QuadraticModel(NamedTuple):
    """A function's value, its gradient in the log amplitudes, and a PSD Hessian."""

    value: float
    gradient: Array
    hessian: Array


class Fold(Protocol):
    """Fits a weighted sum of Gram matrices on some samples, and tests on others."""

    #: The number of training samples.
    n_train: int

    def compute_error(self, amplitudes: Array) -> QuadraticModel:
        """Return the test error. The last amplitude is that of the noise."""

    def convert_error(self, error: float, mean_error: float) -> tuple[float, ...]:
        """Return the negative log likelihood, and its derivative in each argument.

        ``error`` is that of this fold, and ``mean_error`` the mean over all folds.
        """


class SplitMatrices:
    """The training and the test rows of some Gram matrices, in the training columns.

    Parameters
    ----------
    matrices : list of ndarray of shape (n_samples, n_samples)
        The Gram matrix of each term.
    is_train, is_test : ndarray of shape (n_samples,)
        The masks of the two sets of samples.
    """

    def __init__(self, matrices: list[Array], is_train: Array, is_test: Array) -> None:
        n_terms, n_train = len(matrices), int(is_train.sum())
        self._train = np.empty((n_terms, n_train, n_train))
        self._test = np.empty((n_terms, int(is_test.sum()), n_train))
        for K, train, test in zip(matrices, self._train, self._test, strict=True):
            columns = K.compress(is_train, axis=1)
            train[:], test[:] = columns[is_train], columns[is_test]

    def sum_training_matrices(self, variances: Array) -> Array:
        """Return Σ vⱼ Kⱼ on the training samples."""
        total = variances @ self._train.reshape(len(variances), -1)
        return total.reshape(self._train.shape[1:])

    def predict_with_jacobian(
        self,
        variances: Array,
        system: GeneralizedLeastSquares,
        solution: tuple[Array, Array],
        test_basis: Array,
    ) -> tuple[Array, Array]:
        """Return the test predictions, and their derivatives in the log amplitudes.

        ``solution`` is (a, b) of ``system``, whose kernel is Σ vⱼ Kⱼ. The derivative of
        (a, b) in log vⱼ solves the same system for −vⱼ Kⱼ a. Scaling all terms and the
        noise together changes nothing, which gives the derivative in the noise.

        Returns
        -------
        predictions : ndarray of shape (n_test * n_targets,)
        jacobian : ndarray of shape (n_test * n_targets, n_terms + 1)
        """
        dual_coef, trend_coef = solution
        n_train, n_targets = dual_coef.shape
        train_terms = (self._train @ dual_coef).transpose(1, 2, 0) * variances
        test_terms = (self._test @ dual_coef).transpose(1, 2, 0) * variances
        predictions = test_terms.sum(axis=2) + test_basis @ trend_coef
        dual_steps, trend_steps = system.solve_system(train_terms.reshape(n_train, -1))
        K_test = variances @ self._test.reshape(len(variances), -1)
        steps = K_test.reshape(-1, n_train) @ dual_steps + test_basis @ trend_steps
        shape = len(predictions) * n_targets, len(variances)
        jacobian = test_terms.reshape(shape) - steps.reshape(shape)
        return predictions.ravel(), np.column_stack([jacobian, -jacobian.sum(axis=1)])


class RidgeFold:
    """A `Fold` whose error is Σ w e².

    Parameters
    ----------
    data : TuningData
        All samples.
    is_test : ndarray of shape (n_samples,)
        The mask of the test samples.
    matrices : list of ndarray of shape (n_samples, n_samples)
        The Gram matrix of each term.
    scales : ndarray of shape (n_terms + 1,)
        The variance of each term, and then of the noise, at unit amplitude.
    """

    def __init__(
        self, data: TuningData, is_test: Array, matrices: list[Array], scales: Array
    ) -> None:
        self._train = data.take_samples(np.flatnonzero(~is_test))
        self._test = data.take_samples(np.flatnonzero(is_test))
        self._matrices = SplitMatrices(matrices, ~is_test, is_test)
        self._scales, self.n_train = scales, self._train.n_samples

    def compute_error(self, amplitudes: Array) -> QuadraticModel:
        train, test = self._train, self._test
        variances, alpha = np.split(amplitudes * self._scales, [-1])
        K = self._matrices.sum_training_matrices(variances)
        system = GeneralizedLeastSquares(K, alpha / train.weights, train.trend_basis)
        predictions, jacobian = self._matrices.predict_with_jacobian(
            variances, system, system.solve_system(train.y), test.trend_basis
        )
        errors, weights = predictions - test.y.ravel(), test.weights
        weights = weights.repeat(test.y.shape[1])
        total = weights @ errors**2 + test.replicate_error.squares.sum()
        weighted = 2 * weights * jacobian.T
        return QuadraticModel(float(total), weighted @ errors, weighted @ jacobian)

    def convert_error(self, error: float, mean_error: float) -> tuple[float, ...]:
        """Return n log(E) / 2, where E is ``error`` shrunk toward ``mean_error``.

        Each fold thus has its own noise variance. Otherwise an outlier in one would
        hide the harm that fitting it does in the others.
        """
        n_samples = self._test.n_samples
        fraction = _POOLED_SAMPLE_COUNT / (_POOLED_SAMPLE_COUNT + n_samples)
        shrunk_error = (1 - fraction) * error + fraction * mean_error + LOG_OFFSET
        slope = n_samples / (2 * shrunk_error)
        loss = n_samples * np.log(shrunk_error) / 2
        return loss, (1 - fraction) * slope, fraction * slope


class Stack(NamedTuple):
    """Amplitudes of the terms and then the noise, and their result on all folds.

    Attributes
    ----------
    amplitudes : ndarray of shape (n_terms + 1,)
        The amplitudes.
    error : float
        The sum of the folds' errors.
    loss : QuadraticModel
        The negative log likelihood of that error.
    """

    amplitudes: Array
    error: float
    loss: QuadraticModel


def evaluate_stack(folds: Sequence[Fold], amplitudes: Array) -> Stack:
    """Return the result of some amplitudes on all folds."""
    models = run_tasks(
        lambda fold: fold.compute_error(amplitudes),
        folds,
        threaded=folds[0].n_train >= _MIN_THREADED_SAMPLES,
    )
    errors, gradients, hessians = map(np.array, zip(*models, strict=True))
    conversions = [
        fold.convert_error(error, errors.mean())
        for fold, error in zip(folds, errors, strict=True)
    ]
    losses, fold_slopes, pooled_slopes = np.transpose(conversions)
    slopes = fold_slopes + pooled_slopes.mean()
    loss = QuadraticModel(losses.sum(), slopes @ gradients, hessians.T @ slopes)
    return Stack(amplitudes, errors.sum(), loss)


def fit_amplitudes(
    folds: Sequence[Fold], prior_amplitudes: Array, starts: Sequence[Array]
) -> Stack:
    """Minimize the held-out loss plus a weak prior, by the Gauss-Newton method.

    The search begins at the best of the amplitudes in ``starts``. An amplitude whose
    prior value is 0 stays 0.
    """
    is_free = prior_amplitudes > 0

    def add_prior(stack: Stack) -> QuadraticModel:
        offsets = np.log(stack.amplitudes[is_free] / prior_amplitudes[is_free])
        penalties = np.hypot(1, offsets / _PRIOR_SCALE)
        curvatures = 1 / (_PRIOR_SCALE**2 * penalties)
        value, gradient, hessian = stack.loss
        return QuadraticModel(
            value + penalties.sum(),
            gradient[is_free] + curvatures * offsets,
            hessian[is_free][:, is_free] + np.diag(curvatures),
        )

    stacks = [evaluate_stack(folds, start) for start in starts]
    best = min(stacks, key=lambda stack: add_prior(stack).value)
    limits = np.outer(
        np.exp([-_MAX_LOG_AMPLITUDE, _MAX_LOG_AMPLITUDE]), prior_amplitudes
    )
    max_step, extrapolation = _MAX_STEP, 1
    for _ in range(_MAX_ITER):
        value, gradient, hessian = add_prior(best)
        step = -np.linalg.solve(hessian, gradient)
        expected_gain = -step @ gradient / 2
        if expected_gain < _MIN_STEP_GAIN:
            break
        length = min(extrapolation * abs(step).max(), max_step)
        amplitudes = best.amplitudes.copy()
        amplitudes[is_free] *= np.exp(step * length / abs(step).max())
        stack = evaluate_stack(folds, amplitudes.clip(*limits))
        gain = value - add_prior(stack).value
        if gain > 0:
            best = stack
        else:
            max_step = length / _STEP_DIVISOR
        is_underestimate = gain > _EXTRAPOLATION_RATIO * expected_gain
        extrapolation = 2 * extrapolation if is_underestimate else 1
    return best


def drop_negligible_terms(
    folds: Sequence[Fold], stack: Stack, min_gain: float
) -> Stack:
    """Zero each term but the first that gains less log likelihood than ``min_gain``.

    To first order in its amplitude, dropping a term is a step of −1 in the logarithm.
    Only the terms that this shows to be negligible are dropped on trial.
    """
    max_loss = stack.loss.value + min_gain
    for term in np.flatnonzero(stack.amplitudes[:-1])[:0:-1]:
        value, gradient, hessian = stack.loss
        if value - gradient[term] + hessian[term, term] / 2 < max_loss:
            amplitudes = stack.amplitudes.copy()
            amplitudes[term] = 0
            trial = evaluate_stack(folds, amplitudes)
            stack = trial if trial.loss.value < max_loss else stack
    return stack
