"""The table of mixing methods and their usual settings. Imports neither torch nor numpy.

The method called `name` is implemented in `mixcore/mixing/methods/<name>.py`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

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
    needs_layers: bool = False
    """Whether it also mixes the outputs of a model's hidden layers."""


METHODS: dict[str, MethodInfo] = {
    info.name: info
    for info in (
        MethodInfo("none", "Leaves samples and labels as they are.", None, 0.0, 0),
        MethodInfo("mixup", "Blends two samples, and their labels in the same ratio.", 0.2, 1.0),
        MethodInfo("cutmix", "Pastes a box from another image; labels mix by area.", 1.0, 0.5),
        MethodInfo(
            "cutout", "Sets one square of each image to zero; the label stays.", None, 1.0, 0
        ),
        MethodInfo(
            "manifold_mixup",
            "mixup at the input or after an early stage.",
            2.0,
            1.0,
            needs_layers=True,
        ),
        MethodInfo("fmix", "Shows another image through random blobs.", 1.0, 1.0),
        MethodInfo("resizemix", "Pastes the whole of another image, shrunk.", None, 1.0),
        MethodInfo("saliencymix", "Pastes the box that stands out in another image.", 1.0, 0.5),
        MethodInfo("ricap", "Patches crops of four images together.", 0.3, 1.0, 3),
    )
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


def needs_layers(names: str | Sequence[str]) -> bool:
    return any(METHODS[name].needs_layers for name in method_names(names))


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
