"""What running work says about itself, in the order that it happens."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from mixcore.records import Hardware, ImportProgress, MetricRow, Progress

Outcome = Literal["succeeded", "failed", "interrupted", "out_of_memory", "fault"]


class Started(BaseModel):
    kind: Literal["started"] = "started"
    spec: dict[str, Any]
    hardware: Hardware
    step: int
    """Where this attempt begins. Rows that earlier attempts measured past it no longer count."""


class Progressed(BaseModel):
    kind: Literal["progressed"] = "progressed"
    progress: Progress


class Importing(BaseModel):
    kind: Literal["importing"] = "importing"
    progress: ImportProgress


class Preparing(BaseModel):
    """A job is building the cache that it will read."""

    kind: Literal["preparing"] = "preparing"
    progress: ImportProgress


class Measured(BaseModel):
    kind: Literal["step", "epoch"]
    step: int
    row: MetricRow


class Checkpointed(BaseModel):
    kind: Literal["checkpointed"] = "checkpointed"
    file: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    """Its name in the attempt's folder."""


class Warned(BaseModel):
    kind: Literal["warned"] = "warned"
    warnings: list[str]


class Ended(BaseModel):
    """`failed` is the work's own error. A `fault` is the machinery's, and is worth a retry."""

    kind: Literal["ended"] = "ended"
    outcome: Outcome
    result: dict[str, Any] | None = None
    error: str | None = None


Report = Started | Progressed | Importing | Preparing | Measured | Checkpointed | Warned | Ended
Reporter = Callable[[Report], None]
