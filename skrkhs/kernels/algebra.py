"""Constants, sums, products and power series: the closure operations on kernels."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.stats import poisson
from sklearn.gaussian_process import kernels as sk

from .._arrays.points import PreparedInputs
from .._compiled.elementary import compute_integer_power
from .._compiled.tiles import SumTile, Tile, multiply_tiles
from .._data.parameters import check_number
from .._data.samples import get_n_features
from .._persistence import set_module
from .._runtime import backend
from .._typing import Array, Samples
from ..measures import Measure
from .base import Kernel, SpectralKernel
from .capabilities import ClosedFormEigenpairs, Coordinates, StateSpace, has_capability
from .eigenpairs import Factor, Flat
from .monomials import (
    compute_monomial_vjp,
    compute_monomials,
    compute_power_derivative,
    count_monomials,
)
from .parameters import (
    DEFAULT_BOUNDS,
    Bounds,
    check_exponent,
    format_parameter,
    get_operands,
    iter_subkernels,
    tunable,
)
from .sampling import QmcSampler
from .state_space import StateSpaceModel

#: The deepest nesting of one binary operator that is kept as it was written.
#: Evaluation, ``clone`` and ``pickle`` use a few stack frames for each level.
MAX_CHAIN_DEPTH = 64
#: Added to the variance of each term of a sum, so that their total is positive.
MIN_VARIANCE = 1e-300
#: A constant factor above this, or below its inverse, is applied in float64.
MAX_FLOAT32_FACTOR = 1e8


@dataclass(slots=True, eq=False)
class ConstantInputs(PreparedInputs):
    """The constant for each sample, and the number of input features."""

    values: Array
    n_features: int
    shared_fields = ("n_features",)


@set_module("skrkhs.kernels")
class Constant(SpectralKernel):
    """The constant kernel, k(x, x′) = c.

    A number in a kernel expression, as in ``2 * Gaussian()``, becomes one.

    Parameters
    ----------
    constant_value : float, default=1.0
        The value c ≥ 0.
    constant_value_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which c may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Constant
    >>> Constant(2.0)([[0.0], [5.0]])
    array([[2., 2.],
           [2., 2.]])
    """

    hyperparameter_constant_value = tunable("constant_value")
    requires_vector_input = False
    runs_on_device = True

    def __init__(
        self,
        constant_value: float = 1.0,
        constant_value_bounds: Bounds = DEFAULT_BOUNDS,
    ) -> None:
        self.constant_value = constant_value
        self.constant_value_bounds = constant_value_bounds

    def prepare_inputs(
        self, X: Samples, reference: ConstantInputs | None = None
    ) -> ConstantInputs:
        value = check_number(self.constant_value, "constant_value", zero=True)
        return ConstantInputs(
            backend.full(X.shape[0], value, like=X), get_n_features(X)
        )

    def compute_block(self, A: ConstantInputs, B: ConstantInputs) -> Array:
        return backend.full((len(A), len(B)), self.constant_value, like=A.values)

    def compute_diagonal(self, A: ConstantInputs) -> Array:
        return np.full(len(A), float(self.constant_value))

    def iter_gradients(self, A: ConstantInputs, B: ConstantInputs) -> Iterator[Array]:
        for _ in self.get_free_indices("constant_value"):
            yield self.compute_block(A, B)

    def compute_input_vjp(
        self, A: ConstantInputs, B: ConstantInputs, M: Array
    ) -> Array:
        return np.zeros((len(A), A.n_features))

    def count_features(self, A: ConstantInputs) -> int:
        return 1

    def compute_features(self, A: ConstantInputs) -> Array:
        return A.values[:, None] ** 0.5

    def compute_feature_vjp(self, A: ConstantInputs, G: Array) -> Array:
        return np.zeros((len(A), A.n_features))

    def draw_frequencies(self, A: ConstantInputs, sampler: QmcSampler) -> Array:
        return np.zeros((sampler.n_draws, A.n_features))

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        return [Factor([], Flat(self.constant_value))]

    def get_active_columns(self, n_features: int) -> set[int]:
        return set()

    get_complete_columns = get_active_columns

    def build_taylor_kernel(self, X: Samples, weights: Array, degree: int) -> Kernel:
        return self

    def compute_matrix(self, A: ConstantInputs, B: ConstantInputs) -> Array:
        return self.compute_block(A, B)

    def compute_matrix_and_gradient(self, A: ConstantInputs) -> tuple[Array, Array]:
        K = self.compute_block(A, A)
        return K, backend.full((*K.shape, self.n_dims), self.constant_value, like=K)

    def is_stationary(self) -> bool:
        return True


class Composite(Kernel):
    """A kernel whose properties and capabilities follow from those of its operands."""

    def _list_operands(self) -> list[sk.Kernel]:
        return list(get_operands(self).values())

    def map_operands(self, function: Callable[[Any], Kernel]) -> Self:
        """Return a copy in which each operand is replaced by ``function(operand)``."""
        result = copy.copy(self)
        for name, operand in get_operands(self).items():
            setattr(result, name, function(operand))
        return result

    def _reparameterize_operands(self, X: Samples, is_linear: Array) -> Self:
        """Apply `reparameterize_for_trend` to each operand; copy only on a change."""
        operands = {
            id(operand): operand.reparameterize_for_trend(X, is_linear)
            for operand in get_operands(self).values()
        }
        if all(id(result) == key for key, result in operands.items()):
            return self
        return self.map_operands(lambda operand: operands[id(operand)])

    def count_operand_features(self, n_features: int | None) -> int | None:
        """Return the number of input features of the operands, or None if unknown."""
        return n_features

    def supports_capability(self, capability: type, inputs: Any) -> bool:
        for operand, operand_inputs in self.pair_operands(capability, inputs):
            is_supported = has_capability(operand, capability, operand_inputs)
            if capability is Coordinates and is_supported:
                return True  # those of one operand are enough to guide a search
            if capability is not Coordinates and not is_supported:
                return False
        return capability is not Coordinates

    def compute_coordinates(self, A: Any) -> Array:
        coordinates = [
            operand.compute_coordinates(inputs)
            for operand, inputs in self.pair_operands(Coordinates, A)
            if has_capability(operand, Coordinates, inputs)
        ]
        return np.hstack(coordinates)

    def get_active_columns(self, n_features: int) -> set[int]:
        operands = self._list_operands()
        return set().union(*(k.get_active_columns(n_features) for k in operands))

    def get_complete_columns(self, n_features: int) -> set[int]:
        operands = self._list_operands()
        return set().union(*(k.get_complete_columns(n_features) for k in operands))

    def build_taylor_kernel(self, X: Samples, weights: Array, degree: int) -> Kernel:
        return self.map_operands(lambda k: k.build_taylor_kernel(X, weights, degree))

    def initialize_from_data(
        self, X: Samples, weights: Array, length_scale_factor: float
    ) -> Kernel:
        return self.map_operands(
            lambda k: k.initialize_from_data(X, weights, length_scale_factor)
        )

    def is_stationary(self) -> bool:
        return all(k.is_stationary() for k in self._list_operands())

    @property
    def requires_vector_input(self) -> bool:
        return any(k.requires_vector_input for k in self._list_operands())

    @property
    def is_known_psd(self) -> bool:  # type: ignore[override]
        return all(k.is_known_psd for k in self._list_operands())

    @property
    def is_thread_safe(self) -> bool:  # type: ignore[override]
        return all(k.is_thread_safe for k in self._list_operands())

    @property
    def runs_on_device(self) -> bool:  # type: ignore[override]
        return all(k.runs_on_device for k in self._list_operands())

    @property
    def is_tiled_in_theta(self) -> bool:  # type: ignore[override]
        return all(k.is_tiled_in_theta for k in self._list_operands())

    @property
    def tile_size(self) -> int:
        return max(k.tile_size for k in self._list_operands())


def format_operand(kernel: sk.Kernel, *lower_precedence: type) -> str:
    """Return the kernel's repr, in parentheses if its type has lower precedence."""
    return f"({kernel!r})" if isinstance(kernel, lower_precedence) else repr(kernel)


