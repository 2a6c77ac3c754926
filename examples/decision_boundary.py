"""What a small network predicts between two noisy moons, with and without mixup.

python examples/decision_boundary.py --out boundary.png
"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.datasets import make_moons
from torch import Tensor, nn

from mixcore import Mixer


def moons(count: int, seed: int) -> tuple[Tensor, Tensor]:
    x, y = make_moons(count, noise=0.25, random_state=seed)
    return torch.from_numpy(x).float(), torch.from_numpy(y)


def train(method: str, alpha: float, x: Tensor, y: Tensor, steps: int, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )
    optimizer = torch.optim.Adam(model.parameters(), 3e-3, fused=True)
    mixer = Mixer(method, num_classes=2, alpha=alpha, mode="sample", seed=seed)
    for _ in range(steps):
        mixed, target = mixer(x, y)
        optimizer.zero_grad()
        F.cross_entropy(model(mixed), target).backward()
        optimizer.step()
    return model.requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="boundary.png")
    parser.add_argument("--alpha", type=float, default=0.2)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    torch.set_num_threads(1)

    test_x, test_y = moons(5000, seed=given.seeds)
    grid = torch.meshgrid(torch.linspace(-2, 3, 200), torch.linspace(-1.5, 2, 200), indexing="xy")
    figure = Figure(figsize=(11, 4), layout="constrained")
    for method, axes in zip(("none", "mixup"), figure.subplots(1, 2), strict=True):
        accuracies, losses = [], []
        for seed in range(given.seeds):
            x, y = moons(100, seed)
            model = train(method, given.alpha, x, y, given.steps, seed)
            accuracies.append((model(test_x).argmax(1) == test_y).float().mean().item())
            losses.append(F.cross_entropy(model(test_x), test_y).item())
            if seed == 0:
                chance = model(torch.stack(grid, 2)).softmax(2)[..., 1]
                shades = axes.contourf(*grid, chance, np.linspace(0, 1, 11), cmap="RdBu")
                axes.scatter(*x.T, c=y, cmap="RdBu", edgecolors="white")
        axes.set_title(f"{method}, first seed: test accuracy {accuracies[0]:.1%}")
        print(
            f"{method}: test accuracy {np.mean(accuracies):.1%} "
            f"({min(accuracies):.1%} to {max(accuracies):.1%}), test loss {np.mean(losses):.2f}"
        )
    figure.colorbar(shades, ax=figure.axes, label="predicted chance of blue")
    figure.savefig(given.out)


if __name__ == "__main__":
    main()
