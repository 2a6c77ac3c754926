"""Plans a study's arms from its spec, and builds the spec of each arm's jobs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from sqlalchemy.orm import Session

from mixcore.schemas.job import JobSpec, is_tuned
from mixcore.schemas.measures import metrics
from mixcore.schemas.study import MAX_JOBS, ArmSettings, PlannedArm, StudySpec
from mixcore.schemas.tasks import DEFAULT_TASK, TASKS, rules_of
from mixcore.schemas.validation import explain
from mixcore_api.db.tables import StudyRow
from mixcore_api.errors import Invalid
from mixcore_api.jobs import lifecycle as jobs
from mixcore_api.jobs.run_key import MIXING, mixings, run_key

SHARED = (
    *("dataset", "dataset_id", "val_fraction", "test_fraction", "label_noise", "train_limit"),
    *("seed", "epochs", "devices", "keep", "probes", "attack_epsilon", "tags", "priority"),
    *("metric", "steps"),
)
"""The fields that all arms share, so that runs are paired, and queued and measured alike.

Many defaults follow `epochs`, so an arm that changed it would change the network too.
"""

TRIAL_FIELDS = {"image_size", "pretrained", "balance", "precision", "sample_rate", "clip_seconds"}
"""Besides those that rule a trial out, the fields that can change its winner."""

SMALL_SAMPLES, SMALL_ARMS = 5000, 2
"""Below so many samples, a study gets only so many default arms: each widens every interval."""


def stored(spec: StudySpec) -> dict[str, Any]:
    """A spec as it is stored: only what was posted, since no method differs from the default."""
    given = spec.model_dump(mode="json", exclude_unset=True)
    sways = any(is_tuned(arm) or arm.keys() & TRIAL_FIELDS for _, arm in _asked(spec, ()))
    if sways and spec.base.model == "auto" and not is_tuned(given["base"]):
        # This rules out the trial, which could give such an arm another model than the rest.
        given["base"]["cache_trunk"] = False
    return given | {"seeds": spec.seeds, "margin": spec.margin}


def depend_on_dataset(spec: StudySpec, planned: Sequence[PlannedArm]) -> bool:
    """Whether the dataset decides the arms, the method of one, or that two of them are the same."""
    base = stored(spec)["base"]
    asked = (arm for _, arm in _asked(spec, ({"mix_method": "auto"},)))
    if any(_with_mixing(base, arm, "auto")["mix_method"] == "auto" for arm in asked):
        return True
    specs = [paired(base, arm.settings) for arm in planned]
    return any(len({run_key(job, task) for job in specs}) < len(specs) for task in TASKS)


def plan(session: Session, spec: StudySpec, contents: Mapping[str, Any]) -> list[PlannedArm]:
    """The baseline, each distinct arm, and then the controls that those lack.

    `contents` are the dataset's, if it is ready.
    """
    base = stored(spec)["base"]
    _check_base(spec, contents)
    task = contents.get("task")
    rules = rules_of(task or DEFAULT_TASK)
    usual = rules.study_arms
    if contents.get("splits", {}).get("train", 0) < SMALL_SAMPLES:
        usual = usual[:SMALL_ARMS]
    found: dict[str, PlannedArm] = {}
    for place, asked in [("base", {"mix_method": "none"}), *_asked(spec, usual)]:
        settings = _with_mixing(base, asked, rules.method)
        try:
            job = _checked(session, base, settings)
        except Invalid as error:
            field = ".".join(filter(None, (place, error.field)))
            which = "" if place == "base" else f"In the arm {json.dumps(asked)[:200]}: "
            raise Invalid(field, f"{which}{error}") from error
        settings = _essential(settings, job, task)
        label = job.name if asked.get("name") else None
        found.setdefault(
            run_key(job, task), PlannedArm(label=label or _label(settings), settings=settings)
        )
    if len(found) == 1:
        raise Invalid("arms", "Every arm is the unmixed baseline. Add one that differs from it.")
    planned = with_controls(base, list(found.values()))
    _check_size(len(planned), spec.seeds)
    return planned


def with_controls(base: Mapping[str, Any], planned: Sequence[PlannedArm]) -> list[PlannedArm]:
    """The arms, each with its control, and after them the controls that were missing.

    An arm differs from its control in its mixing or in its other settings, never in both.
    """
    found = list(planned)
    # An unmixed run has the same defaults to hash in every task.
    places = {run_key(paired(base, it.settings), None): place for place, it in enumerate(found)}
    for place, arm in enumerate(planned[1:], 1):
        control = 0
        if mixes(arm.settings):
            settings = {"mix_method": "none"} | besides_mixing(arm.settings)
            control = places.setdefault(run_key(paired(base, settings), None), len(found))
            if control == len(found):
                found.append(PlannedArm(label=_label(settings), settings=settings, control=0))
        found[place] = arm.model_copy(update={"control": control})
    return found


def of(study: StudyRow) -> list[PlannedArm]:
    """A study's arms. A release that stored no controls judged each against the baseline."""
    return [
        PlannedArm(**{"control": 0 if place else None} | arm)
        for place, arm in enumerate(study.arms)
    ]


