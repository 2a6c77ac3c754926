"""Trains on DATA/train with whichever mixcore is on the path, and prints its scores on DATA/test.

It uses only names that every release since 0.3.0 has. Arguments: DATA, a scratch folder that may
hold an import already, and a spec as JSON.
"""

import json
import sys
import time
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import torch

import mixcore
from mixcore.data.importer import import_dataset
from mixcore.training.ranks import Ranks
from mixcore.training.run import train


def main() -> None:
    data, scratch = map(Path, sys.argv[1:3])
    spec = mixcore.JobSpec(dataset="data", **json.loads(sys.argv[3]))
    store, folder = scratch / "store", Path(mkdtemp(dir=scratch))
    began = time.perf_counter()
    if not store.exists():
        store.mkdir()
        import_dataset("data", data / "train", [data], store)
    imported = time.perf_counter()
    train(spec, store, folder, Ranks(torch.device("cpu")))
    ended = time.perf_counter()

    model = mixcore.load(folder / "artifacts/model.safetensors")
    files = sorted(data.glob("test/*/*"))
    labels = np.array([file.parent.name for file in files])
    right = np.array([it.label for it in model.predict(files)]) == labels
    recalls = [right[labels == name].mean() for name in np.unique(labels)]
    seconds = {"seconds": ended - began, "job's seconds": ended - imported}
    errors = {"error %": 100 * (1 - right.mean()), "balanced error %": 100 * (1 - np.mean(recalls))}
    print(f"{model.card.model}", file=sys.stderr)
    print(json.dumps(seconds | errors))


if __name__ == "__main__":
    main()
