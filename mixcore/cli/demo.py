"""`mixcore demo`"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from mixcore.cli.progress import follow
from mixcore.cli.service import private_service
from mixcore.errors import TrainingError

SPEC = {"dataset": "digits", "mix_method": "cutmix", "devices": 2}


def run_demo() -> None:
    console = Console(highlight=False, markup=False)
    console.print("Starting the API and a worker.")
    with (
        TemporaryDirectory(prefix="mixcore-demo-") as home,
        private_service(Path(home), cpu_devices=2) as client,
    ):
        console.print(f"POST /v1/jobs {json.dumps(SPEC)}")
        job = follow(client, client.submit(SPEC).id, console)
    if not job.result:
        raise TrainingError(job.error or f"The job was {job.state}.")
    console.print(
        f"Validation accuracy: {job.result['val_accuracy']:.1%} on {job.result['val_samples']} "
        f"held-out digits ({job.spec['model']}, CutMix, {job.spec['devices']} ranks)."
    )
    console.print("To train on your own images, start the service with `mixcore serve`.")
