"""Checkpoints: a tree of tensors and plain values in one safetensors file, with no pickle."""

import json
import logging
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from mixcore.runtime.storage import check_version, write_file
from mixcore.schemas.messages import Checkpointed, Report, Reporter

VERSION = 1

State = dict[str, Any]
log = logging.getLogger(__name__)


class CheckpointWriter:
    """Writes one checkpoint at a time, off the training thread."""

    def __init__(self, folder: Path, on_written: Callable[[Path], None]) -> None:
        self.folder, self.on_written = folder, on_written
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None

    def save(self, step: int, state: State) -> None:
        self.wait()
        tensors: dict[str, Tensor] = {}
        tree = json.dumps({"version": VERSION, "state": _pack(state, tensors)})
        tensors["tree"] = torch.frombuffer(bytearray(tree.encode()), dtype=torch.uint8)
        self._writing = self._thread.submit(self._write, step, tensors)

    def wait(self) -> None:
        """Wait for the write under way, and raise what it raised."""
        if self._writing:
            self._writing.result()

    def _write(self, step: int, tensors: dict[str, Tensor]) -> None:
        data = save(tensors)
        path = self.folder / f"checkpoint-{step}-{_checksum(data)}.safetensors"
        write_file(path, data)
        self.on_written(path)


def keeping_newest(folder: Path, count: int = 2) -> Reporter:
    """A reporter that deletes all but the last few of the checkpoints that it is told of."""
    files: list[str] = []

    def report(report: Report) -> None:
        if isinstance(report, Checkpointed):
            files.append(report.file)
            if len(files) > count:
                (folder / files.pop(0)).unlink(missing_ok=True)

    return report


def load_newest(paths: Sequence[Path]) -> State | None:
    """The state in the first of `paths` that is whole."""
    for path in paths:
        data = path.read_bytes() if path.exists() else None
        if data is None or not path.stem.endswith(_checksum(data)):
            log.warning("%s is damaged or missing. Falling back to the one before.", path.name)
            continue
        tensors = load(data)
        tree = json.loads(tensors["tree"].numpy().tobytes())
        check_version("The checkpoint", tree["version"], VERSION)
        state: State = _unpack(tree["state"], tensors)
        return state
    return None


def _checksum(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"


def _pack(value: Any, tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON, with a copy of each of its tensors moved to `tensors`."""
    if isinstance(value, Tensor):
        copy = value.detach().to("cpu", copy=True)
        name = str(len(tensors))
        # Memory order is kept: it decides which kernels run, and so the last bits of each sum.
        tensors[name] = copy.as_strided([copy.numel()], [1])
        return {"tensor": name, "shape": copy.shape, "strides": copy.stride()}
    if isinstance(value, dict):
        return {"items": [[key, _pack(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_pack(item, tensors) for item in value]
    return value


def _unpack(value: Any, tensors: dict[str, Tensor]) -> Any:
    match value:
        case {"tensor": name, "shape": shape, "strides": strides}:
            return tensors[name].clone().as_strided(shape, strides)
        case {"items": items}:
            return {key: _unpack(item, tensors) for key, item in items}
        case list():
            return [_unpack(item, tensors) for item in value]
    return value
