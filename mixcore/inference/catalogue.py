"""The tasks that a model file can name."""

from mixcore.errors import StorageError
from mixcore.inference.detection import Detection
from mixcore.inference.tasks import Classification, Multilabel, Speech, SpeechMultilabel
from mixcore.models.file import ModelCard

TASKS: dict[str, type[Classification]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "speech": Speech,
    "speech_multilabel": SpeechMultilabel,
    "detection": Detection,
}


def task_of(card: ModelCard) -> Classification:
    if card.task not in TASKS:
        raise StorageError(f"This release cannot run a {card.task[:100]!r} model. Upgrade mixcore.")
    return TASKS[card.task](card)
