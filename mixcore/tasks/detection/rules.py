"""The rules of detection. `defaults.py` has the rest of its recipe."""

from collections.abc import Iterator

from mixcore.schemas.job import JobSpec
from mixcore.schemas.methods import method_names
from mixcore.schemas.tasks import FieldError, Parent, Score, TaskRules

BOX_METHODS = ("none", "mixup", "cutmix")
UNUSED = (
    *("width", "dropout", "label_smoothing", "fit_head", "label_noise", "probes"),
    *("sample_rate", "clip_seconds", "augment.erase", "augment.mask", "balance"),
)
CLASSIFIERS_ONLY = ("fastnet", "fastnet_xl", "preact_resnet18")
ONE_SCALE = (
    *("vit_", "deit_", "deit3_", "beit_", "beitv2_", "eva_", "eva02_", "flexivit_", "cait_"),
    *("xcit_", "convit_", "crossvit_", "mixer_", "resmlp_", "gmlp_", "swin_", "swinv2_"),
)
"""The usual families that have no pyramid of channels-first maps. A worker finds any others."""
NO_BACKBONE = (
    "cannot be a detector's backbone, which takes images of any size and gives feature maps at "
    "strides 8, 16 and 32. Choose one like resnet18 or convnext_tiny."
)
SMALLEST_SIDE = 64


def _errors(spec: JobSpec, parent: Parent | None) -> Iterator[FieldError]:
    for name in () if spec.mix_method == "auto" else method_names(spec.mix_method):
        if name not in BOX_METHODS:
            choices = ", ".join(BOX_METHODS)
            yield "mix_method", f"{name} cannot move boxes. Detection takes {choices}."
    field, model = ("init_from", parent.model) if parent else ("model", spec.model)
    if model in CLASSIFIERS_ONLY or model.startswith(ONE_SCALE):
        advice = " Train the earlier job with such a model." if parent else ""
        yield field, f"{model} {NO_BACKBONE}{advice}"
    if spec.image_size and spec.image_size < SMALLEST_SIDE:
        yield "image_size", f"Detection needs an image_size of at least {SMALLEST_SIDE}."
    if spec.start_size not in (None, spec.image_size):
        yield "start_size", "start_size does not apply to detection. Leave it out."


RULES = {
    "detection": TaskRules(
        scores=(
            Score("map", "mAP", is_class_mean=True),
            Score("map50", "mAP at IoU 0.5", is_class_mean=True),
        ),
        method="mixup",
        alphas={"mixup": 1.5},
        study_arms=({"mix_method": "mixup", "alpha": 1.5}, {"mix_method": "cutmix"}),
        unused_fields=dict.fromkeys(UNUSED, "does not apply to detection"),
        other_errors=_errors,
        transfers=False,
    )
}
