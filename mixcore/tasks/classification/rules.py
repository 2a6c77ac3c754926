"""The rules of classification."""

from mixcore.schemas.tasks import SOUND_FIELDS, Score, TaskRules

MIXUP = {"mix_method": "mixup", "alpha": 0.2}
STRONG_MIXUP = {"mix_method": "mixup", "alpha": 1.0}
CUTMIX, CUTOUT = {"mix_method": "cutmix"}, {"mix_method": "cutout"}

ACCURACY = Score("accuracy", "accuracy")
BALANCED_ACCURACY = Score("balanced_accuracy", "balanced accuracy", is_class_mean=True)
MACRO_F1 = Score("macro_f1", "macro F1", is_class_mean=True)
AUROC = Score("auroc", "AUROC", is_class_mean=True)
MAP = Score("map", "mAP", is_class_mean=True)
ONE_LABEL = (ACCURACY, BALANCED_ACCURACY, MACRO_F1, AUROC, MAP)
MANY_LABELS = (MAP, ACCURACY, BALANCED_ACCURACY, MACRO_F1, AUROC)
RANKING_METRICS = (AUROC.name, MAP.name)
THRESHOLD_METRICS = (ACCURACY.name, BALANCED_ACCURACY.name, MACRO_F1.name)
MANY_LABELS_UNUSED = {"balance": "is for one label, and these classes each get a threshold instead"}

RULES = {
    name: TaskRules(scores, "cutmix", arms, unused_fields=SOUND_FIELDS | unused)
    for name, scores, arms, unused in (
        ("classification", ONE_LABEL, (CUTMIX, MIXUP, STRONG_MIXUP, CUTOUT), {}),
        ("multilabel", MANY_LABELS, (CUTMIX, MIXUP, CUTOUT), MANY_LABELS_UNUSED),
    )
}
