"""The tasks that a model file can name."""

from collections.abc import Callable

from mixcore.errors import StorageError
from mixcore.inference.tasks import Classification, Multilabel, Speech, SpeechMultilabel
from mixcore.models.file import ModelCard


def _detection(card: ModelCard) -> Classification:
    from mixcore.inference.detection import Detection  # Even beside ONNX, it needs torch.

    return Detection(card)


TASKS: dict[str, Callable[[ModelCard], Classification]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "speech": Speech,
    "speech_multilabel": SpeechMultilabel,
    "detection": _detection,
}


def task_of(card: ModelCard) -> Classification:
    if card.task not in TASKS:
        raise StorageError(f"This release cannot run a {card.task[:100]!r} model. Upgrade mixcore.")
    return TASKS[card.task](card)
