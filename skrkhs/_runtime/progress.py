"""Progress bars, which are shown only inside a call with ``verbose`` set."""

from collections.abc import Iterable
from contextvars import ContextVar

lazy from tqdm import tqdm

#: Whether the current call shows progress bars.
show_progress: ContextVar[bool] = ContextVar("show_progress", default=False)


def track_progress[Step](
    steps: Iterable[Step], label: str | None, total: int | None = None
) -> Iterable[Step]:
    """Wrap ``steps`` in a progress bar, if ``label`` and `show_progress` are set."""
    if label is None or not show_progress.get():
        return steps
    return tqdm(steps, desc=label, total=total)
