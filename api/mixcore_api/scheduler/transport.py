"""Celery's filesystem transport, with messages that appear whole."""

import json
import time
import uuid
from pathlib import Path
from typing import Any

from kombu.transport import filesystem


class AtomicChannel(filesystem.Channel):
    def _put(self, queue: str, payload: Any, **options: Any) -> None:  # type: ignore[override]
        # kombu writes in place, and a reader that meets the empty file drops its connection.
        partial = Path(self.data_folder_out, f"{time.monotonic_ns()}_{uuid.uuid4()}")
        partial.write_text(json.dumps(payload))
        partial.rename(f"{partial}.{queue}.msg")


class Transport(filesystem.Transport):
    Channel = AtomicChannel