def mixes(settings: ArmSettings) -> bool:
    return bool(settings["mix_method"] != "none")


def besides_mixing(settings: ArmSettings) -> ArmSettings:
    return {name: it for name, it in settings.items() if name not in MIXING}


def spell(settings: ArmSettings) -> str:
    return ", ".join(f"{name} {_spell(it)}" for name, it in settings.items())


def apply(base: Mapping[str, Any], settings: ArmSettings) -> dict[str, Any]:
    """The job that an arm stands for. Its settings hold all of its mixing."""
    job = {name: value for name, value in base.items() if name not in MIXING} | settings
    if isinstance(base.get("augment"), dict) and isinstance(settings.get("augment"), dict):
        job["augment"] = base["augment"] | settings["augment"]
    return job


def to_train(base: Mapping[str, Any], settings: ArmSettings, epochs: int) -> dict[str, Any]:
    """An arm's job, on the newest import, without what only labels, measures or corrupts a run.

    It keeps the study's number of `epochs`, since whether mixing pays depends on that.
    """
    left_out = ("name", "tags", "probes", "attack_epsilon", "label_noise", "dataset_id")
    job = {name: it for name, it in apply(base, settings).items() if name not in left_out}
    return {"epochs": epochs} | job


def paired(base: Mapping[str, Any], settings: ArmSettings, offset: int = 0) -> JobSpec:
    """An arm's job for the seed `offset` places after the base's."""
    pins = {"keep": "last", "seed": base.get("seed", 0) + offset, "devices": devices(base)}
    return JobSpec.model_validate(apply({"test_fraction": 0.1, **base, **pins}, settings))


def devices(base: Mapping[str, Any]) -> int:
    """The devices for each run. `auto` is 1: it could vary by arm, and parallel runs do better."""
    return 1 if base.get("devices", "auto") == "auto" else int(base["devices"])


def _asked(spec: StudySpec, usual: tuple[ArmSettings, ...]) -> Iterator[tuple[str, ArmSettings]]:
    """Each arm, after the place in the request that an error should name."""
    if not (spec.arms or spec.grid):
        named = "mix_method" in spec.base.model_fields_set
        yield from (("base", arm) for arm in ([{}] if named else usual))
    yield from ((f"arms.{index}", arm) for index, arm in enumerate(spec.arms))
    if len(cells := spec.grid_arms()) > MAX_JOBS:
        raise Invalid("grid", f"It has over {MAX_JOBS} combinations. Use fewer values.")
    yield from (("grid", arm) for arm in cells)


