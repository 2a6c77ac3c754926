"""`mixcore predict` and `mixcore export`"""

import csv
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TextIO

import mixcore
from mixcore.cli.display.output import note, one_line
from mixcore.cli.display.predictions import (
    BOX_COLUMNS,
    box_lines,
    field_lines,
    label_columns,
    label_lines,
)
from mixcore.cli.local_service.session import CliSession, connect
from mixcore.client import Client
from mixcore.errors import DataError, InvalidInput
from mixcore.runtime.startup import uncollected
from mixcore.runtime.storage import MODEL_FILE, atomic_write
from mixcore.runtime.text import csv_cell, plain
from mixcore.schemas.predictions import MIN_SCORE, ONNX_FILE, Prediction


def run_predict(
    path: Path,
    model: Path | None,
    job: str | None,
    device: str | None,
    output: Path | None,
    draw: Path | None = None,
    min_score: float | None = None,
    top: int | None = None,
) -> None:
    output = output / "predictions.csv" if output and output.is_dir() else output
    with chosen_model(model, job) as source:
        if isinstance(source, Path):
            with uncollected():
                from mixcore.runtime.startup import keep_freed_memory

                rows = mixcore.load(source, device or "cpu").stream(path, top)
            keep_freed_memory()
        elif device:
            raise InvalidInput("The service predicts on its CPU. --device goes with --model.")
        else:
            rows = source.session.client.stream_predictions(source.id, path, top)
        _write(rows, path, output, draw, min_score, top)


def run_export(model: Path | None, job: str | None, output: Path) -> None:
    output = output / ONNX_FILE if output.is_dir() else output
    with chosen_model(model, job) as source:
        output.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(source, Path):
            source.session.client.download(source.id, output, ONNX_FILE)
        elif output.resolve() == source.resolve():
            raise InvalidInput(f"{output} is the model itself. Choose another --output.")
        else:
            with uncollected():
                mixcore.load(source).export_onnx(output)
    note(f"Wrote {output}.")


class Served(NamedTuple):
    session: CliSession
    id: str


@contextmanager
def chosen_model(
    model: Path | None, job: str | None, worker: bool = False
) -> Iterator[Path | Served]:
    """A model's file, which needs no service, or a job."""
    if model and job:
        raise InvalidInput("Give --model or --job, not both.")
    if not (model or job) and Path(MODEL_FILE).exists():
        note(f"Using ./{MODEL_FILE}.")
        model = Path(MODEL_FILE)
    if model:
        yield model
        return
    with connect(worker) as session:
        yield Served(session, session.job(job).id if job else _newest(session.client))


def _newest(client: Client) -> str:
    newest = next(client.jobs(state="succeeded", limit="1"), None)
    if newest is None:
        raise InvalidInput("No job has succeeded yet. Train one, or give --model FILE.")
    note(f"Using job {newest.id}, the newest that finished, trained on {newest.spec['dataset']}.")
    return newest.id


def _write(
    rows: Iterator[Prediction],
    path: Path,
    output: Path | None,
    draw: Path | None,
    min_score: float | None,
    top: int | None,
) -> None:
    # The first answer tells the classes, and so the columns.
    head = []
    for row in rows:
        head.append(row)
        if not row.error:
            break
    else:
        why = f" that can be read. {head[0].file}: {head[0].error}" if head else ""
        raise DataError(f"{path} has no images or sounds{why.rstrip('.')}.")
    rows, example = chain(head, rows), head[-1]
    if example.boxes is not None:
        if top:
            raise InvalidInput("--top is for a classifier. A detector's boxes go by --min-score.")
        least = MIN_SCORE if min_score is None else min_score
        columns, lines = BOX_COLUMNS, partial(box_lines, min_score=least)
        rows = drawn(rows, path, draw, least) if draw else rows
    elif draw or min_score is not None:
        raise InvalidInput("--draw and --min-score are for a detector, and this is not one.")
    elif fields := list(example.model_extra or ()):
        columns, lines = ["file", *fields, "error"], partial(field_lines, fields=fields)
    else:
        columns = label_columns(example, bool(top))
        lines = partial(label_lines, example=example, ranked=bool(top))
    with _opened(output) as (out, escape):
        count, unreadable = _write_csv(out, escape, rows, columns, lines)
    for row in unreadable[:10]:
        note(one_line(f"Cannot read {row.file}: {row.error}"))
    left = f" {len(unreadable)} could not be read: see the error column." if unreadable else ""
    note(f"Predicted {count - len(unreadable)} of {count} files.{left}")


def _write_csv(
    out: TextIO,
    escape: Callable[[str], str],
    rows: Iterable[Prediction],
    columns: list[str],
    lines: Callable[[Prediction], list[list[str]]],
) -> tuple[int, list[Prediction]]:
    """Returns the number of rows, and those with an error."""
    writer, count, unreadable = csv.writer(out), 0, []
    writer.writerow(map(escape, columns))
    for row in rows:
        writer.writerows(map(escape, map(csv_cell, line)) for line in lines(row))
        count += 1
        if row.error:
            unreadable.append(row)
    return count, unreadable


@contextmanager
def _opened(output: Path | None) -> Iterator[tuple[TextIO, Callable[[str], str]]]:
    """Where to write, and how: a file has the exact names, but a stream may reach a terminal."""
    if output is None:
        yield sys.stdout, plain
    elif output.exists() and not output.is_file():  # Such as /dev/stdout, which cannot be replaced.
        with output.open("w", encoding="utf-8", newline="") as stream:
            yield stream, plain
    else:
        output.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(output) as file:
            text = TextIOWrapper(file, "utf-8", newline="")
            yield text, str
            text.detach()


def drawn(
    rows: Iterable[Prediction], path: Path, folder: Path, min_score: float
) -> Iterator[Prediction]:
    """Passes the rows on, and saves each image of `path` in `folder`, with its boxes."""
    from mixcore.data.inputs import files  # It brings Pillow and numpy.

    if folder.resolve().is_relative_to(path.resolve()):
        raise InvalidInput(f"The drawings would join the images in {path}. Choose another --draw.")
    inputs = {file.name: file for file in files(path)}
    for row in rows:
        if not row.error:
            picture = row.draw(inputs[row.file].read(), min_score)
            target = folder / f"{row.file if path.is_dir() else path.name}.boxes.jpg"
            target.parent.mkdir(parents=True, exist_ok=True)
            picture.save(target, quality=90)
        yield row
