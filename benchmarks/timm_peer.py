"""timm's own train.py, as a contender."""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.harness import Contender, Sample
from mixcore.runtime.resources import cores
from mixcore.training.ranks import Ranks

LAUNCHER = Path(__file__).with_name("timm_launcher.py")


def timm(script: Path, data: Path, options: str, tuned: bool, device: str = "cpu") -> Contender:
    """Timed as a whole process. It is scored on the last epoch alone, which saves it time."""
    scored = "test" if (data / "test").exists() else "val"
    arguments = [str(script), "--data-dir", str(data), "--val-split", scored, "--device", device]
    arguments += f"--val-interval 1000 {options}".split()
    if tuned:
        half = Ranks(torch.device(device)).best_precision()
        dtype = {"bf16": "bfloat16", "fp16": "float16"}.get(half)
        # On a CPU, the loader's processes take cores from the model.
        arguments += [
            "--channels-last",
            "-j",
            str(max(1, cores() // 4 if device == "cpu" else cores() - 1)),
        ]
        arguments += ["--amp", "--amp-dtype", dtype] if dtype else []
        arguments = arguments if dtype else [str(LAUNCHER), *arguments]

    def contender() -> Sample:
        with TemporaryDirectory() as output:
            began = time.perf_counter()
            command = [sys.executable, *arguments, "--output", output]
            done = subprocess.run(command, capture_output=True, text=True)
            seconds = time.perf_counter() - began
            if done.returncode:
                raise RuntimeError(done.stderr[-3000:])
        accuracy = float(re.findall(r'"top1": ([\d.]+)', done.stdout)[-1])
        rates = re.findall(r"\(100%\)\].*, +([\d.]+)/s\)", done.stderr)
        rate = statistics.median(map(float, rates))
        return {"seconds": seconds, "accuracy %": accuracy, "images/s": rate}

    return contender
