"""The commands for jobs, studies and datasets. Each imports what it needs, as in `main`."""

from pathlib import Path
from typing import Annotated

import typer

from mixcore.cli.flags import SpecCommand, given

app = typer.Typer()


def output_path(text: str) -> Path:
    """A Path forgets the slash that marks a folder, so the folder is made now."""
    if text.endswith("/"):
        Path(text).mkdir(parents=True, exist_ok=True)
    return Path(text)


Data = Annotated[
    str | None,
    typer.Argument(
        metavar="DATA", help="A folder, an archive, a parquet or label file, or a dataset's name."
    ),
]
SpecFile = Annotated[
    Path | None,
    typer.Option(
        "--spec",
        exists=True,
        dir_okay=False,
        allow_dash=True,
        help="A YAML or JSON file of fields. Flags go on top.",
    ),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        parser=output_path,
        metavar="PATH",
        help="A new file, or a folder. [default: here]",
    ),
]
Detach = Annotated[bool, typer.Option("--detach", help="Print its id, and do not wait.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="The id, or enough of its start.")]


@app.command(cls=SpecCommand)
def train(
    context: typer.Context,
    data: Data = None,
    spec: SpecFile = None,
    output: Output = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Train a model on DATA, and save it.

    With no service running, this starts a private one. Ctrl-C loses nothing.
    """
    from mixcore.cli.specs import job_request

    request = job_request(data, spec, given(context))
    from mixcore.cli.runs import Outcome, run_train

    run_train(request, Outcome(output, as_json, detach))


@app.command(cls=SpecCommand)
def study(
    context: typer.Context,
    data: Data = None,
    arm: Annotated[
        list[str] | None,
        typer.Option(help="Such as mixup,alpha=0.4. Repeat it. [default: chosen for the data]"),
    ] = None,
    grid: Annotated[
        list[str] | None, typer.Option(help="Such as alpha=0.2,1. Each combination is an arm.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="Runs of each arm. [default: 5]")] = None,
    margin: Annotated[
        float | None, typer.Option(help="A smaller difference counts as none. [default: 0.01]")
    ] = None,
    spec: SpecFile = None,
    output: Output = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Find out whether mixing helps on DATA, and save a report.

    Each arm is compared with unmixed training. The flags of a job apply to all arms.
    """
    from mixcore.cli.specs import study_request

    own = {"arms": arm, "grid": grid, "seeds": seeds, "margin": margin}
    request, fields = study_request(data, spec, given(context), own)
    from mixcore.cli.runs import Outcome, run_study

    run_study(request, fields, Outcome(output, as_json, detach))


@app.command()
def jobs(
    id: Annotated[str | None, typer.Argument(metavar="ID", help="Show this job in full.")] = None,
    state: Annotated[str | None, typer.Option(help="Such as running or failed.")] = None,
    dataset: Annotated[str | None, typer.Option(help="Only jobs on this dataset.")] = None,
    tag: Annotated[str | None, typer.Option(help="Only jobs with this tag.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="0 lists all.")] = 20,
    as_json: Json = False,
) -> None:
    """List jobs, newest first, or show one."""
    from mixcore.cli.listings import run_jobs

    run_jobs(id, {"state": state, "dataset": dataset, "tag": tag}, limit, as_json)


@app.command()
def studies(
    id: Annotated[str | None, typer.Argument(metavar="ID", help="Show this study's arms.")] = None,
    as_json: Json = False,
) -> None:
    """List studies, newest first, or show one."""
    from mixcore.cli.listings import run_studies

    run_studies(id, as_json)


@app.command()
def datasets(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Show this one's classes and findings.")
    ] = None,
    imports: Annotated[
        bool, typer.Option("--imports", help="List every import, the older ones too.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List datasets and the disk that they use, or show one."""
    from mixcore.cli.listings import run_datasets

    run_datasets(name, imports, as_json)


@app.command()
def watch(id: Id, output: Output = None, as_json: Json = False) -> None:
    """Follow a job or a study to its end, and save its result."""
    from mixcore.cli.runs import Outcome, run_watch

    run_watch(id, Outcome(output, as_json))


@app.command()
def logs(
    id: Id,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the job ends.")] = False,
) -> None:
    """Print a job's log."""
    from mixcore.cli.listings import run_logs

    run_logs(id, follow)


@app.command()
def cancel(id: Id, as_json: Json = False) -> None:
    """Stop a job or a study for good."""
    from mixcore.cli.listings import run_cancel

    run_cancel(id, as_json)


@app.command()
def delete(
    id: Annotated[str | None, typer.Argument(metavar="ID", help="A job or a study.")] = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="A dataset, with all of its imports.")
    ] = None,
    import_id: Annotated[
        str | None, typer.Option("--import", metavar="ID", help="Only this import of the dataset.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Delete a job, a study, a dataset or one import."""
    from mixcore.cli.deleting import run_delete

    run_delete(id, dataset, import_id, as_json)


@app.command()
def pause(id: Id, as_json: Json = False) -> None:
    """Checkpoint a job or a study, and free its devices."""
    from mixcore.cli.listings import run_pause

    run_pause(id, as_json)


@app.command()
def resume(
    id: Id,
    devices: Annotated[int | None, typer.Option(min=1, help="Go on with this many ranks.")] = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Go on with a paused job or study, or a failed job.

    With --output, or with no service running, this stays to the end and saves the result.
    """
    from mixcore.cli.runs import Outcome, run_resume

    run_resume(id, devices, Outcome(output, as_json))


@app.command()
def download(
    id: Id,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Another of its files, such as model.onnx.")
    ] = "",
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Save a job's model or a study's report."""
    from mixcore.cli.listings import run_download

    run_download(id, file, output, as_json)


@app.command()
def dashboard(as_json: Json = False) -> None:
    """Print a link that opens the dashboard, signed in."""
    from mixcore.cli.listings import run_dashboard

    run_dashboard(as_json)


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check the service, GPUs, broker, storage and shared memory."""
    from mixcore.cli.doctor import run_doctor

    run_doctor(as_json)
