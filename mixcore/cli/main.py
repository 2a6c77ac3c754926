"""The commands. Each imports what it needs, so that `--help` stays quick."""

import os
import signal
import sys
from contextlib import suppress
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

from mixcore.cli import commands
from mixcore.cli.output import Exit, note
from mixcore.errors import InvalidInput, MixcoreError, ServiceError
from mixcore.logs import print_traceback

app = typer.Typer(
    help="Train models with mixup and CutMix. Start with `mixcore train FOLDER`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.registered_commands += commands.app.registered_commands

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
    from mixcore.cli.service import LocalService

    _configure(host=host, port=port, cpu_devices=cpu_devices)
    with LocalService() as service:
        service.supervise()


@app.command()
def api(host: Host = None, port: Port = None) -> None:
    """Run the API alone."""
    _configure(host=host, port=port)
    _become("mixcore_api")


@app.command()
def worker(cpu_devices: CpuDevices = None) -> None:
    """Run one worker, for the API at MIXCORE_URL."""
    _configure(cpu_devices=cpu_devices)
    _become("mixcore_worker")


@app.command()
def token(
    worker: Annotated[bool, typer.Option("--worker", help="Print the workers' token.")] = False,
) -> None:
    """Print the token that the API asks for."""
    from mixcore.settings import load_settings

    settings = load_settings()
    print(settings.workers_secret() if worker else settings.users_secret())


@app.command()
def demo() -> None:
    """Train on handwritten digits with CutMix, on two ranks."""
    from mixcore.cli.demo import run_demo

    run_demo()


def _output(default: str) -> object:
    help = f"A file, which is replaced, or a folder. {default}"
    return typer.Option("--output", "-o", parser=commands.output_path, metavar="PATH", help=help)


@app.command()
def predict(
    folder: Annotated[Path, typer.Argument(exists=True, help="A folder of samples, or one file.")],
    model: ModelFile = None,
    job: JobId = None,
    output: Annotated[Path | None, _output("[default: print it]")] = None,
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
    from mixcore.cli.predict import run_predict

    run_predict(folder, model, job, device, output, draw, min_score, top)


@app.command()
def export(
    model: ModelFile = None,
    job: JobId = None,
    output: Annotated[Path | None, _output("[default: model.onnx]")] = None,
) -> None:
    """Write a model as ONNX, checked against the original.

    Without --model or --job, this uses ./model.safetensors, or else the newest finished job.
    """
    from mixcore.cli.predict import run_export

    run_export(model, job, output or Path())


def _configure(**options: object) -> None:
    """Pass options on to the service's processes, and refuse bad settings before they start."""
    from mixcore.settings import load_settings

    given = {name: value for name, value in options.items() if value is not None}
    os.environ.update({f"MIXCORE_{name.upper()}": str(value) for name, value in given.items()})
    load_settings()


def _become(module: str) -> None:
    os.execv(sys.executable, [sys.executable, "-P", "-m", module])


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # It is, under nohup.
        signal.signal(signal.SIGHUP, _hang_up)
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    try:
        status = _run()
    except (MixcoreError, OSError) as error:
        note(f"Error: {error}")
        status = _status(error)
    except Exception as error:
        print_traceback(error)
        status = Exit.FAILED
    os._exit(status)  # Python's own exit would spend over a second taking torch apart.


def _run() -> int:
    try:
        app()
    except SystemExit as end:
        return int(end.code or 0)
    finally:
        with suppress(BrokenPipeError):
            print(end="", flush=True)
    return 0


def _hang_up(*_: object) -> None:
    # The shell and the kernel each send one, and the second would cut the pausing short.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise KeyboardInterrupt


def _status(error: Exception) -> Exit:
    match error:
        case InvalidInput() | ServiceError(status=404 | 422):
            return Exit.MISTAKE
        case ServiceError(status=None | 401 | 502 | 503 | 504):
            return Exit.NO_SERVICE
    return Exit.FAILED
