"""The commands and their options. Each imports what it needs, so that `--help` stays quick."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from mixcore.cli.arguments.flags import ImportCommand, SpecCommand, given

app = typer.Typer(
    help="Train models with mixup and CutMix. Start with `mixcore train FOLDER`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def output_path(text: str) -> Path:
    """Parse --output. A Path drops the slash that marks a folder, so the folder is made now."""
    if text.endswith("/"):
        Path(text).mkdir(parents=True, exist_ok=True)
    return Path(text)


def _output(default: str, file: str = "A file, which is replaced") -> object:
    help = f"{file}, or a folder. [default: {default}]"
    return typer.Option("--output", "-o", parser=output_path, metavar="PATH", help=help)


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
Output = Annotated[Path | None, _output("here", "A new file")]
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
    from mixcore.cli.arguments.specs import job_request

    request = job_request(data, spec, given(context))
    from mixcore.cli.commands.train import OutputOptions, run_train

    run_train(request, OutputOptions(output, as_json, detach))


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
    from mixcore.cli.arguments.specs import study_request

    own = {"arms": arm, "grid": grid, "seeds": seeds, "margin": margin}
    request, fields = study_request(data, spec, given(context), own)
    from mixcore.cli.commands.train import OutputOptions, run_study

    run_study(request, fields, OutputOptions(output, as_json, detach))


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
    from mixcore.cli.commands.listings import run_jobs

    run_jobs(id, {"state": state, "dataset": dataset, "tag": tag}, limit, as_json)


@app.command()
def studies(
    id: Annotated[str | None, typer.Argument(metavar="ID", help="Show this study's arms.")] = None,
    as_json: Json = False,
) -> None:
    """List studies, newest first, or show one."""
    from mixcore.cli.commands.listings import run_studies

    run_studies(id, as_json)


@app.command(cls=ImportCommand)
def datasets(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Show this one's classes and findings.")
    ] = None,
    path: Annotated[
        Path | None, typer.Argument(exists=True, help="After `check`: a folder or a file.")
    ] = None,
    imports: Annotated[
        bool, typer.Option("--imports", help="List every import, the older ones too.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List datasets and the disk that they use, show one, or check files.

    `mixcore datasets check PATH` prints what an import would find. It needs no service.
    """
    if name == "check" and path:
        from mixcore.cli.commands.check import run_check

        return run_check(path, given(context), as_json)
    if path or given(context):
        raise typer.BadParameter("a path and import flags go with `mixcore datasets check PATH`.")
    from mixcore.cli.commands.listings import run_datasets

    return run_datasets(name, imports, as_json)


@app.command()
def watch(id: Id, output: Output = None, as_json: Json = False) -> None:
    """Follow a job or a study to its end, and save its result."""
    from mixcore.cli.commands.train import OutputOptions, run_watch

    run_watch(id, OutputOptions(output, as_json))


@app.command()
def logs(
    id: Id,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the job ends.")] = False,
) -> None:
    """Print a job's log."""
    from mixcore.cli.commands.listings import run_logs

    run_logs(id, follow)


@app.command()
def cancel(id: Id, as_json: Json = False) -> None:
    """Stop a job or a study for good."""
    from mixcore.cli.commands.listings import run_cancel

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
    from mixcore.cli.commands.listings import run_delete

    run_delete(id, dataset, import_id, as_json)


@app.command()
def pause(id: Id, as_json: Json = False) -> None:
    """Checkpoint a job or a study, and free its devices."""
    from mixcore.cli.commands.listings import run_pause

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
    from mixcore.cli.commands.train import OutputOptions, run_resume

    run_resume(id, devices, OutputOptions(output, as_json))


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
    from mixcore.cli.commands.listings import run_download

    run_download(id, file, output, as_json)