def format_method_call(kernel: sk.Kernel, method_name: str, *arguments: Any) -> str:
    """Return the source text of a method call on a kernel."""
    formatted_arguments = ", ".join(map(format_parameter, arguments))
    return f"{format_operand(kernel, *OPERATIONS)}.{method_name}({formatted_arguments})"


def _convert_to_kernel(operand: Any) -> sk.Kernel:
    if isinstance(operand, sk.Kernel):
        return operand
    return Constant(check_number(operand, "A number in a kernel expression", zero=True))


@dataclass(slots=True, eq=False)
class BinaryInputs(PreparedInputs):
    """The inputs as prepared by the operands ``k1`` and ``k2``."""

    left: Any
    right: Any


class _Binary(Composite):
    """An associative operator on two kernels."""

    #: The number of levels of this operator, from this node to its deepest term.
    _chain_depth = 1

    def __init__(self, k1: sk.Kernel, k2: sk.Kernel) -> None:
        self.k1 = k1
        self.k2 = k2
        depths = [k._chain_depth for k in (k1, k2) if type(k) is type(self)]
        self._chain_depth = 1 + max(depths, default=0)

    @classmethod
    def join_operands(cls, k1: Any, k2: Any) -> Self:
        """Return the operator on two kernels or numbers.

        A chain deeper than `MAX_CHAIN_DEPTH` is regrouped as a balanced binary tree.
        The order of its terms, and so of ``theta``, is preserved.
        """
        kernel = cls(_convert_to_kernel(k1), _convert_to_kernel(k2))
        if kernel._chain_depth <= MAX_CHAIN_DEPTH:
            return kernel
        return cls._build_balanced_tree(kernel.list_terms())

    @classmethod
    def _build_balanced_tree(cls, terms: list[sk.Kernel]) -> Any:
        if len(terms) == 1:
            return terms[0]
        middle = len(terms) // 2
        halves = terms[:middle], terms[middle:]
        return cls(*map(cls._build_balanced_tree, halves))

    def list_terms(self) -> list[sk.Kernel]:
        terms, stack = [], [self.k2, self.k1]
        while stack:
            kernel = stack.pop()
            if type(kernel) is type(self):
                stack += [kernel.k2, kernel.k1]
            else:
                terms.append(kernel)
        return terms

    def prepare_inputs(
        self, X: Samples, reference: BinaryInputs | None = None
    ) -> BinaryInputs:
        left = self.k1.prepare_inputs(X, None if reference is None else reference.left)
        right = self.k2.prepare_inputs(
            X, None if reference is None else reference.right
        )
        return BinaryInputs(left, right)

    def pair_operands(self, capability: type, inputs: Any) -> list[tuple[Any, Any]]:
        if capability is ClosedFormEigenpairs:
            return [(self.k1, inputs), (self.k2, inputs)]
        return [(self.k1, inputs.left), (self.k2, inputs.right)]

    def _compile_operands(
        self, A: BinaryInputs, B: BinaryInputs, dtype: type
    ) -> tuple[Tile, Tile] | None:
        """Return the tiles of both operands, or None unless both have one."""
        if (right := self.k2.compile_block(A.right, B.right, dtype)) is None:
            return None
        left = self.k1.compile_block(A.left, B.left, dtype)
        return None if left is None else (left, right)