def _with_mixing(base: Mapping[str, Any], arm: ArmSettings, usual: str) -> ArmSettings:
    """`arm` with its mixing filled in. It mixes only if it or the base sets a mixing field."""
    inherited = {name: base[name] for name in MIXING if name in base}
    if "mix_method" in base and arm.get("mix_method", base["mix_method"]) != base["mix_method"]:
        # These were chosen for the base's method, and one alpha does not suit another.
        inherited = {name: it for name, it in inherited.items() if name not in ("alpha", "prob")}
    settings = inherited | arm
    method = settings.get("mix_method", "auto" if settings.keys() & set(MIXING) else "none")
    return settings | {"mix_method": usual if method == "auto" else method}


def _checked(session: Session, base: Mapping[str, Any], settings: ArmSettings) -> JobSpec:
    try:
        job, baseline = paired(base, settings), paired(base, {"mix_method": "none"})
    except ValidationError as error:
        raise Invalid(*next(iter(explain(error.errors()).items()))) from error
    if job.time_limit:
        raise Invalid(
            "time_limit", "Runs would differ with the machine's load. Set their epochs in `base`."
        )
    for name in SHARED:
        if getattr(job, name) != getattr(baseline, name):
            raise Invalid(name, f"All arms must share {name}, so set it in `base`.")
    if devices(base) > 1 and job.lr and not (baseline.lr or job.batch_size):
        raise Invalid(
            "lr",
            "On several devices a default batch may grow, but not in an arm with its own lr. Set "
            "batch_size in `base`, so that the arms share it.",
        )
    if job.balance != baseline.balance and not job.metric:
        raise Invalid(
            "balance",
            "The default metric follows balance. Set metric in `base`, so that the arms share it.",
        )
    jobs.check(session, job)
    return job


def _essential(settings: ArmSettings, job: JobSpec, task: str | None) -> ArmSettings:
    """`settings` without what has no effect, such as the alpha that a grid gives to Cutout."""
    idle = {"name", *SHARED}
    if not any(possible := mixings(job, task)):
        idle |= set(MIXING)
    elif all(mixing.get("alpha") == {} for mixing in possible):
        idle.add("alpha")
    kept = job.model_dump(mode="json", include=set(settings) - idle, exclude_unset=True)
    return {"mix_method": "none"} | kept


def _label(settings: ArmSettings) -> str:
    method = _spell(settings["mix_method"])
    others = spell({name: it for name, it in settings.items() if name != "mix_method"})
    return ("no mixing" if method == "none" else method) + (f" ({others})" if others else "")


def _spell(value: object) -> str:
    match value:
        case list():
            return " or ".join(map(_spell, value))
        case dict():
            return " ".join(f"{name}={_spell(it)}" for name, it in value.items())
        case float():
            return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value)


def _check_base(spec: StudySpec, contents: Mapping[str, Any]) -> None:
    base = spec.base
    if "keep" in base.model_fields_set and base.keep != "last":
        raise Invalid(
            "base.keep", "A study scores the last epoch, since the best is biased. Leave keep out."
        )
    if base.metric and not metrics()[base.metric].higher_is_better:
        raise Invalid(
            "base.metric",
            f"A study looks for a gain in a score, and {base.metric} is an error. Choose another "
            "metric. The report shows this one beside it.",
        )
    if not base.val_fraction and contents and not contents["splits"].get("val"):
        raise Invalid(
            "base.val_fraction",
            f"A study compares on validation data, and {base.dataset!r} has none. Hold some out.",
        )
    if base.seed + spec.seeds > 2**53:
        raise Invalid("base.seed", "The seeds run up from this one, and must stay below 2^53.")


def _check_size(arms: int, seeds: int) -> None:
    if arms * seeds > MAX_JOBS:
        raise Invalid(
            "seeds",
            f"{arms} arms, with the unmixed controls, and {seeds} seeds make {arms * seeds} jobs. "
            f"A study may have {MAX_JOBS}. Use fewer arms or seeds.",
        )
