"""Turns a path on this machine into a dataset of the service, unless it is there already."""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from mixcore.cli.commands.progress import follow_import
from mixcore.cli.display.datasets import findings, outline
from mixcore.cli.display.output import note
from mixcore.cli.display.progress_bar import Bar
from mixcore.cli.local_service.session import CliSession
from mixcore.errors import DataError, ServiceError
from mixcore.runtime.files import files_in, is_yolo_index
from mixcore.runtime.settings import load_settings
from mixcore.runtime.storage import write_file
from mixcore.schemas.dataset import Dataset
from mixcore.schemas.job import BUILTIN_DATASETS

LABEL_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")


def ensure_dataset(session: CliSession, path: Path, columns: dict[str, Any]) -> Dataset:
    path = path.parent if is_yolo_index(path) else path
    title, path = Path(os.path.abspath(path)), path.resolve()  # noqa: PTH100  A link keeps its name.
    key = hashlib.sha256(os.fsencode(path)).hexdigest()
    # An import's id is random, so finding it on the service proves where its data came from.
    record = load_settings().home / "imports" / f"{key}.json"
    stamps: dict[str, str | None] = json.loads(record.read_bytes()) if record.exists() else {}
    name = _name(title)
    dataset = _newest(session, name)
    if name in BUILTIN_DATASETS or (dataset and dataset.id not in stamps):
        taken, name = name, f"{name}-{key[:8]}"
        note(f"The service has a {taken} from elsewhere, so this one is {name}.")
        dataset = _newest(session, name)
    # A label file's stamp would say nothing of the files that it names.
    now = None if _is_label_file(path) else f"{stamp(path)} {json.dumps(columns, sort_keys=True)}"
    if now and dataset and dataset.state != "failed" and stamps.get(dataset.id) == now:
        note(f"{title.name} has not changed since it was imported.")
    else:
        dataset = _start(session, name, path, columns)
        record.parent.mkdir(parents=True, exist_ok=True)
        write_file(record, json.dumps(stamps | {dataset.id: now}).encode())
    dataset = follow_import(session, dataset)
    if dataset.error:
        raise DataError(f"{title.name} cannot be imported. {dataset.error}")
    for line in (outline(dataset), *findings(dataset)):
        note(line)
    if _is_label_file(path) and not _labelled_by(path, dataset):
        raise DataError(f"The labels are not those of {path.name}. Give --columns.label COLUMN.")
    return dataset


def _start(session: CliSession, name: str, path: Path, columns: dict[str, Any]) -> Dataset:
    if session.private:
        return session.client.import_dataset(name, path, wait=False, **columns)
    others = set()
    if _is_label_file(path):
        others = set(filter(_is_label_file, files_in(path.parent))) - {path}
        note(f"Sending {path.name} with the files of its folder, {path.parent}.")
        path = path.parent
    size = sum(it.stat().st_size for it in (files_in(path) if path.is_dir() else [path]))
    with Bar() as bar:
        text = f"Uploading {decimal(size)}"
        return session.client.upload_dataset(
            name,
            path,
            wait=False,
            without=others,
            on_sent=lambda sent: bar.show(text, sent, size),
            **columns,
        )


def _is_label_file(path: Path) -> bool:
    return path.suffix.lower() in LABEL_SUFFIXES and path.is_file()


def _labelled_by(path: Path, dataset: Dataset) -> bool:
    """Whether the import used this label file. It may prefer class folders or boxes beside it."""
    return path.suffix.lower() == ".json" or bool(dataset.report and dataset.report.label_files)


def _name(path: Path) -> str:
    name = path.parent.name if _is_label_file(path) else path.name
    name = re.sub(r"(\.(zip|tar|t?gz|bz2|xz|zst|parquet))+$", "", name, flags=re.I)
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:80] or "data"


def _newest(session: CliSession, name: str) -> Dataset | None:
    try:
        return session.client.dataset(name)
    except ServiceError as error:
        if error.status != 404:
            raise
        return None


def stamp(path: Path) -> str:
    """A hash that changes once a file is added, removed, renamed or written. It reads none."""
    digest = hashlib.sha256()
    for file in files_in(path) if path.is_dir() else [path]:
        with suppress(FileNotFoundError):
            found = file.stat()
            # A program can set mtime back, as `cp -p` does, but not ctime.
            facts = (str(file), found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            digest.update(ascii(facts).encode())
    return digest.hexdigest()
