"""`mixcore delete`"""

from mixcore.cli.display.output import say, say_json
from mixcore.cli.local_service.session import Session, connect
from mixcore.errors import InvalidInput
from mixcore.schemas.responses import Job


def run_delete(id: str | None, dataset: str | None, import_id: str | None, as_json: bool) -> None:
    if (id is None) == (dataset is None) or (import_id is not None and dataset is None):
        raise InvalidInput(
            "Give the ID of a job or a study, or else --dataset NAME. "
            "For one import, give --dataset NAME --import ID."
        )
    with connect() as session:
        if dataset is None:
            kind, name = _delete_work(session, id or "")
        elif import_id is None:
            session.client.delete_dataset(dataset)
            kind, name = "dataset", dataset
        else:
            kind, name = "import", session.one_import(dataset, import_id).id
            session.client.delete_import(dataset, name)
    say_json({"deleted": {kind: name}}) if as_json else say(f"Deleted {kind} {name}.")


def _delete_work(session: Session, start: str) -> tuple[str, str]:
    # A name such as "cafe" is also the start of an id.
    if any(it.name == start for it in session.client.datasets()):
        raise InvalidInput(f"{start!r} is a dataset's name. To delete it, put --dataset before it.")
    found = session.find(start)
    if isinstance(found, Job):
        session.client.delete(found.id)
        return "job", found.id
    session.client.delete_study(found.id)
    return "study", found.id
