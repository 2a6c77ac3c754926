"""Tells a column of measurements from one of classes, and reads its numbers."""

import math
import re
from collections.abc import Collection

from mixcore.data.importer.layouts.tables import Cell

FEWEST_VALUES = 11
QUANTITY = re.compile(
    r"(^|[\W_])(age|count|price|cost|weight|mass|length|area|volume|angle|temperature|distance"
    r"|yield|bmi|score)s?($|[\W_])",
    re.I,
)
"""In a column's name. Whole numbers are otherwise taken for the numbers of classes."""
BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.I | re.A)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


class Numbers(dict[str, float]):
    """Each sample's number, by the sample's name."""


def is_measured(column: str, cells: Collection[Cell]) -> bool:
    """Whether it has many different values, nearly all numbers that are no class's number."""
    texts = {cell for cell in cells if isinstance(cell, str) and cell.lower() not in BLANKS}
    numbers = [it for it in read_numbers(texts).values() if it is not None]
    if len(set(numbers)) < FEWEST_VALUES or len(numbers) < 0.9 * len(texts):
        return False
    if QUANTITY.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", column)):
        return True
    return not all(map(float.is_integer, numbers)) and not _are_pairs_of_classes(texts)


def read_numbers(texts: Collection[str]) -> dict[str, float | None]:
    """None for a text that is no number. A comma is a decimal point, or else marks thousands."""
    thousands = all(_THOUSANDS.fullmatch(text) for text in texts if "," in text)
    plain = {
        it: it.replace(",", "" if thousands else ".").replace("\N{MINUS SIGN}", "-") for it in texts
    }
    numbers = {text: float(it) if _PLAIN.fullmatch(it) else math.nan for text, it in plain.items()}
    return {text: it if math.isfinite(it) else None for text, it in numbers.items()}


def ambiguous_comma(texts: Collection[str]) -> str | None:
    """An example such as 1,250, if no other number tells what its comma means."""
    marked = sorted(text for text in texts if "," in text)
    unclear = all(_THOUSANDS.fullmatch(it) and it.count(",") == 1 for it in marked)
    return marked[0] if marked and unclear and not any("." in it for it in texts) else None


def _are_pairs_of_classes(texts: Collection[str]) -> bool:
    """As in 3,15. No class is listed twice, and nearly every one also comes first or alone."""
    pairs = [text.split(",") for text in texts if "," in text]
    firsts, seconds = {text.split(",")[0] for text in texts}, {pair[1] for pair in pairs}
    return bool(pairs) and len(seconds - firsts) <= 1 and all(it[0] != it[1] for it in pairs)
