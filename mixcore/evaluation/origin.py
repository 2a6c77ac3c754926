"""Traces a model's file to the job that made it, whose other files tell what it trained on."""

from contextlib import suppress
from itertools import chain
from pathlib import Path

from mixcore.errors import StorageError
from mixcore.models.file import read_card
from mixcore.runtime.storage import ARTIFACTS, MODEL_FILE, Storage
from mixcore.schemas.model_card import ModelCard
from mixcore.training.lineage import TRAINED_ON_FILE


def find_original(file: Path, card: ModelCard, storage: Storage) -> Path | None:
    """The same model among a job's artifacts: in this machine's storage, or beside `file`.

    A card has the job's spec, with its import and its seed, so equal cards mean the same files.
    """
    pattern = f"objects/*/attempt-*/{ARTIFACTS}/{MODEL_FILE}"
    stored = storage.root.glob(pattern) if card.spec.get("dataset_id") else ()
    beside = [file.with_name(MODEL_FILE)] if file.with_name(TRAINED_ON_FILE).exists() else []
    for candidate in chain(stored, beside):
        with suppress(StorageError):
            if read_card(candidate) == card:
                return candidate
    return None
