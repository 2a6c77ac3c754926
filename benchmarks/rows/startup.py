"""From the user's command to the first optimiser step, on two ranks."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Comparison, Inputs, Sample
from benchmarks.service import running

SCRIPT = Path(__file__).parents[1] / "torchrun_peer.py"


def startup(inputs: Inputs) -> Iterator[Comparison]:
    with running(inputs.scratch) as client:
        client.import_dataset("digits")

        def post() -> Sample:
            began = time.perf_counter()
            id = client.submit(dataset="digits", devices=2).id
            with client.http.stream("GET", f"/v1/jobs/{id}/events") as events:
                next(line for line in events.iter_lines() if line == "event: step")
            seconds = time.perf_counter() - began
            client.wait(id)
            return {"seconds": seconds}

        contenders = {"mixcore, warm worker": post, "torchrun": _torchrun}
        yield Comparison("To the first step", contenders, repeats=5)


def _torchrun() -> Sample:
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", str(SCRIPT)]
    env, began = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, time.perf_counter()
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as run:
        assert run.stdout and run.stdout.readline() == b"stepped\n"
        seconds = time.perf_counter() - began
        run.communicate()
    return {"seconds": seconds}