@set_module("skrkhs.kernels")
class Sum(_Binary):
    """The kernel ``k1 + k2``."""

    def compute_block(self, A: BinaryInputs, B: BinaryInputs) -> Array:
        K = self.k1.compute_block(A.left, B.left)
        if (tile := self.k2.compile_block(A.right, B.right)) is not None:
            tile.add_into(K)
        else:
            K += self.k2.compute_block(A.right, B.right)
        return K

    def compile_block(
        self, A: BinaryInputs, B: BinaryInputs, dtype: type = np.float64
    ) -> Tile | None:
        tiles = self._compile_operands(A, B, dtype)
        return None if tiles is None else SumTile(*tiles)

    def compute_diagonal(self, A: BinaryInputs) -> Array:
        return self.k1.compute_diagonal(A.left) + self.k2.compute_diagonal(A.right)

    def iter_gradients(self, A: BinaryInputs, B: BinaryInputs) -> Iterator[Array]:
        yield from self.k1.iter_gradients(A.left, B.left)
        yield from self.k2.iter_gradients(A.right, B.right)

    def compute_theta_vjp(self, A: BinaryInputs, B: BinaryInputs, M: Array) -> Array:
        left_vjp = self.k1.compute_theta_vjp(A.left, B.left, M)
        return np.append(left_vjp, self.k2.compute_theta_vjp(A.right, B.right, M))

    def compute_input_vjp(self, A: BinaryInputs, B: BinaryInputs, M: Array) -> Array:
        left_vjp = self.k1.compute_input_vjp(A.left, B.left, M)
        return left_vjp + self.k2.compute_input_vjp(A.right, B.right, M)

    def count_features(self, A: BinaryInputs) -> int:
        return self.k1.count_features(A.left) + self.k2.count_features(A.right)

    def compute_features(self, A: BinaryInputs) -> Array:
        Z1 = self.k1.compute_features(A.left)
        return backend.concatenate([Z1, self.k2.compute_features(A.right)], axis=1)

    def compute_feature_vjp(self, A: BinaryInputs, G: Array) -> Array:
        G1, G2 = np.hsplit(G, [self.k1.count_features(A.left)])
        left_vjp = self.k1.compute_feature_vjp(A.left, G1)
        return left_vjp + self.k2.compute_feature_vjp(A.right, G2)

    def draw_spectral_sample(
        self, A: BinaryInputs, sampler: QmcSampler
    ) -> tuple[Array, Array]:
        """Return a stratified importance sample, with one stratum for each operand.

        An operand's fraction of the draws is the mean of its fractions of the variance
        and of the terms. By variance alone, a small term could get no draws.
        """
        n_draws = sampler.n_draws
        operands = [(self.k1, A.left), (self.k2, A.right)]
        variances = np.array([k.compute_diagonal(inputs)[0] for k, inputs in operands])
        variances = variances + MIN_VARIANCE
        n_terms = np.array([_count_terms(self.k1), _count_terms(self.k2)])
        fractions = (variances / variances.sum() + n_terms / n_terms.sum()) / 2
        n_left = int(n_draws * fractions[0] + sampler.rng.random_sample())
        if n_draws > 1:
            n_left = min(max(n_left, 1), n_draws - 1)
            fractions = np.array([n_left, n_draws - n_left]) / n_draws
        all_frequencies, all_masses = [], []
        strata = zip(operands, (n_left, n_draws - n_left), fractions, strict=True)
        for (operand, inputs), stratum_size, fraction in strata:
            stratum_sampler = QmcSampler(max(stratum_size, 1), sampler.rng)
            frequencies, masses = operand.draw_spectral_sample(inputs, stratum_sampler)
            all_frequencies.append(frequencies[:stratum_size])
            all_masses.append(masses[:stratum_size] / fraction)
        order = sampler.rng.permutation(n_draws)
        return np.vstack(all_frequencies)[order], np.concatenate(all_masses)[order]

    def reparameterize_for_trend(self, X: Samples, is_linear: Array) -> Kernel:
        return self._reparameterize_operands(X, is_linear)

    def __repr__(self) -> str:
        return f"{self.k1!r} + {format_operand(self.k2, *SUMS)}"


