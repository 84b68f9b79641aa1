"""Type aliases and the float64 machine epsilon."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
#: Validated input: a float64 matrix, a CSR array, or an array of objects.
type Samples = Any

EPS = float(np.finfo(np.float64).eps)
