"""The internal protocol of a kernel, and scikit-learn's interface on top of it.

In all kernel modules, ``A`` and ``B`` are prepared inputs, ``K`` is the block k(A, B),
and ``M`` and ``G`` are the cotangents of a vector-Jacobian product (VJP).
A kernel has its own subclass of `PreparedInputs`, which base classes type as Any.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.points import PreparedInputs
from .._compiled.tiles import Tile
from .._data.conversion import convert_samples
from .._data.frames import get_column_names
from .._data.missing import check_complete_columns, find_incomplete_columns
from .._data.samples import (
    as_dense,
    check_samples,
    convert_samples_like,
    get_n_features,
)
from .._data.schema import ColumnKinds
from .._data.shapes import ensure_2d, ensure_2d_pair
from .._linalg.tiling import (
    BlockFunction,
    assemble_matrix,
    assemble_symmetric,
    get_tile_size,
    make_slices,
)
from .._runtime import backend
from .._runtime.devices import Device, UnsupportedDeviceError
from .._typing import EPS, Array, Samples
from .inheritance import reset_stale_attributes
from .parameters import Parameterized, check_exponent
from .sampling import QmcSampler

# The operators construct subclasses of Kernel, which cannot be imported before it.
lazy from .algebra import Exp, Power, Product, Sum
lazy from .imputed import Imputed
lazy from .mapped import After, OnColumns, OnSphere
lazy from .normalized import Normalized

#: The overrides that are valid only for the formula of their own class.
_FORMULA_DEPENDENT_METHODS = (
    "reparameterize_for_trend",
    "get_active_columns",
    "get_complete_columns",
    "iter_block_and_gradients",
    "compile_block",
    "compute_matrix",
    "compute_matrix_and_gradient",
)
#: The methods of the capabilities that are valid only for that formula.
_FORMULA_DEPENDENT_CAPABILITIES = (
    "compute_eigenpairs",
    "count_features",
    "build_state_space_model",
    "draw_spectral_sample",
    "build_taylor_kernel",
)
#: The abstract methods that a subclass can override without changing kernel values.
_VALUE_PRESERVING_METHODS = {
    "iter_gradients",
    "is_stationary",
    "draw_frequencies",
    "compute_feature_vjp",
}
#: The advice for a missing value that a kernel cannot read.
IMPUTATION_REMEDY = (
    "Use kernel.with_imputation() or kernel='auto', or sklearn.impute.SimpleImputer."
)
#: The number of samples per call when a diagonal is extracted from square blocks.
DIAGONAL_CHUNK_ROWS = 128


def _make_diag(cls: type[Kernel]) -> Callable[[Kernel, Any], Array]:
    """Return a ``diag`` method that evaluates the ``__call__`` of ``cls``.

    It ignores a further override of ``__call__``, so that a subclass which scales
    both methods by way of ``super()`` applies its factor once.
    """

    def diag(self: Kernel, X: Any) -> Array:
        """Return k(x, x) for each sample in X."""
        samples = as_dense(check_samples(ensure_2d(X)))
        chunks = make_slices(len(samples), DIAGONAL_CHUNK_ROWS)
        blocks = (cls.__call__(self, samples[chunk]) for chunk in chunks)
        return np.concatenate([np.diagonal(block).copy() for block in blocks])

    return diag


class Kernel(Parameterized):
    """A positive semidefinite function k(x, x′) of two samples.

    A subclass defines its formula in `prepare_inputs`, `compute_block`,
    `compute_diagonal` and `iter_gradients`. This class adds input validation, tiling,
    threading and the algebra. The optional methods are the protocols in
    `capabilities`. A subclass that changes its parent's formula does not inherit them.
    """

    #: Whether the formula guarantees positive semidefinite matrices.
    is_known_psd = True
    #: Whether blocks may be computed on several threads at once.
    is_thread_safe = True
    #: Whether `iter_gradients` costs no more in tiles than on the whole matrix.
    is_tiled_in_theta = True
    #: Whether the formula runs on a GPU's arrays.
    runs_on_device = False
    #: The relative rounding error of the values.
    machine_epsilon = EPS
    #: The methods that define the formula, in addition to the abstract methods.
    formula_methods: tuple[str, ...] = ()

    @property
    def tile_size(self) -> int:
        """The number of entries to compute in each call of `compute_block`."""
        return get_tile_size()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        formula_methods = set(cls.formula_methods)
        for base in cls.__mro__[1:]:
            formula_methods.update(getattr(base, "__abstractmethods__", ()))
        formula_methods -= _VALUE_PRESERVING_METHODS
        defaults = {name: getattr(Kernel, name) for name in _FORMULA_DEPENDENT_METHODS}
        defaults |= dict.fromkeys(_FORMULA_DEPENDENT_CAPABILITIES)
        defaults["is_known_psd"] = False
        reset_stale_attributes(cls, Kernel, formula_methods, defaults)
        defaults = {"diag": _make_diag(cls), "is_stationary": Kernel.is_stationary}
        reset_stale_attributes(cls, Kernel, ["__call__"], defaults)

    @abstractmethod
    def prepare_inputs(self, X: Samples, reference: Any = None) -> PreparedInputs:
        """Validate the parameters, and do the work that is needed once per sample.

        Two sets of inputs can form a block if one is the ``reference`` of the other.
        """

    @abstractmethod
    def compute_block(self, A: Any, B: Any) -> Array:
        """Return k(aᵢ, bⱼ) in a new array of shape (len(A), len(B))."""

    @abstractmethod
    def compute_diagonal(self, A: Any) -> Array:
        """Return k(aᵢ, aᵢ) in a new NumPy array of shape (len(A),)."""

    @abstractmethod
    def iter_gradients(self, A: Any, B: Any) -> Iterator[Array]:
        """Yield the derivative of the block with respect to each entry of ``theta``."""

    def get_device(self, A: Any) -> Device | None:
        """Return the device of the blocks of the inputs A, or None for NumPy."""
        return A.device

    def compile_block(self, A: Any, B: Any, dtype: type = np.float64) -> Tile | None:
        """Return the block as a tile that compiled loops evaluate in ``dtype``.

        None means that `compute_block` is faster, or is needed for accuracy.
        """
        return None

    def compute_theta_vjp(self, A: Any, B: Any, M: Array) -> Array:
        """Return Σᵢⱼ Mᵢⱼ ∂k(aᵢ, bⱼ)/∂θ, of shape (n_dims,)."""
        return np.array([np.vdot(M, dK) for dK in self.iter_gradients(A, B)])

    def supports_capability(self, capability: type, inputs: Any) -> bool:
        """Return whether an implemented capability holds for these inputs.

        Only `capabilities` calls this, after it has found the protocol's method.
        """
        return True

    def pair_operands(self, capability: type, inputs: Any) -> list[tuple[Any, Any]]:
        """Return each operand, with the inputs on which it needs ``capability``."""
        return []

    def get_active_columns(self, n_features: int) -> set[int]:
        """Return the indices of the features that the values can depend on."""
        return set(range(n_features))

    def get_complete_columns(self, n_features: int) -> set[int]:
        """Return the indices of the features that must not be NaN."""
        return set(range(n_features))

    def reparameterize_for_trend(self, X: Samples, is_linear: Array) -> Kernel:
        """Return a better conditioned kernel that gives the same fit to X.

        The fit has an intercept, and an unpenalized slope where ``is_linear``.
        """
        return self

    def initialize_from_data(
        self, X: Samples, weights: Array, length_scale_factor: float
    ) -> Kernel:
        """Return this kernel with its free hyperparameters scaled to the units of X.

        Length scales are ``length_scale_factor`` times the typical pairwise distance.
        """
        return self

    def make_block_function(self, A: Any, B: Any) -> BlockFunction:
        """Return a function that computes k(A, B)[row_slice, column_slice]."""

        def compute_tile(row_slice: slice, column_slice: slice) -> Array:
            left = A[row_slice]
            right = left if A is B and row_slice == column_slice else B[column_slice]
            # The transpose of k(B, A) is column-major, which LAPACK requires.
            return self.compute_block(right, left).T

        return compute_tile

    def compute_matrix(self, A: Any, B: Any) -> Array:
        """Return the kernel matrix k(A, B), computed in tiles."""
        compute_transposed_tile = self.make_block_function(B, A)

        def compute_tile(row_slice: slice, column_slice: slice) -> Array:
            return compute_transposed_tile(column_slice, row_slice).T

        if A is not B:
            return assemble_matrix(
                compute_tile,
                (len(A), len(B)),
                self.tile_size,
                self.is_thread_safe,
                self.get_device(A),
            )
        stack = assemble_symmetric(
            lambda *slices: [compute_tile(*slices)],
            (1, len(A)),
            self.tile_size,
            self.is_thread_safe,
            self.get_device(A),
        )
        K = stack[0, ...]
        backend.fill_diagonal(K, self.compute_diagonal(A))
        return K

    def iter_block_and_gradients(self, A: Any, B: Any) -> Iterator[Array]:
        """Yield the block, then `iter_gradients`. Overrides reuse intermediates."""
        yield self.compute_block(A, B)
        yield from self.iter_gradients(A, B)

    def compute_matrix_and_gradient(self, A: Any) -> tuple[Array, Array]:
        """Return k(A, A), and its gradient of shape (len(A), len(A), n_dims)."""

        def iter_tiles(row_slice: slice, column_slice: slice) -> Iterator[Array]:
            left = A[row_slice]
            right = left if row_slice == column_slice else A[column_slice]
            return self.iter_block_and_gradients(left, right)

        tile_size = self.tile_size if self.is_tiled_in_theta else 4 * len(A) ** 2
        shape = 1 + self.n_dims, len(A)
        stack = assemble_symmetric(
            iter_tiles, shape, tile_size, self.is_thread_safe, self.get_device(A)
        )
        K = stack[0, ...]
        backend.fill_diagonal(K, self.compute_diagonal(A))
        return K, backend.get_namespace(K).moveaxis(stack[1:, ...], 0, -1)

    @backend.dispatch_on_input_device
    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """Return the kernel matrix k(X, Y), and optionally its gradient.

        Parameters
        ----------
        X : array, sparse matrix or dataframe of shape (n_samples_X, n_features)
            The left argument. A scalar or a flat array is one feature, unless the
            other argument is a matrix with as many columns as it has values.
        Y : array, sparse matrix or dataframe of shape (n_samples_Y, n_features)
            The right argument. If None, the default, it is X.
        eval_gradient : bool, default=False
            Whether to return the gradient too. Y must then be None.

        Returns
        -------
        K : ndarray of shape (n_samples_X, n_samples_Y)
            The kernel matrix.
        gradient : ndarray of shape (n_samples_X, n_samples_X, n_dims)
            Its gradient with respect to ``theta``. Only if ``eval_gradient``.
        """
        if eval_gradient and Y is not None:
            raise ValueError("Gradient can only be evaluated when Y is None.")
        X, Y = (ensure_2d(X), None) if Y is None else ensure_2d_pair(X, Y)
        kernel, samples, kinds = self._check_input(X, use_equivalents=not eval_gradient)
        A = kernel.prepare_inputs(samples)
        if eval_gradient:
            return kernel.compute_matrix_and_gradient(A)
        if Y is None:
            return kernel.compute_matrix(A, A)
        others = convert_samples_like(
            Y,
            get_n_features(samples),
            get_column_names(X),
            kinds,
            backend.get_device(samples),
        )
        check_kernel_samples(kernel, Y, others)
        return kernel.compute_matrix(A, kernel.prepare_inputs(others, reference=A))

    @backend.dispatch_on_input_device
    def diag(self, X: Any) -> Array:
        """Return k(x, x) for each sample in X."""
        kernel, samples, _ = self._check_input(ensure_2d(X))
        return kernel.compute_diagonal(kernel.prepare_inputs(samples))

    def _check_input(
        self, X: Any, use_equivalents: bool = True
    ) -> tuple[Kernel, Samples, ColumnKinds]:
        """Return this kernel converted for X, the samples, and their kinds."""
        device = backend.get_dispatch_device(X)
        samples, kinds = convert_samples(X, device)
        kernel = convert_expression(self, X, samples, use_equivalents)
        check_kernel_samples(kernel, X, samples)
        return check_device_support(kernel, device), samples, kinds

    def is_stationary(self) -> bool:
        """Return whether k(x, x′) depends on x − x′ alone."""
        return False

    def on(self, columns: Any) -> Kernel:
        """Return this kernel restricted to a subset of features (active dimensions).

        Parameters
        ----------
        columns : int, str, list, slice, boolean mask or callable
            As in :class:`~sklearn.compose.ColumnTransformer`. Names need a dataframe.
            A column of dates is read in seconds.

        Returns
        -------
        Kernel
            A kernel that has this one as its parameter ``kernel``.

        Examples
        --------
        >>> from skrkhs.kernels import Linear
        >>> Linear(coef0=0).on([1])([[5, 2], [7, 3]])
        array([[4., 6.],
               [6., 9.]])
        """
        return OnColumns(self, columns)

    def on_sphere(self, columns: Any, radius: float = 6371.0) -> Kernel:
        """Return this kernel applied to latitude and longitude, by chordal distance.

        The kernel receives three Cartesian coordinates, so it stays positive
        semidefinite across the poles and the date line.

        Parameters
        ----------
        columns : list
            The latitude and then the longitude, in degrees. See `on`.
        radius : float, default=6371.0
            The sphere's radius, by default the Earth's in kilometers. Length
            scales are in its unit.

        Returns
        -------
        Kernel
            A kernel that has this one as its parameter ``kernel``.

        Examples
        --------
        >>> from skrkhs.kernels import Gaussian
        >>> kernel = Gaussian(length_scale=500.0).on_sphere([0, 1])
        >>> kernel([[0.0, 179.0]], [[0.0, -179.0]]).round(3)
        array([[0.906]])
        """
        return OnSphere(self, columns, radius)

    def after(self, function: Callable[[Any], Any]) -> Kernel:
        """Return the composition k(T(x), T(x′)) with an input transformation T.

        Parameters
        ----------
        function : callable
            The transformation T. It gets an array, and maps each sample independently.

        Returns
        -------
        Kernel
            A kernel that has this one as its parameter ``kernel``.

        Examples
        --------
        >>> import numpy as np
        >>> from skrkhs.kernels import Linear
        >>> Linear(coef0=0).after(np.log10)([[100.0]], [[1000.0]])
        array([[6.]])
        """
        return After(self, function)

    def with_imputation(
        self,
        fill_value: ArrayLike | None = None,
        indicator_scale: ArrayLike | None = None,
    ) -> Kernel:
        """Return this kernel on imputed values and their missingness indicators.

        It is k(x̃, x̃′) exp(−Σⱼ |mⱼ − m′ⱼ| / sⱼ), where x̃ is x with each NaN filled
        and mⱼ is 1 where xⱼ is NaN. It is positive semidefinite, and equals k on
        complete samples.

        Parameters
        ----------
        fill_value : float or array-like of shape (n_features,), default=None
            The value for each column. If None, an estimator's ``fit`` uses the
            training medians, and a direct call uses 0.
        indicator_scale : float or array-like of shape (n_features,), default=None
            The scale s. ``inf`` drops an indicator. If None, it is half the number of
            numeric features that the kernel reads.

        Returns
        -------
        Kernel
            A kernel that has this one as its parameter ``kernel``.

        Examples
        --------
        >>> from math import nan
        >>> from skrkhs.kernels import Gaussian
        >>> Gaussian().with_imputation(5.0)([[nan]], [[nan], [5.0]]).round(3)
        array([[1.   , 0.135]])
        """
        return Imputed(self, fill_value, indicator_scale)

    def normalized(self) -> Kernel:
        """Return the kernel k(x, x′) / √(k(x, x) k(x′, x′)), or 0 where that is 0 / 0.

        Returns
        -------
        Kernel
            A kernel that has this one as its parameter ``kernel``.

        Examples
        --------
        >>> from skrkhs.kernels import Linear
        >>> Linear(coef0=0).normalized()([[3.0, 4.0]], [[10.0, 0.0]]).round(3)
        array([[0.6]])
        """
        return Normalized(self)

    def exp(self) -> Kernel:
        """Return the kernel exp(k(x, x′)).

        Returns
        -------
        Kernel
            A kernel that has this one as its parameter ``kernel``.

        Examples
        --------
        >>> from skrkhs.kernels import Linear
        >>> Linear(coef0=0).exp()([[1.0]]).round(3)
        array([[2.718]])
        """
        return Exp(self)

    def __add__(self, other: Any) -> Kernel:
        return Sum.join_operands(self, other)

    def __radd__(self, other: Any) -> Kernel:
        return Sum.join_operands(other, self)

    def __mul__(self, other: Any) -> Kernel:
        return Product.join_operands(self, other)

    def __rmul__(self, other: Any) -> Kernel:
        return Product.join_operands(other, self)

    def __pow__(self, exponent: int) -> Kernel:
        return Power(self, check_exponent(exponent, "A kernel's exponent"))


class SpectralKernel(Kernel):
    """A kernel that implements `SpectralMeasure` by sampling that measure exactly."""

    @abstractmethod
    def draw_frequencies(self, A: Any, sampler: QmcSampler) -> Array:
        """Return frequencies ω such that k(x, x′) = k(x, x) E cos(ω·(x − x′)).

        The shape is (sampler.n_draws, n_features).
        """

    def draw_spectral_sample(self, A: Any, sampler: QmcSampler) -> tuple[Array, Array]:
        frequencies = self.draw_frequencies(A, sampler)
        return frequencies, np.full(sampler.n_draws, self.compute_diagonal(A)[0])


@singledispatch
def convert_expression(
    kernel: Kernel, X: Any, samples: Samples, use_equivalents: bool = True
) -> Kernel:
    """Return a kernel with converted operands, and its columns bound to those of X.

    `expressions` registers the implementation for composite kernels. The kernel
    itself is never wrapped: its override of ``__call__`` or ``diag`` gets here
    through ``super()``, and expects the inherited formula.
    """
    return kernel


def check_kernel_samples(kernel: Kernel, X: Any, samples: Samples) -> None:
    """Raise if the converted form of X has infinity, or NaN that the kernel needs."""
    names = get_column_names(X)
    if columns := find_incomplete_columns(samples, names):
        required = kernel.get_complete_columns(get_n_features(samples))
        check_complete_columns(required & {*columns}, names, IMPUTATION_REMEDY)


def check_device_support(kernel: Kernel, like: Any) -> Kernel:
    """Return a converted kernel, or raise unless it runs on the device of ``like``."""
    if (device := backend.get_device(like)) and not kernel.runs_on_device:
        raise UnsupportedDeviceError(f"The kernel {kernel!r}", device)
    return kernel
