"""Measures the chosen rows, and prints a Markdown table for each."""

import argparse
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Inputs, measure, table
from benchmarks.samples import stand_in

CPU_ROWS = {
    "cifar80": "accuracy",
    "cifar90": "accuracy",
    "defaults": "defaults",
    "fastai": "defaults",
    "second_job": "defaults",
    "time_limit": "defaults",
    "same32": "same_model",
    "photos": "same_model",
    "mixer": "mixer",
    "loop": "loop",  # After the mixer's row, since it changes how this process allocates.
    "muon": "choices",
    "winograd": "choices",
    "parallel": "choices",
    "predict": "predict",
    "importing": "importing",
    "methods": "methods",
    "speech": "speech",
    "scaling": "ranks",
    "splitting": "ranks",
    "busy": "busy",
    "cold": "cold",
    "startup": "startup",
    "history": "history",
    "growth": "growth",
    "interfaces": "interfaces",
}
GPU_ROWS = dict.fromkeys(
    ("gpu_group", "gpu_loop", "gpu_same32", "gpu_same224", "gpu_cifar94"), "gpu"
)
GPU_ROWS |= dict.fromkeys(("gpu_autotuned32", "gpu_autotuned224"), "gpu")
GPU_ROWS["gpu_methods"] = "methods"


def main() -> None:
    modules = CPU_ROWS | GPU_ROWS
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(modules)}")
    parser.add_argument(
        "--stand-ins", action="store_true", help="make up images that are not given"
    )
    parser.add_argument("--repeats", type=int, help="default: 3, and more for quick rows")
    parser.add_argument("--timm", type=Path, help="train.py in a checkout of timm")
    parser.add_argument("--airbench", type=Path, help="airbench94_muon.py")
    parser.add_argument("--cifar", type=Path, help="CIFAR-10 as class folders in train and test")
    parser.add_argument("--flowers", type=Path, help="TensorFlow's flower_photos, all 3,670")
    parser.add_argument("--sounds", type=Path, help="spoken digits in train and test folders")
    parser.add_argument("--images", type=Path, help="any images, in class folders")
    parser.add_argument("--sets", type=Path, help="datasets, each with train and test folders")
    parser.add_argument("--release", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--fastai", type=Path, help="a virtual environment with fastai and timm")
    given = parser.parse_args()
    if unknown := set(given.rows) - set(modules):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    paths = {name: path.resolve() for name, path in vars(given).items() if isinstance(path, Path)}
    for name in given.rows or CPU_ROWS:
        row = getattr(import_module(f"benchmarks.rows.{modules[name]}"), name)
        with TemporaryDirectory() as scratch:
            for comparison in row(
                Inputs(dict(paths), Path(scratch), stand_in if given.stand_ins else None)
            ):
                samples = measure(comparison, given.repeats or comparison.repeats)
                print(table(comparison.title, samples), flush=True)


if __name__ == "__main__":
    main()
