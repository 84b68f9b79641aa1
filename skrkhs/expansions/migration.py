"""Migrations of a pickled `RKHSFunction` from one format version to the next."""

from .._persistence import Migration, State
from .serialization import encode_function

#: The format of a pickle without a version number.
UNVERSIONED_FORMAT = 2


def migrate_v2_to_v3(state: State) -> State:
    """Convert the `Space` and the expansion objects of format 2 to plain data.

    Pickle restores those objects without calling their constructors. Only their
    constructors' arguments are read, which discards the cached prepared inputs and
    the cached factors of a Mercer series.
    """
    return encode_function(state["_space"], state["_terms"], state["_shape"])


MIGRATIONS: dict[int, Migration] = {2: migrate_v2_to_v3}
