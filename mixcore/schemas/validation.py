"""Pydantic's errors, reworded as one plain message for each field."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any

Error = Mapping[str, Any]

MAX_FIELDS = 20
MAX_MESSAGE = 1000
_PLACES = ("body", "query", "path", "header")
_UNION_BRANCH = re.compile(r"(str|int|float|bool|constrained-\w+|.*\[.*)$")
_PATTERNS = {
    "dataset": "Use letters, digits, spaces, '.', '_' and '-', and start with a letter or digit.",
    "model": "Use a name from GET /v1/models. Paths, hf-hub: and local-dir: are not supported.",
    "init_from": "Must be the id of a job: 16 hexadecimal digits.",
    "dataset_id": "Must be the id of an import: 16 hexadecimal digits.",
    "cursor": "Pass the `next` of the page before, unchanged.",
}
_PATTERNS |= {"name": _PATTERNS["dataset"], "id": _PATTERNS["dataset_id"]}


def explain(errors: Iterable[Error]) -> dict[str, str]:
    """Messages by field. One about the input as a whole is under the empty name."""
    by_field = defaultdict(list)
    for error in errors:
        by_field[_field(error)].append(error)
    fields = list(by_field)[:MAX_FIELDS]
    return {field: _message(field, by_field[field]) for field in fields}


def summary(messages: Mapping[str, str]) -> str:
    return " ".join(f"{field}: {text}" if field else text for field, text in messages.items())


def _field(error: Error) -> str:
    if error["type"] == "json_invalid":
        return ""
    parts = [str(part) for part in error["loc"]]
    if parts and parts[0] in _PLACES:
        del parts[0]
    return ".".join(takewhile(lambda part: not _UNION_BRANCH.match(part), parts))


def _message(field: str, errors: list[Error]) -> str:
    # A union fails once for each branch. The branch that got furthest is the one that was meant.
    best = max(errors, key=lambda error: (len(error["loc"]), not _is_wrong_type(error)))
    match best["type"]:
        case "json_invalid":
            return f"The body is not JSON: {best['ctx']['error']} at character {best['loc'][1]}."
        case "missing" | "model_attributes_type" if not field:
            return "The body must be a JSON object, sent as Content-Type: application/json."
        case "missing":
            return "This field is required."
        case "string_pattern_mismatch" if advice := _PATTERNS.get(field.removeprefix("base.")):
            return advice
        case "value_error":
            return str(best["ctx"]["error"])[:MAX_MESSAGE]
    meant = [best]
    if _is_wrong_type(best):
        meant = [error for error in errors if len(error["loc"]) == len(best["loc"])]
    texts = dict.fromkeys(str(error["msg"]).partition(", unable")[0] for error in meant)
    text = " or ".join(texts).replace(" or Input should be", " or").replace("dictionary", "object")
    return f"{text.replace('Input should', 'Must')}, got {ascii(best.get('input'))[:100]}."


def _is_wrong_type(error: Error) -> bool:
    return bool(error["type"].endswith(("_type", "_parsing", "literal_error")))
