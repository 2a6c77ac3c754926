"""Every error that mixcore raises on purpose. Each message is a sentence for the user."""

from collections.abc import Iterable
from difflib import get_close_matches


class MixcoreError(Exception):
    """The root of the tree."""


class InvalidInput(MixcoreError, ValueError):
    """An argument or a setting is wrong."""


class DataError(MixcoreError):
    """A dataset cannot be imported or read."""


class TrainingError(MixcoreError):
    """A job cannot go on, and running it again would not help."""


class PassingFault(MixcoreError):
    """Something outside mixcore is unavailable, and trying again may help."""


class StorageError(MixcoreError):
    """A file cannot be written, or is not in a format that this release reads."""


class ServiceError(MixcoreError):
    """The service refused a request, or could not be reached (`status` is then None)."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def suggest(name: str, options: Iterable[str]) -> str:
    """A sentence naming the option nearest to a mistyped `name`, or nothing."""
    nearest = get_close_matches(name.lower()[:100], list(options), n=1, cutoff=0.65)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def first_line(error: BaseException) -> str:
    """Of another library's message, to be quoted in one of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".")[:500]
