"""Progress on stderr: a bar in a terminal, and elsewhere a line now and then."""

import sys
import time
from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from mixcore.cli.display.output import note, one_line

LINE_SECONDS = 10


class Bar:
    def __init__(self) -> None:
        console = Console(stderr=True, force_terminal=sys.stderr.isatty())
        label = TextColumn("{task.description}", markup=False)
        columns = BarColumn(24), TaskProgressColumn(), label
        self._live = console.is_interactive
        self._bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("", total=None)
        self._said, self._due = "", 0.0

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            with suppress(OSError):  # The terminal was closed, and the job is yet to be paused.
                self._bar.stop()

    def show(self, text: str, done: int = 0, total: int | None = None) -> None:
        self._bar.update(self._task, description=one_line(text), completed=done, total=total)
        if not self._live and text != self._said and time.monotonic() >= self._due:
            # What has no measure yet is a passing stage, and should not hold up the first figure.
            self._said, self._due = text, time.monotonic() + (LINE_SECONDS if total else 0)
            note(one_line(text))
