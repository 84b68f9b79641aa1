"""Eigenfeatures under a continuous measure, by the Nyström quadrature method."""

import warnings
from collections.abc import Callable
from functools import reduce

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._typing import Array
from ..kernels.sampling import draw_sobol_points
from ..measures import Measure
from .operator import Eigenfeatures

# The finest rule has this many nodes per component, clipped to the range below.
_NODES_PER_COMPONENT = 16
_FINEST_RULE_SIZE_RANGE = 2048, 4096
# Fewer nodes per component cannot resolve the last one, so this overrides the range.
_MIN_NODES_PER_COMPONENT = 4
# The number of times that the coarsest rule is doubled.
_MAX_REFINEMENTS = 3
# Refinement stops when the eigenvalues change by less than this fraction of the trace.
_CONVERGENCE_RTOL = 1e-12
# A larger relative change in the last refinement causes a warning.
_WARNING_RTOL = 0.05
# In more dimensions, a tensor grid would have too few nodes on each axis.
_MAX_GRID_DIMENSIONS = 3


def refine_quadrature(
    solve_rule: Callable[[Array, Array], Eigenfeatures],
    marginals: list[Measure],
    active_columns: list[int],
    n_components: float,
) -> tuple[Array, Array, Eigenfeatures]:
    """Double the number of nodes until the eigenvalues converge, or up to a limit.

    Returns the last rule's nodes (n_nodes, n_features), which are 0 outside
    ``active_columns``, its weights (n_nodes,), and ``solve_rule(nodes, weights)``.
    The last change in the eigenvalues is added to that result's ``residual_trace``.
    """
    max_nodes = np.clip(_NODES_PER_COMPONENT * n_components, *_FINEST_RULE_SIZE_RANGE)
    max_nodes = int(max(max_nodes, _MIN_NODES_PER_COMPONENT * n_components))
    active_marginals = [marginals[column] for column in active_columns]
    previous = np.empty(0)
    for n_halvings in range(_MAX_REFINEMENTS, -1, -1):
        coordinates, weights = _build_rule(active_marginals, max_nodes // 2**n_halvings)
        nodes = np.zeros((len(weights), len(marginals)))
        nodes[:, active_columns] = coordinates
        result = solve_rule(nodes, weights)
        eigenvalues = result.eigenvalues
        n_common = min(len(previous), len(eigenvalues))
        change = abs(eigenvalues[:n_common] - previous[:n_common]).sum()
        if n_components >= 1 or n_common == 0:
            change += eigenvalues[n_common:].sum()
        if change <= _CONVERGENCE_RTOL * result.trace:
            break
        previous = eigenvalues
    if change > _WARNING_RTOL * eigenvalues.sum():
        warnings.warn(
            f"{len(nodes):,} quadrature nodes do not resolve the kernel: its "
            f"eigenvalues still change by {change / eigenvalues.sum():.0%}. Use a "
            "longer length scale, a kernel with a closed form, or a large sample of "
            "the measure as X.",
            ConvergenceWarning,
            stacklevel=2,
        )
    residual_trace = result.residual_trace + float(change)
    return nodes, weights, result._replace(residual_trace=residual_trace)


def _build_rule(marginals: list[Measure], n_nodes: int) -> tuple[Array, Array]:
    """Return about ``n_nodes`` tensor-grid or Sobol nodes, with weights of sum 1."""
    n_dimensions = len(marginals)
    if n_dimensions > _MAX_GRID_DIMENSIONS:
        quantiles = draw_sobol_points(n_nodes, n_dimensions, seed=0)
        columns = [
            marginal.compute_quantiles(levels)
            for marginal, levels in zip(marginals, quantiles.T, strict=True)
        ]
        return np.column_stack(columns), np.full(n_nodes, 1 / n_nodes)
    nodes_per_axis = round(n_nodes ** (1 / n_dimensions))
    rules = [marginal.build_quadrature_rule(nodes_per_axis) for marginal in marginals]
    axis_nodes, axis_weights = zip(*rules, strict=True)
    grid = np.stack(np.meshgrid(*axis_nodes, indexing="ij"), axis=-1)
    weights = reduce(np.multiply.outer, axis_weights).ravel()
    return grid.reshape(-1, n_dimensions), weights / weights.sum()
