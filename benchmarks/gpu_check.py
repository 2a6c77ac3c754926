"""Runs the GPU tests and the GPU rows in parts of under ten minutes, the most valuable first.

It needs the trainer's packages and pytest. Any other options go to `python -m benchmarks`.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

PART_SECONDS = 570
ROOT = Path(__file__).parents[1]
TESTS = {
    "ranks": "tests/training/test_gpu_ranks.py",
    "data": "tests/data/test_crops.py tests/data/test_loader.py",
    "steps": "tests/training/test_devices.py tests/training/test_methods.py tests/tasks",
    "mixing": "tests/mixing/test_devices.py tests/mixing/test_hidden.py",
}
AGAINST_TIMM = ("gpu_same32", "gpu_same224", "gpu_autotuned32", "gpu_autotuned224")
PARTS = (
    *("ranks", "data", "scaling", "gpu_group", "gpu_loop", "steps", "gpu_methods"),
    *(*AGAINST_TIMM, "gpu_cifar94", "mixing"),
)
NEEDS = {part: {"--timm"} for part in AGAINST_TIMM} | {"gpu_cifar94": {"--airbench", "--cifar"}}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    given, options = parser.parse_known_args()
    if not (gpus := torch.cuda.device_count()):
        sys.exit("torch sees no CUDA device here, so there is nothing to check.")
    print(f"{gpus} x {torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    outcomes = {part: _run(part, options, gpus) for part in given.parts}
    print("\n".join(f"{part}: {outcome}" for part, outcome in outcomes.items()))
    sys.exit(any(outcome.startswith("FAILED") for outcome in outcomes.values()))


def _run(part: str, options: list[str], gpus: int) -> str:
    if missing := NEEDS.get(part, set()) - {option.partition("=")[0] for option in options}:
        return f"skipped, since it needs {' and '.join(sorted(missing))}"
    if part == "scaling" and gpus == 1:
        return "skipped, since it needs several GPUs"
    if part in TESTS:
        command = ["pytest", "-q", "-m", "gpu", *TESTS[part].split()]
    else:
        command = ["benchmarks", part, "--stand-ins", *options]
    print(f"\n## {part}", flush=True)
    began = time.monotonic()
    with subprocess.Popen([sys.executable, "-m", *command], cwd=ROOT, process_group=0) as process:
        try:
            status = process.wait(PART_SECONDS)
        except subprocess.TimeoutExpired:
            return f"FAILED to finish in {PART_SECONDS} s"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)  # With the ranks that it started.
    return f"{'FAILED' if status else 'done'} in {time.monotonic() - began:.0f} s"


if __name__ == "__main__":
    main()
