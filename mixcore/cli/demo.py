"""`mixcore demo`"""

import json
import os
import secrets
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from mixcore.cli.progress import follow
from mixcore.cli.service import LocalService, free_port
from mixcore.client import Client
from mixcore.errors import ServiceError, TrainingError

SPEC = {"dataset": "digits", "mix_method": "cutmix", "devices": 2}


def run_demo() -> None:
    console = Console(highlight=False, markup=False)
    port, token = free_port(), secrets.token_hex(16)
    url = f"http://127.0.0.1:{port}"
    env = {name: value for name, value in os.environ.items() if not name.startswith("MIXCORE_")}
    env |= {"MIXCORE_PORT": str(port), "MIXCORE_TOKEN": token, "MIXCORE_CPU_DEVICES": "2"}
    with (
        TemporaryDirectory(prefix="mixcore-demo-") as home,
        Path(home, "service.log").open("ab") as log,
        LocalService(env | {"MIXCORE_HOME": home}, log) as service,
        Client(url, token) as client,
    ):
        try:
            with console.status("Starting the API and a worker"):
                service.wait_until_ready(url)
        except ServiceError:
            sys.stderr.write(Path(log.name).read_text())
            raise
        console.print(f"POST /v1/jobs {json.dumps(SPEC)}")
        job = follow(client, client.submit(SPEC).id, console)
    if not job.result:
        raise TrainingError(job.error or f"The job was {job.state}.")
    console.print(
        f"Validation accuracy: {job.result['val_accuracy']:.1%} on {job.result['val_samples']} "
        f"held-out digits ({job.spec['model']}, CutMix, {job.spec['devices']} ranks)."
    )
    console.print("To train on your own images, start the service with `mixcore serve`.")
