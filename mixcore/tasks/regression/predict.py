"""Prediction of a number."""

from typing import Any

from mixcore.inference.predictor import Array, Predictor
from mixcore.schemas.predictions import Prediction


class ValuePredictor(Predictor):
    output_name = "value"

    def activate(self, outputs: Any) -> Any:
        scale = self.card.model_dump()
        return outputs * scale["target_std"] + scale["target_mean"]

    def row(self, file: str, outputs: Array, given: Any) -> Prediction:
        # By way of text, a float32 keeps its own few digits.
        return Prediction.model_validate({"file": file, "value": float(str(outputs[0]))})


PREDICTORS = {"regression": ValuePredictor}
