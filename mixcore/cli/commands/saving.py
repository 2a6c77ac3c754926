"""Where results are saved. A file that is there already is never replaced."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from mixcore.cli.local_service.session import CliSession
from mixcore.errors import InvalidInput
from mixcore.runtime.storage import MODEL_FILE
from mixcore.schemas.responses import Job
from mixcore.schemas.study import Study

REPORT_FILE = "report.html"


def check_output(output: Path | None) -> None:
    """Refuse an unusable --output before the work, so that a long run is not wasted."""
    if output and os.path.lexists(output) and not output.is_dir():
        raise InvalidInput(f"{output} exists. Choose another --output, or remove it.")
    place = (output or Path()).absolute()
    folder = next(it for it in (place, *place.parents) if it.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InvalidInput(f"Nothing can be saved in {folder}. Choose another --output.")


def save(session: CliSession, source: Job | Study, output: Path | None, file: str = "") -> Path:
    """Save one file of a job or a study, by default its model or its report."""
    if isinstance(source, Job):
        usual, dataset = MODEL_FILE, source.spec["dataset"]
    else:
        usual, dataset = REPORT_FILE, source.spec["base"]["dataset"]
    download = session.client.download if isinstance(source, Job) else session.client.download_study
    file = file or usual
    name = Path(f"{dataset}-{source.id[:8]}{Path(usual).suffix}" if file == usual else file).name
    wanted = output if output and not output.is_dir() else (output or Path()) / name
    wanted.parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        path = wanted.with_stem(f"{wanted.stem}-{number}") if number > 1 else wanted
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    try:
        return download(source.id, path, file)
    except BaseException:
        path.unlink()
        raise
