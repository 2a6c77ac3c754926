"""The models that workers can build. They publish the list, because the API has no timm."""

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from mixcore.errors import InvalidInput, suggest
from mixcore.methods import TASK_MIXING
from mixcore.records import Model
from mixcore.spec import BUILTIN_DATASETS, JobSpec
from mixcore.tasks.detection.refusals import CLASSIFIERS_ONLY, ONE_SCALE, refusal
from mixcore_api.database import Transaction
from mixcore_api.refusals import Invalid
from mixcore_api.tables import DatasetRow, JobRow, ModelRow


def store(tx: Transaction, models: list[Model]) -> None:
    given = {model.name: model.weights for model in models}
    if given and given != {model.name: model.weights for model in search(tx)}:
        tx.execute(delete(ModelRow))
        tx.execute(insert(ModelRow), [{"name": name, "weights": given[name]} for name in given])


def search(session: Session, text: str = "") -> list[Model]:
    matching = select(ModelRow).where(ModelRow.name.contains(text, autoescape=True))
    return [Model.model_validate(row) for row in session.scalars(matching.order_by(ModelRow.name))]


def check(session: Session, spec: JobSpec) -> None:
    _check_model(session, spec)
    task = _task_of(session, spec)
    try:
        if task in TASK_MIXING:
            TASK_MIXING[task].fill(spec.model_dump())
    except InvalidInput as error:
        raise Invalid("alpha", f"{error} Set mix_method too.") from error
    if task != "detection":
        return
    if refused := refusal(spec):
        raise Invalid(*refused)
    earlier = session.scalar(select(JobRow.spec).where(JobRow.id == spec.init_from)) or {}
    if (name := earlier.get("model", "")) in CLASSIFIERS_ONLY or name.startswith(ONE_SCALE):
        advice = "Train the classifier with a model such as resnet18."
        raise Invalid("init_from", f"A {earlier['model']} cannot be a backbone. {advice}")


def _task_of(session: Session, spec: JobSpec) -> str | None:
    """None until the import is done. A job that was queued before then is refused as it starts."""
    imports = select(DatasetRow).where(DatasetRow.name == spec.dataset)
    if spec.dataset_id:
        imports = imports.where(DatasetRow.id == spec.dataset_id)
    dataset = session.scalar(imports.order_by(DatasetRow.number.desc()).limit(1))
    if dataset and (dataset.path or dataset.uploaded or dataset.contents):
        return dataset.contents.get("task")
    return "classification" if spec.dataset in BUILTIN_DATASETS else None


def _check_model(session: Session, spec: JobSpec) -> None:
    """Refuse a model that no worker can build. Until one has said what it can, any name passes."""
    if spec.model == "auto":
        return
    name, dot, tag = spec.model.partition(".")
    model = session.get(ModelRow, name)
    if model is None:
        if names := session.scalars(select(ModelRow.name)).all():
            hint = suggest(name, ["auto", *names])
            raise Invalid("model", f"Unknown model {name!r}.{hint} GET /v1/models lists them.")
    elif dot and tag not in model.weights:
        choices = f"It has {', '.join(model.weights)}." if model.weights else f"Use {name!r}."
        hint = suggest(tag, model.weights)
        raise Invalid("model", f"{name!r} has no weights called {tag!r}.{hint} {choices}")
    elif spec.pretrained and not model.weights:
        raise Invalid(
            "pretrained",
            f"{name!r} has no published weights. Leave pretrained out, or choose another model.",
        )
