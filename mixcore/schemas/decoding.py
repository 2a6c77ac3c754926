"""How a dataset's images become 8-bit RGB. An import finds it, and a model carries it."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat


def _ascending(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError(f"A range must ascend, but this runs from {ends[0]} to {ends[1]}.")
    return ends


Range = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_ascending)]


class Decoding(BaseModel, frozen=True):
    """The defaults read an image as a viewer shows it."""

    value_range: Range | None = None
    """The values that become black and white, in an image of more than 8 bits."""
    float_range: Range | None = None
    """The same for float images, in a dataset whose integer images have another scale."""
    alpha: bool = True
    """Whether a band that is marked as alpha is transparency. If not, it is dropped."""
    eight_bit: bool = True
    """Whether an 8-bit image is on a scale that the model knows. If not, it is refused."""

    def range_for(self, floats: bool) -> Range | None:
        return (self.float_range if floats else None) or self.value_range


DEFAULT_DECODING = Decoding()
StoredDecoding = Annotated[Decoding, Field(exclude_if=lambda it: it == DEFAULT_DECODING)]


def spell_range(ends: Range) -> str:
    return f"from {ends[0]:.8g} to {ends[1]:.8g}"
