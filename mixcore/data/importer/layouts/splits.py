"""The ways that people spell the name of a split."""

import re
from collections.abc import Sequence
from posixpath import commonpath, dirname

from mixcore.schemas.dataset import Split

SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
SPLIT_NAME = re.compile(
    rf"(?:.*[-_ ])?({'|'.join(SPLIT_WORDS)})(?:[-_ ]?(?:set|data|images|split|list|\d+))?"
)


def split_named(name: str) -> Split | None:
    """The split that `name` ends with, if any. This is strict, since it could be a class's."""
    match = SPLIT_NAME.fullmatch(name.lower())
    return SPLIT_WORDS[match[1]] if match else None


def wrapper_of(paths: Sequence[str]) -> str:
    """The folder prefix that all `paths` share, whose names say nothing about splits."""
    shared = commonpath(set(map(dirname, paths)) or [""])
    return shared and f"{shared}/"


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_mentioned(path: str) -> Split | None:
    """The split named anywhere in a part of `path`, the last first, as in trainLabels.csv."""
    for name in reversed(path.split("/")):
        if len(found := {split_named(word) for word in words_of(name)} - {None}) == 1:
            return found.pop()
    return None
