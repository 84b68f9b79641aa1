"""The Gram matrix as a linear operator, and the interface of its product methods."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._arrays.points import PreparedInputs
from .._costs import CACHED_MATVEC_NS, KERNEL_COORDINATE_NS, KERNEL_EVALUATION_NS
from .._linalg.dense import run_factorization
from .._linalg.packed import PackedSymmetricMatrix
from .._linalg.tiling import MIN_PARALLEL_ELEMENTS, balance_chunks, make_slices
from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._runtime.threads import get_thread_count, run_tasks
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.capabilities import Coordinates, get_capability
from .grid_structure import GridStructure, find_grid_structure
from .scattered_structure import ScatteredStructure, find_scattered_structure
from .stored import multiply_packed
from .tiled import RectangularKernelOperator, multiply_symmetric_chunks

#: The round-off error of a pivot, in units of sqrt(n_samples) machine epsilons.
RANK_RTOL_FACTOR = 8
#: The sizes of the subsamples on which a kernel that is not known to be positive
#: semidefinite is checked. They keep the checks negligible relative to a fit.
N_SYMMETRY_CHECK_SAMPLES = 12
N_DEFINITENESS_CHECK_SAMPLES = 256
#: A negative eigenvalue above this fraction of the nuclear norm exceeds the round-off
#: error of float32.
NEGATIVE_EIGENVALUE_RTOL = 1e-6
#: The number of tile-sized arrays that a thread holds while it evaluates a kernel.
N_TILE_BUFFERS = 3
#: A symmetric product with fewer entries is faster on one thread.
MIN_PARALLEL_PRODUCT_ENTRIES = 8 * MIN_PARALLEL_ELEMENTS
#: An offset, relative to the mean diagonal entry, that keeps float32 products with
#: the entries of K out of the slow subnormal range.
SUBNORMAL_OFFSET = 1e-12


class NotPositiveSemidefiniteError(np.linalg.LinAlgError):
    """A Gram matrix has a negative eigenvalue beyond round-off error."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(
            f"kernel={kernel!r} is not positive semidefinite on X: its Gram matrix "
            "has a negative eigenvalue. Use a valid kernel, such as those in "
            "skrkhs.kernels."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # args holds the formatted message, so unpickling must bypass __init__.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class ProductRequest(NamedTuple):
    """The conditions under which an iterative solver will multiply by K."""

    #: The right-hand sides, of shape (n_samples, n_targets).
    y: Array
    #: The time of a product with all targets, relative to that with one vector.
    target_cost_factor: float
    budget: MemoryBudget
    #: The part of ``budget`` that the solver itself needs.
    reserved_bytes: float
    #: Whether a direct solver takes over if the iteration is too slow.
    has_time_limit: bool

    def can_allocate(self, n_bytes: float) -> bool:
        """Return whether ``n_bytes`` and ``reserved_bytes`` fit in the budget."""
        return self.budget.can_allocate(self.reserved_bytes + n_bytes)


class ProductCost(NamedTuple):
    """The estimated cost of one product. The lowest, compared as a tuple, is used.

    A subquadratic method precedes every quadratic one: ``time_ns`` omits the time
    and the memory that caching all of K requires.
    """

    is_quadratic: bool
    time_ns: float


@dataclass(frozen=True, slots=True)
class ValidatedInputs:
    """Prepared inputs on which the kernel has passed the checks of an operator."""

    inputs: PreparedInputs
    diagonal: Array
    rank_rtol: float
    X: Samples | None = None


