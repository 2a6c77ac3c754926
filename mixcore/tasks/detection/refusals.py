"""The options that detection cannot honour. The API asks too, so this imports no numpy."""

from mixcore.methods import method_names
from mixcore.spec import JobSpec

METHODS = ("none", "mixup", "cutmix")
UNUSED = (
    "width",
    "dropout",
    "label_smoothing",
    "fit_head",
    "label_noise",
    "probes",
    "sample_rate",
    "clip_seconds",
)
CLASSIFIERS_ONLY = ("fastnet", "fastnet_xl", "preact_resnet18")
ONE_SCALE = (
    *("vit_", "deit_", "deit3_", "beit_", "beitv2_", "eva_", "eva02_", "flexivit_", "cait_"),
    *("xcit_", "convit_", "crossvit_", "mixer_", "resmlp_", "gmlp_", "swin_", "swinv2_"),
)
"""The usual families that have no pyramid of channels-first maps. A worker finds any others."""
SMALLEST_SIDE = 64


def refusal(spec: JobSpec) -> tuple[str, str] | None:
    """A field that detection cannot honour, and why."""
    for name in () if spec.mix_method == "auto" else method_names(spec.mix_method):
        if name not in METHODS:
            return "mix_method", f"{name} cannot move boxes. Detection takes {', '.join(METHODS)}."
    if spec.model in CLASSIFIERS_ONLY:
        return "model", f"{spec.model} cannot be a detector's backbone. Use auto or a timm model."
    if spec.model.startswith(ONE_SCALE):
        return "model", (
            f"{spec.model} cannot be a detector's backbone, which gives feature maps at strides "
            "8, 16 and 32. Choose one like resnet18 or convnext_tiny."
        )
    if spec.image_size and spec.image_size < SMALLEST_SIDE:
        return "image_size", f"Detection needs an image_size of at least {SMALLEST_SIDE}."
    given: dict[str, object] = {
        "start_size": spec.start_size not in (None, spec.image_size),
        "augment.erase": spec.augment.erase,
        "augment.mask": spec.augment.mask,
    }
    given |= {name: getattr(spec, name) for name in UNUSED}
    for name in filter(given.get, given):
        return name, f"{name} does not apply to detection. Leave it out."
    return None
