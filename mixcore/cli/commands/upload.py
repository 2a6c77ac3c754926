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
from mixcore.runtime.files import LABEL_SUFFIXES, files_in, samples_folder
from mixcore.runtime.settings import load_settings
from mixcore.runtime.storage import write_file
from mixcore.schemas.dataset import Dataset
from mixcore.schemas.job import BUILTIN_DATASETS


def ensure_dataset(session: CliSession, path: Path, options: dict[str, Any]) -> Dataset:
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
    now = None if _is_label_file(path) else f"{stamp(path)} {json.dumps(options, sort_keys=True)}"
    if now and dataset and dataset.state != "failed" and stamps.get(dataset.id) == now:
        note(f"{title.name} has not changed since it was imported.")
    else:
        dataset = _start(session, name, path, options)
        record.parent.mkdir(parents=True, exist_ok=True)
        write_file(record, json.dumps(stamps | {dataset.id: now}).encode())
    dataset = follow_import(session, dataset)
    if dataset.error:
        raise DataError(f"{title.name} cannot be imported. {dataset.error}")
    for line in (outline(dataset), *findings(dataset)):
        note(line)
    return dataset


def _start(session: CliSession, name: str, path: Path, options: dict[str, Any]) -> Dataset:
    if session.private:
        return session.client.import_dataset(name, path, wait=False, **options)
    if _is_label_file(path):
        if (folder := samples_folder(path)) != path.parent:
            # That folder may hold much else, so it is sent only if the user names it.
            raise DataError(
                f"The samples of {path.name} are not in its folder. Give the folder that holds "
                f"both, with --label-file {path.relative_to(folder)}."
            )
        note(f"Sending {path.name} with the files of its folder, {folder}.")
        path, options = folder, options | {"label_file": path.name}
    size = sum(it.stat().st_size for it in (files_in(path) if path.is_dir() else [path]))
    with Bar() as bar:
        text = f"Uploading {decimal(size)}"
        return session.client.upload_dataset(
            name,
            path,
            wait=False,
            on_sent=lambda sent: bar.show(text, sent, size),
            **options,
        )


def _is_label_file(path: Path) -> bool:
    """Whether it is a file about samples, and not one that holds them."""
    if path.suffix.lower() not in LABEL_SUFFIXES or not path.is_file():
        return False
    from mixcore.data.importer.layouts.pixel_tables import has_pixels  # It loads NumPy.

    return not has_pixels(path)


def _name(path: Path) -> str:
    name = path.parent.name if _is_label_file(path) else path.name
    name = re.sub(r"(\.(zip|tar|t?gz|bz2|xz|zst|parquet|npz|csv))+$", "", name, flags=re.I)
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