class KernelOperator(RectangularKernelOperator):
    """The Gram matrix K, with Kᵢⱼ = k(xᵢ, xⱼ).

    A product evaluates one triangle of K in tiles, unless that triangle is cached.

    Another product method is a subclass that is constructed from an existing
    operator. It implements `create_candidate`, `estimate_cost` and `matmat`, and
    `prepare_product` if it allocates memory. Iterative solvers consider it once it
    is in ``skrkhs.operators.registry.OPERATOR_TYPES``.

    Parameters
    ----------
    kernel : Kernel
        The kernel, in native form.
    X : samples or ValidatedInputs
        The samples xᵢ, or the ``validated_inputs`` of another operator.

    Attributes
    ----------
    X : samples or None
        The samples, or None for the result of `take_rows`.
    inputs : PreparedInputs
        The prepared samples.
    diagonal : ndarray of shape (n_samples,)
        The values k(xᵢ, xᵢ).
    get_block : callable
        ``get_block(row_slice, column_slice)`` computes that block of K.
    rank_rtol : float
        The fraction of the diagonal below which a pivot is round-off error.
    """

    #: Whether Dask workers compute the uncached products.
    is_distributed = False

    def __init__(self, kernel: Kernel, X: Samples | ValidatedInputs) -> None:
        validated = X if isinstance(X, ValidatedInputs) else _validate_inputs(kernel, X)
        super().__init__(kernel, validated.inputs, validated.inputs)
        self.validated_inputs = validated
        self.X = validated.X
        self.diagonal = validated.diagonal
        self.rank_rtol = validated.rank_rtol
        self.get_block = kernel.make_block_function(self.inputs, self.inputs)
        self._cache: PackedSymmetricMatrix | None = None

    def __len__(self) -> int:
        return len(self.diagonal)

    @property
    def has_coordinates(self) -> bool:
        """Whether the kernel provides coordinates for a nearest-neighbor search."""
        return get_capability(self.kernel, Coordinates, self.inputs) is not None

    @cached_property
    def grid_structure(self) -> GridStructure | None:
        """The regular grid on which FFT products apply, or None."""
        return find_grid_structure(self.kernel, self.X)

    @cached_property
    def scattered_structure(self) -> ScatteredStructure | None:
        """The terms of the kernel, if fast summation applies to all of them."""
        return find_scattered_structure(self.kernel, self.inputs)

    @property
    def is_cached(self) -> bool:
        """Whether products read a cached triangle."""
        return self._cache is not None

    def take_rows(self, row_indices: Array) -> KernelOperator:
        """Return the Gram matrix of the samples at ``row_indices``."""
        subset = ValidatedInputs(
            self.inputs[row_indices], self.diagonal[row_indices], self.rank_rtol
        )
        return KernelOperator(self.kernel, subset)

    def check_semidefinite(self) -> None:
        """Check the eigenvalues on a subsample, for solvers that never factorize K."""
        if self.kernel.is_known_psd:
            return
        row_indices = _select_evenly(len(self), N_DEFINITENESS_CHECK_SAMPLES)
        K = self.take_rows(row_indices).to_dense()
        eigenvalues = backend.to_numpy(run_factorization(np.linalg.eigvalsh, K))
        if eigenvalues[0] < -NEGATIVE_EIGENVALUE_RTOL * abs(eigenvalues).sum():
            raise NotPositiveSemidefiniteError(self.kernel)

    def matmat(self, V: Array) -> Array:
        """Return ``K @ V``, for V of shape (n_samples, n_vectors)."""
        if self._cache is None:
            return self._multiply_uncached(V)
        return multiply_packed(self._cache, V)

    def matmat_rows(self, row_indices: Array, V: Array) -> Array:
        """Return ``K[row_indices] @ V``, for a small number of rows."""
        kernel = self.kernel
        row_inputs = self.inputs[row_indices]

        def multiply_columns(column_slice: slice) -> Array:
            column_inputs = self.inputs[column_slice]
            block = RectangularKernelOperator(kernel, row_inputs, column_inputs)
            return block @ V[column_slice, :]

        column_slices = make_slices(len(self), kernel.tile_size // len(row_indices))
        partial_products = run_tasks(
            multiply_columns, column_slices, threaded=kernel.is_thread_safe
        )
        return reduce(iadd, partial_products)

    def _multiply_uncached(self, V: Array) -> Array:
        """Return ``K @ V`` without the cache, evaluating each pair of samples once."""
        is_large = len(self) ** 2 > MIN_PARALLEL_PRODUCT_ENTRIES
        partial_products = run_tasks(
            partial(multiply_symmetric_chunks, self.kernel, self.inputs, V=V),
            self._assign_chunks(get_thread_count() if is_large else 1),
            threaded=self.kernel.is_thread_safe,
        )
        return backend.ensure_order(reduce(iadd, partial_products), "C")

    def _assign_chunks(self, n_tasks: int) -> list[list[slice]]:
        """Return the chunks of each of at most ``n_tasks`` tasks of similar cost."""
        chunks = make_slices(len(self), int(self.kernel.tile_size**0.5))
        return balance_chunks(chunks, n_tasks)

    def to_dense(self) -> Array:
        """Return K, of shape (n_samples, n_samples)."""
        return self.kernel.compute_matrix(self.inputs, self.inputs)

    def to_packed(
        self,
        dtype: DTypeLike,
        adjust: Callable[[Array, slice, slice], Array] | None = None,
        *,
        evaluation_dtype: type = np.float64,
    ) -> PackedSymmetricMatrix:
        """Return one triangle of K, which the caller may overwrite.

        Each tile is replaced by ``adjust(block, row_slice, column_slice)``, which must
        not modify ``block``. A cached triangle is read instead of evaluating the
        kernel. If it needs no conversion, it is returned and no longer cached.
        Otherwise the kernel is evaluated in ``evaluation_dtype``, if it supports that.
        """
        cache = self._cache
        if cache is not None and cache.dtype == dtype and adjust is None:
            self._cache = None
            return cache
        get_block = self.get_block if cache is None else cache.get_block
        if cache is None and evaluation_dtype is np.float32:
            get_block = self._compute_float32_block

        def get_adjusted_block(row_slice: slice, column_slice: slice) -> Array:
            block = get_block(row_slice, column_slice)
            return block if adjust is None else adjust(block, row_slice, column_slice)

        is_thread_safe = self.kernel.is_thread_safe or cache is not None
        packed = PackedSymmetricMatrix(
            len(self), dtype, self.kernel.get_device(self.inputs)
        )
        packed.fill(get_adjusted_block, self.kernel.tile_size, is_thread_safe)
        return packed

    def _compute_float32_block(self, row_slice: slice, column_slice: slice) -> Array:
        """Return `get_block`, in float32 arithmetic if the kernel can be compiled."""
        A, B = self.inputs[row_slice], self.inputs[column_slice]
        if (tile := self.kernel.compile_block(B, A, np.float32)) is None:
            return self.get_block(row_slice, column_slice)
        return tile.to_dense().T

    def make_float32_product(self) -> Callable[[Array], Array]:
        """Return a function that multiplies by a new float32 triangle of K."""
        offset = SUBNORMAL_OFFSET * float(abs(self.diagonal).mean())

        def add_offset(block: Array, *_: slice) -> Array:
            return block + offset if backend.compute_min(block) < offset else block

        packed = self.to_packed(np.float32, add_offset, evaluation_dtype=np.float32)
        return partial(multiply_packed, packed)

    def cache_within_budget(self, budget: MemoryBudget, reserved_bytes: float) -> None:
        """Cache a float64 triangle of K if ``reserved_bytes`` remain free."""
        if not self.enforce_cache_budget(budget, reserved_bytes):
            return
        if self._cache is None:
            self._cache = self.to_packed(np.float64)

    def enforce_cache_budget(self, budget: MemoryBudget, reserved_bytes: float) -> bool:
        """Return whether a float64 triangle fits. If not, release any cached one."""
        fits = budget.can_allocate(reserved_bytes + self.estimate_memory(np.float64))
        if not fits:
            self._cache = None
        return fits

    def estimate_memory(self, *packed_dtypes: DTypeLike, columns: float = 0) -> float:
        """Return the bytes for a triangle of each dtype, some vectors, and the tiles.

        ``columns`` is the number of float64 vectors of length n_samples.
        """
        n_bytes = self._tile_bytes + 8 * len(self) * columns
        for dtype in packed_dtypes:
            n_bytes += np.dtype(dtype).itemsize * self._n_packed_entries
        return n_bytes

    @cached_property
    def _n_packed_entries(self) -> int:
        return PackedSymmetricMatrix.count_entries(len(self))

    @cached_property
    def _tile_bytes(self) -> int:
        """The memory of all threads' tiles, which each solver's estimate includes."""
        n_entries, tile_size = len(self) ** 2, self.kernel.tile_size
        if n_entries > tile_size:
            n_entries = min(n_entries, get_thread_count() * tile_size)
        return 8 * N_TILE_BUFFERS * n_entries

    def estimate_cached_time(self, request: ProductRequest) -> float:
        """Return the nanoseconds for a product with a cached triangle of K."""
        return CACHED_MATVEC_NS * request.target_cost_factor * len(self) ** 2

    def estimate_uncached_time(self, request: ProductRequest) -> float:
        """Return the nanoseconds for a local product that evaluates all of K."""
        first_input = self.inputs[:1]
        evaluation_ns = KERNEL_EVALUATION_NS
        kernel = get_capability(self.kernel, Coordinates, first_input)
        if kernel is not None:
            n_coordinates = kernel.compute_coordinates(first_input).size
            evaluation_ns += KERNEL_COORDINATE_NS * n_coordinates
        return evaluation_ns * len(self) ** 2 + self.estimate_cached_time(request)

    @classmethod
    def create_candidate(
        cls, source: KernelOperator, request: ProductRequest
    ) -> KernelOperator | None:
        """Return this class's operator for the matrix of ``source``, if it applies."""
        return cls(source.kernel, source.validated_inputs)

    def estimate_cost(self, request: ProductRequest) -> ProductCost | None:
        """Return the cost of one product, or None if it exceeds the memory budget."""
        time_ns = self.estimate_uncached_time(request)
        return ProductCost(is_quadratic=True, time_ns=time_ns)

    def prepare_product(
        self, request: ProductRequest, precondition: Callable[[Array], Array]
    ) -> KernelOperator | None:
        """Allocate what `matmat` needs, and return the operator to multiply by.

        Returns None if the product would be too inaccurate for a solution of the
        magnitude of ``precondition(request.y)``.
        """
        return self

    def prepare_exact_product(self, request: ProductRequest) -> None:
        """Prepare for exact products, once `matmat` has proved too inaccurate."""

    def get_exact_operator(self, source: KernelOperator) -> KernelOperator:
        """Return the operator that verifies `matmat`, after `prepare_product`."""
        return source


def _select_evenly(n_samples: int, max_samples: int) -> Array:
    """Return at most ``max_samples`` evenly spaced row indices."""
    return np.arange(0, n_samples, n_samples // max_samples + 1)


def _validate_inputs(kernel: Kernel, X: Samples) -> ValidatedInputs:
    """Prepare X, and check that the kernel is finite and symmetric on it."""
    inputs = kernel.prepare_inputs(X)
    with np.errstate(over="ignore"):
        diagonal = kernel.compute_diagonal(inputs)
    if not np.isfinite(diagonal).all():
        raise ValueError(
            f"kernel={kernel!r} overflows on X: k(x, x) is not finite. Scale the "
            "features of X."
        )
    if not kernel.is_known_psd:
        _check_symmetry(kernel, inputs)
    rank_rtol = RANK_RTOL_FACTOR * len(diagonal) ** 0.5 * kernel.machine_epsilon
    return ValidatedInputs(inputs, diagonal, rank_rtol, X)


def _check_symmetry(kernel: Kernel, inputs: PreparedInputs) -> None:
    """Check symmetry on a subsample, since the solvers read only one triangle."""
    row_indices = _select_evenly(len(inputs), N_SYMMETRY_CHECK_SAMPLES)
    K = kernel.compute_block(inputs[row_indices], inputs[row_indices])
    asymmetry = float(backend.compute_max(abs(K - K.T)))
    if asymmetry > kernel.machine_epsilon**0.5 * backend.compute_max(abs(K)):
        raise ValueError(
            f"kernel={kernel!r} is not symmetric: k(x, y) and k(y, x) differ by "
            f"{asymmetry:.3g} on X. Use their mean."
        )
