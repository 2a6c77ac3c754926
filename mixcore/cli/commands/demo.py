"""`mixcore demo`"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from mixcore.cli.commands.progress import follow_job
from mixcore.cli.display.jobs import warnings
from mixcore.cli.local_service.processes import private_service
from mixcore.cli.local_service.session import CliSession
from mixcore.errors import TrainingError

SPEC = {"dataset": "digits", "mix_method": "cutmix", "devices": 2}


def run_demo() -> None:
    print("Starting the API and a worker.")
    with (
        TemporaryDirectory(prefix="mixcore-demo-") as home,
        private_service(Path(home), cpu_devices=2) as client,
    ):
        print(f"POST /v1/jobs {json.dumps(SPEC)}")
        job = follow_job(CliSession(client), client.submit(SPEC).id)
    if not job.result:
        raise TrainingError(job.error or f"The job was {job.state}.")
    print(
        f"Validation accuracy: {job.result['val_accuracy']:.1%} on {job.result['val_samples']} "
        f"held-out digits ({job.spec['model']}, CutMix, {job.spec['devices']} ranks)."
    )
    for line in warnings(job):
        print(line)
    print("To train on your own images, start the service with `mixcore serve`.")
