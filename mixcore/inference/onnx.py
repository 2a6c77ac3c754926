"""A model that runs in onnxruntime, on the CPU."""

import os
from pathlib import Path
from typing import Any

from mixcore.errors import InvalidInput, StorageError
from mixcore.inference.model import Model
from mixcore.inference.predictor import Array
from mixcore.models.file import parse_card
from mixcore.runtime.resources import cores


def open_session(content: bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Spinning threads would take the cores from the decoding of the next batch.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class OnnxModel(Model):
    def __init__(self, path: Path) -> None:
        threads = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or cores())
        try:
            self.session = open_session(path.read_bytes(), threads)
        except Exception as error:  # onnxruntime's errors share no type.
            raise StorageError(f"{path} is missing, or is not an ONNX file.") from error
        super().__init__(parse_card(self.session.get_modelmeta().custom_metadata_map, path))

    def run(self, batch: Array) -> Array:
        outputs: Array = self.session.run(None, {self.predictor.input_name: batch})[0]
        return outputs

    def export_onnx(self, path: str | Path) -> Path:
        raise InvalidInput("This model is ONNX already. Export from its model.safetensors.")
