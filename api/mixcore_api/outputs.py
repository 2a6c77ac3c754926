"""The files that a job leaves: its ranks' logs and its artifacts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mixcore.predictions import ONNX_FILE
from mixcore.storage import ARTIFACTS, Storage
from mixcore_api.refusals import NotFound
from mixcore_api.tables import JobRow

_CHUNK_BYTES = 1 << 16


def artifacts(files: Storage, job: JobRow) -> dict[str, Path]:
    if job.state != "succeeded":
        return {}
    found = sorted((files.attempt(job.id, job.attempt) / ARTIFACTS).glob("[!.]*"))
    return {file.name: file for file in found if file.is_file()}


def artifact(files: Storage, job: JobRow, name: str) -> Path:
    present = artifacts(files, job)
    if name in present:
        return present[name]
    offered = ", ".join(sorted({*present, ONNX_FILE}))
    why = f"It has {offered}." if present else f"Its state is {job.state}."
    raise NotFound(f"{job} has no artifact {name[:100]!r}. {why}")


def logs(files: Storage, job: JobRow) -> Iterator[bytes]:
    for attempt in range(1, job.attempt + 1):
        found = files.attempt(job.id, attempt).glob("rank-*.log")
        for rank in sorted(int(file.stem.removeprefix("rank-")) for file in found):
            # The job can be deleted while its log is being sent.
            with suppress(FileNotFoundError), files.log(job.id, attempt, rank).open("rb") as log:
                last = f"==> attempt {attempt}, rank {rank} <==\n".encode()
                yield last
                while chunk := log.read(_CHUNK_BYTES):
                    yield (last := chunk)
                if not last.endswith(b"\n"):
                    yield b"\n"
