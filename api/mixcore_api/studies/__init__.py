"""Studies: paired runs of several arms, and what they show."""
