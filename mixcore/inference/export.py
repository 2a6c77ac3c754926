"""`model.onnx`: the whole way from a decoded input to its scores, with the model's card."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from mixcore.errors import StorageError, first_line
from mixcore.inference.onnx import open_session
from mixcore.inference.predictor import Predictor
from mixcore.models.file import KEY
from mixcore.runtime.storage import write_file

TOLERANCE = 1e-3
"""The most that a score may differ between torch and onnxruntime."""
MAX_BYTES = 2**31
"""The limit on one protobuf message."""


def write_onnx(path: Path, graph: nn.Module, predictor: Predictor) -> None:
    name = predictor.card.model
    if sum(tensor.nbytes for tensor in graph.state_dict().values()) >= MAX_BYTES:
        raise StorageError(f"{name} is over 2 GiB, which is more than one ONNX file can hold.")
    try:
        content = _convert(graph, predictor)
        gap = _gap(open_session(content, torch.get_num_threads()), graph, predictor)
    except Exception as error:  # The exporter and onnxruntime each have a tree of their own.
        reason = first_line(error.__cause__ or error)
        raise StorageError(f"{name} cannot be exported to ONNX: {reason}") from error
    if not gap <= TOLERANCE:
        raise StorageError(f"As ONNX, {name} gives scores that are off by {gap:.2g}.")
    write_file(path, content)


def _convert(graph: nn.Module, predictor: Predictor) -> bytes:
    with _quietly():
        program = torch.onnx.export(
            graph,
            (torch.from_numpy(predictor.examples(2)),),
            input_names=[predictor.input_name],
            output_names=[predictor.output_name],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.model.metadata_props.update(
        {
            KEY: predictor.card.model_dump_json(),
            "task": predictor.card.task,
            "classes": json.dumps(predictor.card.classes),
            "preprocessing": predictor.preprocessing,
        }
    )
    if thresholds := predictor.card.thresholds:
        program.model.metadata_props["thresholds"] = json.dumps(thresholds)
    return bytes(program.model_proto.SerializeToString())


@torch.inference_mode()
def _gap(session: Any, graph: nn.Module, predictor: Predictor) -> float:
    """The largest difference in a score, at batch sizes other than the one that was traced."""
    gaps = [
        session.run(None, {predictor.input_name: batch})[0] - graph(torch.from_numpy(batch)).numpy()
        for batch in map(predictor.examples, (1, 3))
    ]
    return float(np.abs(np.concatenate(gaps)).max())


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter's internal warnings, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
