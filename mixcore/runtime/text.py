"""Keeping users' text inert in a terminal and a spreadsheet, and putting counts in words."""

import re

# Controls, marks that reorder text, and what stands for the bytes of a name that is not UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Escape the control characters in `text`, but for tabs and line breaks.

    Names come from anyone, and a terminal would obey their escapes.
    """
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def csv_cell(text: str) -> str:
    """Escape text that starts like a formula, which a spreadsheet would run."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def count(number: float, noun: str, plural: str = "") -> str:
    return f"{number:,.12g} {noun if number == 1 else plural or f'{noun}s'}"
