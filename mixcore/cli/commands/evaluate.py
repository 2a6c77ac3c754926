"""`mixcore evaluate`"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mixcore
from mixcore.cli.arguments.flags import Given
from mixcore.cli.arguments.specs import job_request
from mixcore.cli.commands.predict import Served, chosen_model
from mixcore.cli.commands.upload import ensure_dataset
from mixcore.cli.display.datasets import findings
from mixcore.cli.display.evaluations import say_evaluation
from mixcore.cli.display.output import note, say_json
from mixcore.cli.display.progress_bar import Bar
from mixcore.errors import InvalidInput
from mixcore.runtime.settings import load_settings
from mixcore.runtime.startup import keep_freed_memory, uncollected
from mixcore.schemas.job import BUILTIN_DATASETS
from mixcore.schemas.new_data import EvaluationResult, JobEvaluation, Selection


def run_evaluate(
    data: str,
    model: Path | None,
    job: str | None,
    device: str | None,
    selection: Selection,
    flags: Given,
    as_json: bool,
) -> None:
    request = job_request(data, None, flags)
    path, options = request.path, request.import_options
    if device and job:
        raise InvalidInput("The service evaluates on its CPU. --device goes with --model.")
    with chosen_model(model, job, worker=bool(path)) as source:
        if isinstance(source, Path):
            result = _here(source, device or "cpu", data, path, options, selection)
        elif device:
            raise InvalidInput("--device goes with --model.")
        else:
            result = _in_service(source, data, path, options, selection)
    if as_json:
        say_json(result.scores | result.model_dump())
    else:
        say_evaluation(result)


def _here(
    file: Path,
    device: str,
    name: str,
    path: Path | None,
    options: dict[str, Any],
    selection: Selection,
) -> EvaluationResult:
    if not path and name not in BUILTIN_DATASETS:
        raise InvalidInput(
            f"There is no file or folder {name!r}. The name of an imported dataset goes with --job."
        )
    from mixcore.cli.commands.check import import_here
    from mixcore.evaluation.origin import find_original
    from mixcore.evaluation.run import EvaluationRun

    # An import copies the data, and the system's temporary folder may be in memory.
    settings = load_settings()
    scratch = settings.home if settings.home.is_dir() else None
    with TemporaryDirectory(prefix="mixcore-evaluate-", dir=scratch) as folder:
        # The import comes first: it forks, which is not safe once a model has started threads.
        dataset = import_here(path or name, Path(folder), options, "Reading")
        for line in findings(dataset):
            note(line)
        with uncollected():
            model = mixcore.load(file, device)
        keep_freed_memory()
        original = find_original(file, model.card, settings.files)
        run = EvaluationRun(model, Path(folder), selection, original)
        with Bar() as bar:
            for done in run.steps():
                bar.show(f"Scoring {done:,} of {run.total:,}", done, run.total)
        return run.result()


def _in_service(
    served: Served, name: str, path: Path | None, options: dict[str, Any], selection: Selection
) -> EvaluationResult:
    session, id = served
    if (job := session.client.job(id)).state != "succeeded":  # Known before a long upload.
        raise InvalidInput(f"Job {id} has no model: its state is {job.state}, not succeeded.")
    dataset = ensure_dataset(session, path, options) if path else session.client.dataset(name)
    with Bar() as bar:

        def show(evaluation: JobEvaluation) -> None:
            session.check()
            if at := evaluation.progress:
                bar.show(f"Scoring {at.done:,} of {at.total:,}", at.done, at.total)
            else:
                bar.show("Starting" if evaluation.state == "running" else "Waiting for its turn")

        fields = selection.model_dump() | {"dataset_id": dataset.id}
        return session.client.evaluate(id, dataset.name, on_progress=show, **fields)