@set_module("skrkhs.kernels")
class Product(_Binary):
    """The kernel ``k1 * k2``."""

    def compute_block(self, A: BinaryInputs, B: BinaryInputs) -> Array:
        if (tile := self.compile_block(A, B)) is not None:
            return tile.to_dense()
        K = self.k2.compute_block(A.right, B.right)
        if type(self.k1) is Constant:  # the usual left factor, which needs no block
            K *= float(self.k1.constant_value)
        else:
            K *= self.k1.compute_block(A.left, B.left)
        return K

    def compile_block(
        self, A: BinaryInputs, B: BinaryInputs, dtype: type = np.float64
    ) -> Tile | None:
        if type(self.k1) is Constant:
            constant, tile = self.k1, self.k2.compile_block(A.right, B.right, dtype)
        elif type(self.k2) is Constant:
            constant, tile = self.k2, self.k1.compile_block(A.left, B.left, dtype)
        else:
            tiles = self._compile_operands(A, B, dtype)
            return None if tiles is None else multiply_tiles(*tiles)
        factor = float(constant.constant_value)
        if tile is None or (dtype is np.float32 and not _is_moderate(factor)):
            return None
        return tile.scale_by(factor)

    def compute_diagonal(self, A: BinaryInputs) -> Array:
        return self.k1.compute_diagonal(A.left) * self.k2.compute_diagonal(A.right)

    def iter_gradients(self, A: BinaryInputs, B: BinaryInputs) -> Iterator[Array]:
        K1 = self.k1.compute_block(A.left, B.left)
        K2 = self.k2.compute_block(A.right, B.right)
        yield from (dK1 * K2 for dK1 in self.k1.iter_gradients(A.left, B.left))
        yield from (K1 * dK2 for dK2 in self.k2.iter_gradients(A.right, B.right))

    def compute_theta_vjp(self, A: BinaryInputs, B: BinaryInputs, M: Array) -> Array:
        left_vjp = self.k1.compute_theta_vjp(
            A.left, B.left, M * self.k2.compute_block(A.right, B.right)
        )
        right_vjp = self.k2.compute_theta_vjp(
            A.right, B.right, M * self.k1.compute_block(A.left, B.left)
        )
        return np.append(left_vjp, right_vjp)

    def compute_input_vjp(self, A: BinaryInputs, B: BinaryInputs, M: Array) -> Array:
        left_vjp = self.k1.compute_input_vjp(
            A.left, B.left, M * self.k2.compute_block(A.right, B.right)
        )
        right_vjp = self.k2.compute_input_vjp(
            A.right, B.right, M * self.k1.compute_block(A.left, B.left)
        )
        return left_vjp + right_vjp

    def initialize_from_data(
        self, X: Samples, weights: Array, length_scale_factor: float
    ) -> Kernel:
        kernel = self.map_operands(
            lambda k: k.initialize_from_data(X, weights, length_scale_factor)
        )
        for name, other in ("k1", kernel.k2), ("k2", kernel.k1):
            # A constant factor scales the mean variance of the product to 1.
            if isinstance(constant := getattr(kernel, name), Constant):
                variances = other.compute_diagonal(other.prepare_inputs(X))
                mean_variance = weights @ variances / weights.sum()
                value = 1 / (mean_variance or 1)
                setattr(kernel, name, constant.replace_free(constant_value=value))
        return kernel

    def count_features(self, A: BinaryInputs) -> int:
        return self.k1.count_features(A.left) * self.k2.count_features(A.right)

    def compute_features(self, A: BinaryInputs) -> Array:
        """Return the row-wise Kronecker product of the operands' features."""
        Z1, Z2 = self.k1.compute_features(A.left), self.k2.compute_features(A.right)
        products = Z1[:, :, None] * Z2[:, None, :]
        return backend.get_namespace(products).reshape(products, (len(A), -1))

    def compute_feature_vjp(self, A: BinaryInputs, G: Array) -> Array:
        Z1, Z2 = self.k1.compute_features(A.left), self.k2.compute_features(A.right)
        G = G.reshape(len(A), Z1.shape[1], Z2.shape[1])
        left_vjp = self.k1.compute_feature_vjp(A.left, np.einsum("ijk,ik->ij", G, Z2))
        right_vjp = self.k2.compute_feature_vjp(A.right, np.einsum("ijk,ij->ik", G, Z1))
        return left_vjp + right_vjp

    def draw_spectral_sample(
        self, A: BinaryInputs, sampler: QmcSampler
    ) -> tuple[Array, Array]:
        left_sample = self.k1.draw_spectral_sample(A.left, sampler)
        right_sample = self.k2.draw_spectral_sample(A.right, sampler)
        return _convolve_samples([left_sample, right_sample])

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        left_factors = self.k1.compute_eigenpairs(marginals, n_terms)
        return left_factors + self.k2.compute_eigenpairs(marginals, n_terms)

    def supports_capability(self, capability: type, inputs: Any) -> bool:
        if capability is not StateSpace:
            return super().supports_capability(capability, inputs)
        if type(self.k1) is Constant:
            return has_capability(self.k2, StateSpace, inputs.right)
        is_scaled = type(self.k2) is Constant
        return is_scaled and has_capability(self.k1, StateSpace, inputs.left)

    def build_state_space_model(self, A: BinaryInputs) -> StateSpaceModel:
        if type(self.k1) is Constant:
            constant, model = self.k1, self.k2.build_state_space_model(A.right)
        else:
            constant, model = self.k2, self.k1.build_state_space_model(A.left)
        return model._replace(amplitude=model.amplitude * constant.constant_value)

    def reparameterize_for_trend(self, X: Samples, is_linear: Array) -> Kernel:
        if Constant in (type(self.k1), type(self.k2)):
            return self._reparameterize_operands(X, is_linear)
        return self

    def __repr__(self) -> str:
        right = format_operand(self.k2, *SUMS, *PRODUCTS)
        return f"{format_operand(self.k1, *SUMS)} * {right}"


