"""The ``warm_start`` parameter of the CV estimators."""

from .._data.parameters import check_choice
from .._persistence import State, restore_record
from ..tuning.warm_start import SearchState


class WarmStartMixin:
    """Keeps the end of the last search, as plain data that a pickle can hold."""

    warm_start: bool

    _search_state: State | None = None

    def _get_warm_start(self) -> SearchState | None:
        """Validate ``warm_start``, and return the state at which to resume, if any."""
        check_choice(self.warm_start, "warm_start", (True, False))
        if not self.warm_start or self._search_state is None:
            return None
        return restore_record(self._search_state)

    def _set_search_state(self, state: SearchState | None) -> None:
        self._search_state = None if state is None else state.to_state()


def copy_search_state(source: WarmStartMixin, target: WarmStartMixin) -> None:
    """Let ``target`` resume the last search of ``source``."""
    target._search_state = source._search_state
