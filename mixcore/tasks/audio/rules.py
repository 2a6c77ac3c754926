"""The rules of classifying sounds."""

from mixcore.schemas.tasks import TaskRules
from mixcore.tasks.classification.rules import (
    CUTMIX,
    MANY_LABELS,
    MANY_LABELS_UNUSED,
    MIXUP,
    ONE_LABEL,
    STRONG_MIXUP,
)

RULES = {
    name: TaskRules(
        scores,
        method="mixup",
        study_arms=(MIXUP, STRONG_MIXUP, CUTMIX),
        unmixed_percent=10,
        unused_fields={"augment.flip": "would play a sound backwards"} | unused,
    )
    for name, scores, unused in (
        ("speech", ONE_LABEL, {}),
        ("speech_multilabel", MANY_LABELS, MANY_LABELS_UNUSED),
    )
}
