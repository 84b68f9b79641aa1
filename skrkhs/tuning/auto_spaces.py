"""The search spaces among which ``kernel="auto"`` selects."""

import numpy as np

from .._data.column_statistics import compute_column_scales
from .._data.samples import as_dense, as_numeric, get_n_features
from ..kernels import Laplacian, Matern
from ..kernels.categories import count_categories
from ..kernels.encoding import Encoding
from .blocks import TuningData
from .encoded_space import EncodedSpace
from .screening import select_sparse_features
from .search_spaces import SearchSpace, SharedScaleSpace, compute_min_log_length_scales
from .spatial_space import SpatialSpace
from .warped_ard_space import WarpedArdSpace

# The cost of the ANOVA term grows with n_features, and beyond this it seldom helps.
_MAX_ANOVA_FEATURES = 40
# Beyond this, the samples of a block cannot determine a length scale per feature.
_MAX_ARD_FEATURES = 1000
# With fewer samples per feature, a shared length scale may predict better than ARD.
_MIN_ARD_SAMPLES_PER_FEATURE = 30
# At longer length scales the Laplacian kernel is additive, and has no interactions.
_MAX_LAPLACIAN_SCALE_FACTOR = 10
# The orders of the Matérn kernels that have a state-space model.
_STATE_SPACE_NUS = (0.5, 1.5, 2.5)


def build_auto_spaces(
    data: TuningData,
    encoding: Encoding,
    needs_structure: bool,
    is_cross_fitted: bool = False,
) -> list[SearchSpace]:
    """Return the spaces to search, or none if all numeric features are constant.

    ``needs_structure`` says that the final fit is exact but not dense, so that the
    kernel should suit the state-space solver or a compressed Gram matrix.
    ``is_cross_fitted`` says that simple kernels take part anyway.
    """
    encoded = data._replace(X=encoding.transform_samples(data.X))
    spaces = _build_encoded_spaces(
        encoded, encoding.nominal_columns, needs_structure, is_cross_fitted
    )
    if encoding.is_identity:
        return spaces
    return [EncodedSpace(space, encoding) for space in spaces]


def _build_encoded_spaces(
    data: TuningData,
    categorical_features: list[int],
    needs_structure: bool,
    is_cross_fitted: bool,
) -> list[SearchSpace]:
    X, n_features = data.X, get_n_features(data.X)
    numeric_features = np.delete(np.arange(n_features), categorical_features)
    if len(numeric_features) == 0:
        return []
    X_numeric = as_numeric(X[:, numeric_features] if categorical_features else X)
    scales = compute_column_scales(X_numeric, data.weights)
    varying_numeric = numeric_features[scales < np.inf].tolist()
    varying_categorical = [
        j for j in categorical_features if count_categories(as_dense(X[:, [j]])) > 1
    ]
    n_varying = len(varying_numeric)
    if n_varying == 0:
        return []
    if needs_structure and n_varying == 1 and not categorical_features:
        return [
            SharedScaleSpace(Matern(nu=nu), scales, data) for nu in _STATE_SPACE_NUS
        ]
    if needs_structure and n_varying == n_features == 2:
        return [SpatialSpace(data, scales)]

    is_high_dimensional = n_varying > _MAX_ANOVA_FEATURES
    spaces: list[SearchSpace] = []
    if n_varying <= _MAX_ARD_FEATURES or categorical_features:
        include_anova = not is_high_dimensional
        spaces.append(
            WarpedArdSpace(
                data,
                varying_numeric,
                varying_categorical,
                include_anova,
                is_cross_fitted,
            )
        )
    if is_high_dimensional:
        indices = select_sparse_features(X_numeric[:, scales < np.inf], data.y)
        if selected := [varying_numeric[index] for index in indices]:
            spaces.append(
                WarpedArdSpace(
                    data, selected, varying_categorical, True, is_cross_fitted
                )
            )
    if categorical_features:
        return spaces
    has_few_samples = data.n_samples < _MIN_ARD_SAMPLES_PER_FEATURE * n_varying
    if has_few_samples and not (is_high_dimensional or is_cross_fitted):
        limit = compute_min_log_length_scales(
            X_numeric[:, varying_numeric], scales[varying_numeric]
        ).min()
        spaces.append(
            SharedScaleSpace(Matern(nu=2.5), scales, data, min_log_length_scale=limit)
        )
    if is_high_dimensional:
        spaces.append(SharedScaleSpace(Matern(nu=2.5), scales, data))
        # The features of spectra and images often share one unit.
        unit_scales = np.where(scales < np.inf, 1.0, np.inf)
        spaces.append(SharedScaleSpace(Matern(nu=2.5), unit_scales, data))
        spaces += [
            SharedScaleSpace(Laplacian(), units, data, _MAX_LAPLACIAN_SCALE_FACTOR)
            for units in (scales, unit_scales)
        ]
    return spaces
