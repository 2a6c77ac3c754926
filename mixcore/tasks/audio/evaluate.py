"""Scoring a finished model of sounds on new data, which is done as for any classifier."""

from mixcore.tasks.classification.evaluate import MultiLabelScorer, SingleLabelScorer

SCORERS = {"speech": SingleLabelScorer, "speech_multilabel": MultiLabelScorer}
