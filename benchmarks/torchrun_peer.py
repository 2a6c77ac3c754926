"""The least that a DDP script does before its first step."""

import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from mixcore.models.fastnet import FastNet

dist.init_process_group("gloo")
model = DistributedDataParallel(FastNet(10, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.randn(32, 3, 8, 8)).sum().backward()
optimizer.step()
sys.stdout.write("stepped\n")
sys.stdout.flush()
dist.destroy_process_group()