@app.command()
def dashboard(as_json: Json = False) -> None:
    """Print a link that opens the dashboard, signed in."""
    from mixcore.cli.commands.listings import run_dashboard

    run_dashboard(as_json)


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check the service, GPUs, broker, storage and shared memory."""
    from mixcore.cli.commands.doctor import run_doctor

    run_doctor(as_json)


Host = Annotated[str | None, typer.Option(help="The address to listen on. [default: 127.0.0.1]")]
Port = Annotated[int | None, typer.Option(help="The port to listen on. [default: 8000]")]
CpuDevices = Annotated[int | None, typer.Option(help="Offer this many CPU ranks, and no GPU.")]
ModelFile = Annotated[
    Path | None, typer.Option("--model", exists=True, dir_okay=False, help="A model's file.")
]
JobId = Annotated[str | None, typer.Option("--job", help="A finished job of the service.")]


@app.command()
def serve(host: Host = None, port: Port = None, cpu_devices: CpuDevices = None) -> None:
    """Run the API and one worker."""
    from mixcore.cli.local_service.processes import LocalService

    _configure(host=host, port=port, cpu_devices=cpu_devices)
    with LocalService() as service:
        service.supervise()


@app.command()
def api(host: Host = None, port: Port = None) -> None:
    """Run the API alone."""
    _configure(host=host, port=port)
    _exec_module("mixcore_api")


@app.command()
def worker(cpu_devices: CpuDevices = None) -> None:
    """Run one worker, for the API at MIXCORE_URL."""
    _configure(cpu_devices=cpu_devices)
    _exec_module("mixcore_worker")


@app.command()
def token(
    worker: Annotated[bool, typer.Option("--worker", help="Print the workers' token.")] = False,
) -> None:
    """Print the token that the API asks for."""
    from mixcore.runtime.settings import load_settings

    settings = load_settings()
    print(settings.workers_secret() if worker else settings.users_secret())


@app.command()
def demo() -> None:
    """Train on handwritten digits with CutMix, on two ranks."""
    from mixcore.cli.commands.demo import run_demo

    run_demo()


@app.command()
def predict(
    folder: Annotated[Path, typer.Argument(exists=True, help="A folder of samples, or one file.")],
    model: ModelFile = None,
    job: JobId = None,
    output: Annotated[Path | None, _output("print it")] = None,
    device: Annotated[str | None, typer.Option(help="Such as cuda. [default: cpu]")] = None,
    draw: Annotated[
        Path | None, typer.Option(file_okay=False, help="Save images with their boxes here.")
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="The lowest score of a box. [default: 0.5]")
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="Only this many classes a file. [default: all]")
    ] = None,
) -> None:
    """Label every image or sound in a folder, as CSV.

    Without --model or --job, this uses ./model.safetensors, or else the newest finished job.
    """
    from mixcore.cli.commands.predict import run_predict

    run_predict(folder, model, job, device, output, draw, min_score, top)


@app.command(cls=ImportCommand)
def evaluate(
    context: typer.Context,
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="Labelled data: a path, or a dataset's name.")
    ],
    model: ModelFile = None,
    job: JobId = None,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        typer.Option(help="The samples to score. [default: test, or else val, or else all]"),
    ] = None,
    include_trained: Annotated[
        bool, typer.Option("--include-trained", help="Also score what the model trained on.")
    ] = False,
    device: Annotated[str | None, typer.Option(help="Such as cuda. [default: cpu]")] = None,
    as_json: Json = False,
) -> None:
    """Score a finished model on labelled data.

    Without --model or --job, this uses ./model.safetensors, or else the newest finished job.
    """
    from mixcore.cli.commands.evaluate import run_evaluate
    from mixcore.schemas.new_data import Selection

    selection = Selection(split=split, include_trained=include_trained)
    run_evaluate(data, model, job, device, selection, given(context), as_json)


@app.command()
def export(
    model: ModelFile = None,
    job: JobId = None,
    output: Annotated[Path | None, _output("model.onnx")] = None,
) -> None:
    """Write a model as ONNX, checked against the original.

    Without --model or --job, this uses ./model.safetensors, or else the newest finished job.
    """
    from mixcore.cli.commands.predict import run_export

    run_export(model, job, output or Path())


def _configure(**options: object) -> None:
    """Pass options on to the service's processes, and refuse bad settings before they start."""
    from mixcore.runtime.settings import load_settings

    given = {name: value for name, value in options.items() if value is not None}
    os.environ.update({f"MIXCORE_{name.upper()}": str(value) for name, value in given.items()})
    load_settings()


def _exec_module(module: str) -> None:
    os.execv(sys.executable, [sys.executable, "-P", "-m", module])
