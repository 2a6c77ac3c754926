"""What a study shows beside its verdicts: curves, classes and further measures, as plain means."""

from statistics import fmean

from mixcore.schemas.responses import MetricRow
from mixcore.schemas.study import ClassChange, Measure
from mixcore_api.studies.run_results import RunResult

RunPairs = list[tuple[RunResult, RunResult]]
"""An arm's run and its control's, for each seed that both have."""


def measures(runs: list[RunResult], pairs: RunPairs) -> dict[str, Measure]:
    found = {}
    for name in filter(lambda name: _is_extra(name, runs[0]), runs[0].result if runs else ()):
        if values := _column([run.result for run in runs], name):
            both = (_column([own.result, control.result], name) for own, control in pairs)
            deltas = [pair[0] - pair[1] for pair in both if len(pair) == 2]
            found[name] = Measure(mean=fmean(values), delta=fmean(deltas) if deltas else None)
    return found


def curves(runs: list[RunResult]) -> dict[str, list[float]]:
    """Each ends with the shortest run, so that every point is a mean over the same seeds."""
    if not runs:
        return {}
    score, found = runs[0].sample_scores.score, {}
    epochs = list(zip(*(run.epochs for run in runs), strict=False))
    memorised = ("corrupted_label_accuracy", "corrupted_label_map")
    for name in (f"val_{score}", "val_loss", "train_loss", *memorised):
        columns = [_column(list(rows), name) for rows in epochs]
        if columns and all(columns):
            found[name] = [fmean(column) for column in columns]
    return found


def classes(pairs: RunPairs) -> list[ClassChange]:
    found = []
    for index, label in enumerate(pairs[0][0].sample_scores.classes if pairs else ()):
        both = ([run.sample_scores.splits["val"].classes[index] for run in pair] for pair in pairs)
        known = [(own, own - base) for own, base in both if own is not None and base is not None]
        if known:
            mean, delta = map(fmean, zip(*known, strict=True))
            found.append(ClassChange(label=label, mean=mean, delta=round(delta, 9)))
    return sorted(found, key=lambda change: -change.delta)


def _is_extra(name: str, run: RunResult) -> bool:
    # Test scores stay out, so that nobody is tempted to choose an arm by them.
    counts = name in ("steps", "best_epoch") or name.endswith(("_samples", "_low", "_high"))
    return not (counts or name.startswith("test_") or name == f"val_{run.sample_scores.score}")


def _column(rows: list[MetricRow], name: str) -> list[float]:
    return [value for row in rows if (value := row.get(name)) is not None]
