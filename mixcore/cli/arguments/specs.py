"""Joins a spec's file and its flags, and checks the whole before anything is sent or started."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from mixcore.cli.arguments.flags import Given, flag
from mixcore.cli.arguments.spec_files import read_spec
from mixcore.errors import InvalidInput
from mixcore.schemas.dataset import ImportOptions, Reading
from mixcore.schemas.job import DatasetName, Input, JobSpec
from mixcore.schemas.study import MAX_JOBS, StudySpec, split_study_fields
from mixcore.schemas.validation import explain, summary

T = TypeVar("T", bound=Input)
Fields = dict[str, Any]


class _Job(JobSpec):
    """A JobSpec whose `init_from` may be an id's prefix, looked up once there is a service."""

    init_from: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{1,16}$")] | None = None


class _Study(StudySpec):
    base: _Job


@dataclass(frozen=True)
class JobRequest:
    job: Fields
    path: Path | None
    """The data, if it is on this machine. `job` then has only a stand-in for its name."""
    import_options: Fields


def job_request(data: str | None, file: Path | None, flags: Given) -> JobRequest:
    return _request(data, read_spec(file) if file else {}, file, flags)


def study_request(
    data: str | None, file: Path | None, flags: Given, own: Fields
) -> tuple[JobRequest, Fields]:
    """What all arms share, and the study's other fields. `own` holds the flags for those."""
    study, base = split_study_fields(read_spec(file) if file else {})
    inner = study.pop("base", {})
    if not isinstance(inner, dict):
        raise InvalidInput(f"base in {file}: no fields.")
    if twice := inner.keys() & base.keys():
        raise InvalidInput(f"base in {file}: {min(twice)} is both in it and beside it.")
    flags = dict(flags)
    own = own | {
        "name": flags.pop("name", None),
        "arms": [_arm(text) for text in own["arms"] or ()] or None,
        "grid": dict(map(_axis, own["grid"] or ())) or None,
    }
    own = {name: value for name, value in own.items() if value is not None}
    request = _request(data, base | inner, file, flags)
    spec = _checked(_Study, study | own | {"base": request.job}, _namer(own, file))
    arms = [*spec.arms, *spec.grid_arms()]
    if (len(arms) + 1) * spec.seeds > MAX_JOBS:
        raise InvalidInput(f"A study may have {MAX_JOBS} jobs. Give fewer arms or seeds.")
    typed = [_typed_arm(arm, place, spec.base) for place, arm in enumerate(arms, 1)]
    return request, spec.model_dump(exclude={"base", "grid"}, exclude_unset=True) | {"arms": typed}


def _request(data: str | None, fields: Fields, file: Path | None, flags: Given) -> JobRequest:
    if data is not None and "dataset" in flags:
        raise InvalidInput("Give DATA or --dataset, not both.")
    written = fields.get("dataset")
    if data is None and "dataset" not in flags and file and "/" in str(written):
        data = str((file.parent / Path(str(written)).expanduser()).absolute())
    path = Path(data) if data and Path(data).exists() else None
    if data is not None:
        fields["dataset"] = "data" if path else _dataset_name(data)
    if path or flags.get("dataset", fields.get("dataset")) != written:
        fields.pop("dataset_id", None)  # It belongs to the dataset that the file names.
    if path and "dataset_id" in flags:
        raise InvalidInput("--dataset-id goes with a dataset's name, and DATA is a path.")
    augment: Fields = {}
    for name, value in flags.items():
        if name.startswith("augment."):
            augment[name.removeprefix("augment.")] = value
        elif not _is_for_import(name):
            fields[name] = value
        elif not path:
            raise InvalidInput(f"{flag(name)} is for an import, so DATA must be a path.")
    if "dataset" not in fields:
        raise InvalidInput("Give DATA: a folder, a file or a dataset's name, such as digits.")
    namer = _namer(flags, file)
    if augment:
        preset = _checked(_Job, fields, namer).augment.model_dump(exclude_unset=True)
        fields["augment"] = preset | augment
    job = _checked(_Job, fields, namer).model_dump(exclude_unset=True)
    return JobRequest(job, path, import_options(flags))


def import_options(flags: Given) -> Fields:
    """The flags that say how to read a dataset, by the names that the client takes."""
    names = {name.removeprefix("columns."): name for name in flags if _is_for_import(name)}
    given = {field: flags[name] for field, name in names.items()}
    options = _checked(ImportOptions, given, lambda field: flag(names.get(field, field)))
    return options.model_dump(exclude_unset=True)


def _is_for_import(name: str) -> bool:
    return name.startswith("columns.") or name in Reading.model_fields


def _dataset_name(data: str) -> str:
    try:
        return TypeAdapter(DatasetName).validate_python(data)
    except ValidationError:
        raise InvalidInput(f"There is no file or folder {data!r}.") from None


def _arm(text: str) -> Fields:
    """Parse an --arm, such as `mixup,alpha=0.4`."""
    arm: Fields = {}
    for item in re.split(r"[,\s]+", text.strip()):
        name, value = _setting(item if "=" in item else f"mix_method={item}")
        outer, _, inner = name.partition(".")
        if name == "mix_method" and name in arm:
            raise InvalidInput(f"--arm {text} names two methods. Give each an --arm of its own.")
        if inner and isinstance(arm.setdefault(outer, {}), dict):
            arm[outer][inner] = value
        else:
            arm[name] = value
    return arm


def _axis(text: str) -> tuple[str, list[str]]:
    if "=" not in text:
        raise InvalidInput(f"--grid takes a field and its values, as in alpha=0.2,1. Got {text!r}.")
    name, values = _setting(text)
    return name, [value.strip() for value in values.split(",")]


def _setting(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return name.strip().replace("-", "_"), value


def _typed_arm(arm: Fields, place: int, base: JobSpec) -> Fields:
    fields = {"dataset": base.dataset, "mix_method": base.mix_method} | arm
    spec = _checked(_Job, fields, lambda name: f"{name} in arm {place}".removeprefix(" in "))
    return spec.model_dump(include=set(arm), exclude_unset=True)


def _namer(flags: Given, file: Path | None) -> Callable[[str], str]:
    """A function that names a field in an error as the user gave it: by flag, or in the file."""
    return lambda name: (
        flag(name) if name in flags else f"{name} in {file}" if name and file else name
    )


def _checked(kind: type[T], fields: Fields, namer: Callable[[str], str]) -> T:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        errors = error.errors()
    for found in errors:
        if found["type"] == "list_type" and len(found["loc"]) == 1 and type(found["input"]) is str:
            return _checked(kind, fields | {str(found["loc"][0]): [found["input"]]}, namer)
    raise InvalidInput(summary({namer(field): text for field, text in explain(errors).items()}))
