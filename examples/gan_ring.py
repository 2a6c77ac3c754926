"""A GAN on a ring of eight Gaussians, with and without mixup of real and generated points.

python examples/gan_ring.py --out ring.png
"""

import argparse
import math

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor, nn

from mixcore import Mixer

MODES, SPREAD, NOISE, BATCH = 8, 0.1, 8, 128
ANGLES = torch.arange(MODES) * 2 * math.pi / MODES
CENTRES = 2 * torch.stack([ANGLES.cos(), ANGLES.sin()], 1)


def network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs)
    )


def train(method: str, alpha: float, steps: int, seed: int) -> Tensor:
    """Points from the trained generator."""
    torch.manual_seed(seed)
    generator, critic = network(NOISE, 2), network(2, 2)
    for_generator, for_critic = (
        torch.optim.Adam(part.parameters(), 1e-3, (0.5, 0.999), fused=True)
        for part in (generator, critic)
    )
    mixer = Mixer(method, num_classes=2, alpha=alpha, mode="sample", seed=seed)
    is_real = torch.arange(2).repeat_interleave(BATCH)
    for _ in range(steps):
        real = CENTRES[torch.randint(MODES, (BATCH,))] + SPREAD * torch.randn(BATCH, 2)
        fake = generator(torch.randn(BATCH, NOISE))
        points, target = mixer(torch.cat([fake.detach(), real]), is_real)
        for_critic.zero_grad()
        F.cross_entropy(critic(points), target).backward()
        for_critic.step()
        for_generator.zero_grad()
        F.cross_entropy(critic(fake), is_real[BATCH:]).backward()
        for_generator.step()
    generated: Tensor = generator(torch.randn(2000, NOISE))
    return generated.detach()


def judge(points: Tensor) -> tuple[int, float]:
    """The modes with a fifth of their due or more within three deviations, and the share within."""
    distances, nearest = torch.cdist(points, CENTRES).min(1)
    counts = nearest[distances < 3 * SPREAD].bincount(minlength=MODES)
    return int((counts >= len(points) / MODES / 5).sum()), int(counts.sum()) / len(points)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="ring.png")
    parser.add_argument("--alpha", type=float, default=0.2)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    torch.set_num_threads(1)

    figure = Figure(figsize=(2.8 * given.seeds, 6), layout="constrained")
    rows = figure.subplots(2, given.seeds, squeeze=False)
    for method, row in zip(("none", "mixup"), rows, strict=True):
        for seed, axes in enumerate(row):
            points = train(method, given.alpha, given.steps, seed)
            modes, near = judge(points)
            verdict = f"{method}, seed {seed}: {modes} modes, {near:.0%} near one"
            print(verdict, flush=True)
            axes.scatter(*points.T, s=2, alpha=0.4)
            axes.scatter(*CENTRES.T, marker="+", color="black")
            axes.set(xlim=(-3, 3), ylim=(-3, 3), xticks=[], yticks=[], aspect=1)
            axes.set_title(verdict, fontsize=9)
    figure.savefig(given.out)


if __name__ == "__main__":
    main()
