"""Progress callbacks for long work, such as an import or the building of a cache."""

import time
from collections.abc import Callable

from mixcore.schemas.responses import ImportProgress

REPORT_SECONDS = 0.5
"""The least time between reports, each of which costs the API a commit."""

OnProgress = Callable[[str, int, int | None], None]
"""Takes a stage, how much of it is done, and how much there is."""


def throttled(report: Callable[[ImportProgress], object]) -> OnProgress:
    """Passes on each new stage at once, and otherwise two reports a second."""
    last, due = "", 0.0

    def on_progress(stage: str, done: int, total: int | None) -> None:
        nonlocal last, due
        if stage != last or time.monotonic() >= due:
            last, due = stage, time.monotonic() + REPORT_SECONDS
            report(ImportProgress(stage=stage, done=done, total=total))

    return on_progress
