"""The lock around scikit-learn's input validation.

``check_array``, and every function that calls it, saves and restores the process-wide
warning filters. Two calls that overlap in threads restore them in the wrong order and
leave a filter installed, so such calls must hold this lock.
"""

from threading import RLock

VALIDATION_LOCK = RLock()
