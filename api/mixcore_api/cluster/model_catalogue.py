"""The models that workers can build. They publish the list, because the API has no timm."""

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from mixcore.errors import suggest
from mixcore.schemas.job import JobSpec
from mixcore.schemas.responses import ModelInfo
from mixcore_api.db.database import Transaction
from mixcore_api.db.tables import ModelRow
from mixcore_api.errors import Invalid


def store(tx: Transaction, models: list[ModelInfo]) -> None:
    given = {model.name: model.weights for model in models}
    if given and given != {model.name: model.weights for model in search(tx)}:
        tx.execute(delete(ModelRow))
        tx.execute(insert(ModelRow), [{"name": name, "weights": given[name]} for name in given])


def search(session: Session, text: str = "") -> list[ModelInfo]:
    matching = select(ModelRow).where(ModelRow.name.contains(text, autoescape=True))
    return [
        ModelInfo.model_validate(row) for row in session.scalars(matching.order_by(ModelRow.name))
    ]


def check(session: Session, spec: JobSpec) -> None:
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