class Pointwise(Composite):
    """A power series with non-negative coefficients, applied to a kernel's values."""

    kernel: sk.Kernel

    @abstractmethod
    def evaluate_series(self, values: Array) -> Array:
        """Return the series at ``values``, which may be overwritten."""

    @abstractmethod
    def evaluate_derivative(self, values: Array) -> Array:
        """Return the series' derivative at ``values``, which may be overwritten."""

    def prepare_inputs(
        self, X: Samples, reference: PreparedInputs | None = None
    ) -> PreparedInputs:
        return self.kernel.prepare_inputs(X, reference)

    def pair_operands(self, capability: type, inputs: Any) -> list[tuple[Any, Any]]:
        return [(self.kernel, inputs)]

    def compute_block(self, A: PreparedInputs, B: PreparedInputs) -> Array:
        return self.evaluate_series(self.kernel.compute_block(A, B))

    def compute_diagonal(self, A: PreparedInputs) -> Array:
        return self.evaluate_series(self.kernel.compute_diagonal(A))

    def iter_gradients(self, A: PreparedInputs, B: PreparedInputs) -> Iterator[Array]:
        derivative = self._compute_derivative(A, B)
        return (derivative * dK for dK in self.kernel.iter_gradients(A, B))

    def compute_theta_vjp(
        self, A: PreparedInputs, B: PreparedInputs, M: Array
    ) -> Array:
        return self.kernel.compute_theta_vjp(A, B, M * self._compute_derivative(A, B))

    def compute_input_vjp(
        self, A: PreparedInputs, B: PreparedInputs, M: Array
    ) -> Array:
        return self.kernel.compute_input_vjp(A, B, M * self._compute_derivative(A, B))

    def _compute_derivative(self, A: PreparedInputs, B: PreparedInputs) -> Array:
        return self.evaluate_derivative(self.kernel.compute_block(A, B))


