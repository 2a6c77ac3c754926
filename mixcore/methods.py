"""The table of mixing methods and their usual settings. Imports neither torch nor numpy.

The method called `name` is implemented in `mixcore/mixing/<name>.py`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from mixcore.errors import InvalidInput, suggest


@dataclass(frozen=True)
class MethodInfo:
    name: str
    summary: str
    alpha: float | None
    """The usual Beta parameter, or None for a method that takes none."""
    prob: float
    """The usual chance that a draw mixes."""
    partners: int = 1
    """How many other samples one sample can show."""


METHODS: dict[str, MethodInfo] = {
    info.name: info
    for info in (
        MethodInfo("none", "Leaves samples and labels as they are.", None, 0.0, 0),
        MethodInfo("mixup", "Blends two samples, and their labels in the same ratio.", 0.2, 1.0),
        MethodInfo("cutmix", "Pastes a box from another image; labels mix by area.", 1.0, 0.5),
        MethodInfo(
            "cutout", "Sets one square of each image to zero; the label stays.", None, 1.0, 0
        ),
        MethodInfo("manifold_mixup", "mixup at the input or after an early stage.", 2.0, 1.0),
        MethodInfo("fmix", "Shows another image through random blobs.", 1.0, 1.0),
        MethodInfo("resizemix", "Pastes the whole of another image, shrunk.", None, 1.0),
        MethodInfo("saliencymix", "Pastes the box that stands out in another image.", 1.0, 0.5),
        MethodInfo("ricap", "Patches crops of four images together.", 0.3, 1.0, 3),
    )
}


@dataclass(frozen=True)
class TaskMixing:
    """A task's mixing defaults. Both a job's recipe and its identity are filled in from these."""

    method: str
    """What `auto` stands for."""
    alphas: Mapping[str, float] = field(default_factory=dict)
    """Where they differ from the methods' usual ones."""
    unmixed_percent: int = 0
    """The share of the epochs, rounded down, that pass before mixing starts."""

    def fill(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of a job's `spec` that have a mixing default, each as given or as filled in.

        `mix_after_epochs` is None if it follows `epochs`, and those are still undecided.
        """
        names = self.method if spec["mix_method"] == "auto" else spec["mix_method"]
        alpha, prob, after = (spec.get(it) for it in ("alpha", "prob", "mix_after_epochs"))
        if not isinstance(alpha, Real):
            own = {name: it for name, it in self.alphas.items() if name in method_names(names)}
            if alphas := resolve_alpha(names, own | (alpha or {})):
                alpha = alphas[names] if isinstance(names, str) else alphas
        if after is None and (spec.get("epochs") or not self.unmixed_percent):
            after = (spec.get("epochs") or 0) * self.unmixed_percent // 100
        prob = default_prob(names) if prob is None else prob
        return {"mix_method": names, "alpha": alpha, "prob": prob, "mix_after_epochs": after}


TASK_MIXING = {
    **dict.fromkeys(("classification", "multilabel"), TaskMixing("cutmix")),
    "speech": TaskMixing("mixup", unmixed_percent=10),
    "detection": TaskMixing("mixup", alphas={"mixup": 1.5}),
}


def method_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """One name or a list of them, as a tuple of names that are all in the table."""
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, Sequence) or not names:
        raise InvalidInput(f"Expected a method's name or a list of names, got {names!r}.")
    for name in names:
        if not isinstance(name, str) or name not in METHODS:
            raise InvalidInput(
                f"Unknown method {name!r}.{suggest(str(name), METHODS)} "
                f"The methods are {', '.join(METHODS)}."
            )
    return tuple(names)


def default_prob(names: str | Sequence[str]) -> float:
    """The smallest usual prob among the methods that do something."""
    return min((METHODS[name].prob for name in method_names(names) if name != "none"), default=0.0)


def resolve_alpha(
    names: str | Sequence[str], alpha: float | Mapping[str, float] | None
) -> dict[str, float]:
    """The alpha of each method that takes one: the value given for it, or else its usual one."""
    names = method_names(names)
    usual = {name: value for name in names if (value := METHODS[name].alpha) is not None}
    if alpha is None:
        return usual
    if not isinstance(alpha, Mapping):
        return dict.fromkeys(usual, _checked_alpha(alpha))
    for name in alpha:
        if name not in names:
            raise InvalidInput(
                f"alpha names {name!r}, which is not among the chosen methods "
                f"({', '.join(names)}).{suggest(str(name), usual)}"
            )
        if name not in usual:
            raise InvalidInput(f"The method {name!r} takes no alpha.")
    return usual | {name: _checked_alpha(value) for name, value in alpha.items()}


def _checked_alpha(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InvalidInput(f"alpha must be a finite number, 0 or more, got {value!r}.")
    return float(value)
