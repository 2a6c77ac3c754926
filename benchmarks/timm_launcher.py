"""Runs timm's train.py with its Muon in float32, for CPUs that only emulate bfloat16."""

import runpy
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import torch

sys.argv.pop(0)
sys.path.insert(0, str(Path(sys.argv[0]).parent))
muon = vars(import_module("timm.optim.muon"))
muon["zeropower_via_newtonschulz"] = partial(
    muon["zeropower_via_newtonschulz"], dtype=torch.float32
)
runpy.run_path(sys.argv[0], run_name="__main__")
