"""Why published weights could not be downloaded, and whether to try again."""

from collections.abc import Iterator
from urllib.error import HTTPError, URLError

from mixcore.errors import MixcoreError, PassingFault, TrainingError, first_line

_OFFLINE = (
    "For a worker without a network, fill its HF_HOME on a machine that has one and set "
    "HF_HUB_OFFLINE=1, or set pretrained to false."
)
_NETWORK_ERRORS = {"TransportError", "RequestException", "XetDownloadError"}
"""Matched by class name, since the hub's client has used three HTTP libraries."""


def explain(model: str, error: BaseException) -> MixcoreError | None:
    """The error to raise for a failed download. None if `error` is about something else."""
    causes = list(_causes(error))
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    status = next(filter(None, map(_status, causes)), None)
    failed = f"The weights of {model} could not be downloaded"
    if "OfflineModeIsEnabled" in kinds:
        return TrainingError(
            f"{failed}: HF_HUB_OFFLINE is set on the worker, and they are not in its HF_HOME. "
            "Put them there, unset it, or set pretrained to false."
        )
    if status in (401, 403):
        return TrainingError(
            f"{failed}: the hub refused access ({status}). Set HF_TOKEN on the worker to a valid "
            "token, of an account that has accepted the model's terms if it has any."
        )
    if status and (status in (408, 429) or status >= 500):
        return PassingFault(f"{failed}: the hub is unavailable ({status}). {_OFFLINE}")
    if status or "FileMetadataError" in kinds:
        answer = f"answered {status}" if status else "did not answer as a hub does"
        return TrainingError(f"{failed}: the server {answer}. Check the worker's HF_ENDPOINT.")
    unreachable = (ConnectionError, TimeoutError, URLError)
    if kinds & _NETWORK_ERRORS or any(isinstance(cause, unreachable) for cause in causes):
        reason = first_line(causes[-1])
        return PassingFault(f"{failed}: the hub could not be reached ({reason}). {_OFFLINE}")
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    if isinstance(error, HTTPError):  # A few of timm's weights come from plain URLs.
        return error.code
    return getattr(getattr(error, "response", None), "status_code", None)