@set_module("skrkhs.kernels")
class Exp(Pointwise):
    """The kernel ``kernel.exp()``."""

    build_taylor_kernel: Any = None

    def __init__(self, kernel: sk.Kernel) -> None:
        self.kernel = kernel

    def evaluate_series(self, values: Array) -> Array:
        return backend.get_ufuncs(values).exp(values, out=values)

    evaluate_derivative = evaluate_series

    def draw_spectral_sample(
        self, A: PreparedInputs, sampler: QmcSampler
    ) -> tuple[Array, Array]:
        """Sample exp(k) = Σ kⁿ / n! as a Poisson mixture of the powers of k."""
        variance = self.kernel.compute_diagonal(A)[0]
        powers = poisson.ppf(sampler.draw_uniform(1)[:, 0], variance)
        samples = []
        for factor_index in range(int(powers.max()) + 1):
            frequencies, masses = self.kernel.draw_spectral_sample(A, sampler)
            has_factor = powers > factor_index
            relative_masses = (masses / (variance or 1)) ** has_factor
            samples.append((has_factor[:, None] * frequencies, relative_masses))
        frequencies, relative_masses = _convolve_samples(samples)
        return frequencies, np.exp(variance) * relative_masses

    def __repr__(self) -> str:
        return format_method_call(self.kernel, "exp")


