"""The files that a job leaves: its ranks' logs and its artifacts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mixcore.runtime.storage import ARTIFACTS, MODEL_FILE, Storage
from mixcore.schemas.predictions import ONNX_FILE
from mixcore_api.db.tables import JobRow
from mixcore_api.errors import NotFound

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
    if name == MODEL_FILE and job.state == "succeeded":
        raise FileNotFoundError(files.attempt(job.id, job.attempt) / ARTIFACTS / name)
    offered = ", ".join(sorted({*present, ONNX_FILE}))
    why = f"It has {offered}." if present else f"Its state is {job.state}."
    raise NotFound(f"{job} has no artifact {name[:100]!r}. {why}")


class LogReader:
    """The output of a job's ranks, with a header line wherever the source changes."""

    def __init__(self, files: Storage) -> None:
        self._files = files
        self._offsets: dict[tuple[int, int], int] = {}
        self._source: tuple[int, int] | None = None

    def read(self, job: JobRow, final: bool = True) -> Iterator[bytes]:
        """What is new since the last call. A line waits for its end, unless this is `final`."""
        for attempt in range(1, job.attempt + 1):
            found = self._files.attempt(job.id, attempt).glob("rank-*.log")
            for rank in sorted(int(file.stem.removeprefix("rank-")) for file in found):
                path, source = self._files.log(job.id, attempt, rank), (attempt, rank)
                if final and source not in self._offsets:
                    yield self._header(source)
                # The job can be deleted while its log is being sent.
                with suppress(FileNotFoundError):
                    while chunk := self._next_lines(path, source, final):
                        yield self._header(source) + chunk

    def _next_lines(self, path: Path, source: tuple[int, int], final: bool) -> bytes:
        """The next chunk of a log. It reopens the file, so a slow client keeps no descriptor."""
        offset = self._offsets.get(source, 0)
        with path.open("rb") as log:
            log.seek(offset)
            chunk = log.read(_CHUNK_BYTES)
        end = chunk.rfind(b"\n") + 1
        unfinished = not end and len(chunk) < _CHUNK_BYTES
        if not chunk or (unfinished and not final):
            return b""
        chunk = chunk[:end] or chunk
        self._offsets[source] = offset + len(chunk)
        return chunk + b"\n" if unfinished else chunk

    def _header(self, source: tuple[int, int]) -> bytes:
        changed, self._source = source != self._source, source
        return b"==> attempt %d, rank %d <==\n" % source if changed else b""
