"""The rules of regression."""

from mixcore.schemas.tasks import SOUND_FIELDS, Score, TaskRules

UNUSED = dict.fromkeys(
    ("label_smoothing", "label_noise", "probes", "balance"), "does not apply to regression"
)

RULES = {
    "regression": TaskRules(
        scores=(
            Score("r2", "R²", is_share=False),
            Score("mae", "MAE", higher_is_better=False, is_share=False),
        ),
        method="mixup",
        study_arms=({"mix_method": "mixup", "alpha": 0.2}, {"mix_method": "cutmix"}),
        unused_fields=UNUSED | SOUND_FIELDS,
    )
}
