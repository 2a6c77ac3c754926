"""The API's errors, each with its HTTP status. Each message is a sentence for the user."""

from mixcore.errors import MixcoreError


class Refusal(MixcoreError):
    status: int


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Invalid(Refusal):
    status = 422

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class Busy(Refusal):
    status = 429


class Unsupported(Refusal):
    status = 415


class Unavailable(Refusal):
    status = 503


class Full(Refusal):
    status = 507