@set_module("skrkhs.kernels")
class Power(Pointwise):
    """The kernel ``kernel ** exponent``, for a positive integer exponent."""

    def __init__(self, kernel: sk.Kernel, exponent: int) -> None:
        self.kernel = kernel
        self.exponent = exponent

    def prepare_inputs(
        self, X: Samples, reference: PreparedInputs | None = None
    ) -> PreparedInputs:
        check_exponent(self.exponent, "exponent")
        return self.kernel.prepare_inputs(X, reference)

    def evaluate_series(self, values: Array) -> Array:
        return compute_integer_power(values, self.exponent)

    def evaluate_derivative(self, values: Array) -> Array:
        return compute_power_derivative(values, self.exponent)

    def count_features(self, A: PreparedInputs) -> int:
        return count_monomials(self.kernel.count_features(A), self.exponent)

    def compute_features(self, A: PreparedInputs) -> Array:
        return compute_monomials(self.kernel.compute_features(A), self.exponent)

    def compute_feature_vjp(self, A: PreparedInputs, G: Array) -> Array:
        G = compute_monomial_vjp(self.kernel.compute_features(A), self.exponent, G)
        return self.kernel.compute_feature_vjp(A, G)

    def draw_spectral_sample(
        self, A: PreparedInputs, sampler: QmcSampler
    ) -> tuple[Array, Array]:
        factor_indices = range(int(self.exponent))
        return _convolve_samples(
            [self.kernel.draw_spectral_sample(A, sampler) for _ in factor_indices]
        )

    def __repr__(self) -> str:
        return f"{format_operand(self.kernel, *OPERATIONS)} ** {self.exponent}"


def _is_moderate(factor: float) -> bool:
    """Return whether a few such factors keep kernel values in the range of float32."""
    return 1 / MAX_FLOAT32_FACTOR < factor < MAX_FLOAT32_FACTOR


def _count_terms(kernel: sk.Kernel) -> int:
    return sum(isinstance(subkernel, Sum) for subkernel in iter_subkernels(kernel)) + 1


def _convolve_samples(samples: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Return a spectral sample of a product, given independent ones of its factors."""
    frequencies, masses = zip(*samples, strict=True)
    return np.sum(frequencies, axis=0), np.prod(masses, axis=0)


SUMS = (Sum, sk.Sum)
PRODUCTS = (Product, sk.Product)
OPERATIONS = (*SUMS, *PRODUCTS, Power, sk.Exponentiation)
