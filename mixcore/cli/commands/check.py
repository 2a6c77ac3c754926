"""`mixcore datasets check`: an import into a temporary folder, of which only the report is kept."""

from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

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
    options, path = ImportOptions.model_validate(import_options(flags)), path.resolve()
    with TemporaryDirectory(prefix="mixcore-check-") as folder, Bar() as bar:

        def show(at: ImportProgress) -> None:
            bar.show(f"Checking: {at.stage}", at.done, at.total)

        found = import_dataset(path.name, path, [Path(path.anchor)], Path(folder), options, show)
    fields = {"id": "", "name": utf8(path.name), "state": "ready", "error": None}
    dataset = Dataset.model_validate(found | fields | {"created_at": datetime.now(UTC)})
    return say_json(dataset) if as_json else say_report(dataset)
