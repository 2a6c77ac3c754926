"""What the commands print and how they exit. Results go to stdout, and all else to stderr."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any

from mixcore.runtime.text import plain


class Exit(IntEnum):
    FAILED = 1
    MISTAKE = 2
    NO_SERVICE = 3
    STOPPED = 4
    """The job or the study was cancelled or paused from elsewhere."""


def one_line(text: str) -> str:
    return " ".join(plain(text).split())


def say(text: str, end: str = "\n") -> None:
    print(plain(text), end=end, flush=True)


def note(text: str) -> None:
    with suppress(OSError):  # A closed terminal must not keep a job from being paused.
        print(plain(text), file=sys.stderr, flush=True)


def say_json(value: Any) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2), flush=True)


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line for each row, never cut or wrapped, so that ids can be copied and grep works."""
    from rich.cells import cell_len, set_cell_size

    lines = [["" if it is None else one_line(str(it)) for it in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(map(set_cell_size, line, widths)).rstrip())


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
