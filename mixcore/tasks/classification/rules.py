"""The rules of classification."""

from mixcore.schemas.tasks import SOUND_FIELDS, Score, TaskRules

MIXUP = {"mix_method": "mixup", "alpha": 0.2}
STRONG_MIXUP = {"mix_method": "mixup", "alpha": 1.0}
CUTMIX, CUTOUT = {"mix_method": "cutmix"}, {"mix_method": "cutout"}

ONE_LABEL = (
    Score("accuracy", "accuracy"),
    Score("balanced_accuracy", "balanced accuracy"),
    Score("macro_f1", "macro F1"),
)
MANY_LABELS = (Score("map", "mAP"), *ONE_LABEL)

RULES = {
    name: TaskRules(scores, "cutmix", arms, unused_fields=SOUND_FIELDS)
    for name, scores, arms in (
        ("classification", ONE_LABEL, (CUTMIX, MIXUP, STRONG_MIXUP, CUTOUT)),
        ("multilabel", MANY_LABELS, (CUTMIX, MIXUP, CUTOUT)),
    )
}
