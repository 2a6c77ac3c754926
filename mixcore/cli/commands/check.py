"""`mixcore datasets check`: an import into a temporary folder, of which only the report is kept."""

from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mixcore.cli.arguments.flags import Given
from mixcore.cli.arguments.specs import import_options
from mixcore.cli.display.datasets import say_report
from mixcore.cli.display.output import say_json
from mixcore.cli.display.progress_bar import Bar
from mixcore.data.importer import import_dataset
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import Dataset, ImportOptions
from mixcore.schemas.responses import ImportProgress


def run_check(path: Path, flags: Given, as_json: bool) -> None:
    with TemporaryDirectory(prefix="mixcore-check-") as folder:
        dataset = import_here(path, Path(folder), import_options(flags), "Checking")
    return say_json(dataset) if as_json else say_report(dataset)


def import_here(data: Path | str, folder: Path, options: dict[str, Any], doing: str) -> Dataset:
    """Import a path, or a built-in dataset by its name, into `folder`, with no service."""
    path = data.resolve() if isinstance(data, Path) else None
    name, roots = (path.name, [Path(path.anchor)]) if path else (str(data), [])
    with Bar() as bar:

        def show(at: ImportProgress) -> None:
            bar.show(f"{doing}: {at.stage}", at.done, at.total)

        found = import_dataset(name, path, roots, folder, ImportOptions(**options), show)
    fields = {"id": "", "name": utf8(name), "state": "ready", "error": None}
    return Dataset.model_validate(found | fields | {"created_at": datetime.now(UTC)})
