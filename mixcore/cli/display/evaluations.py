"""A model's scores on new data, with the parts of its report that fit a terminal."""

from mixcore.cli.display.output import one_line, say, say_table
from mixcore.runtime.text import count
from mixcore.schemas.evaluation import ClassScores
from mixcore.schemas.measures import scores, title
from mixcore.schemas.new_data import EvaluationResult
from mixcore.schemas.tasks import spell_number

CLASSES, EXAMPLES = 30, 5


def say_evaluation(result: EvaluationResult) -> None:
    samples = count(result.samples, "sample")
    where = "all the data" if result.split == "all" else f"the {result.split} split"
    say(f"Scored {samples}, from {where}.")
    _say_scores(result.scores, result.metric)
    if report := result.report:
        _say_classes([it for it in report.classes if it.samples or it.precision is not None])
        _table(
            ["LABELLED", "TAKEN FOR", "SAMPLES"],
            [[it.label, it.predicted, f"{it.samples:,}"] for it in report.confusions[:EXAMPLES]],
        )
        _table(
            ["WORST MISTAKES", "LABELLED", "PREDICTED"],
            [[it.file, it.label, it.predicted] for it in report.mistakes[:EXAMPLES]],
        )
    if result.warnings:
        say("")
    for text in result.warnings:
        say(one_line(f"Warning: {text}"))


def _say_scores(found: dict[str, float], metric: str) -> None:
    ends = [found.pop(name) for name in (f"{metric}_low", f"{metric}_high") if name in found]
    span = " to ".join(_spell(metric, end) for end in ends)
    rows = [
        [title(name), _spell(name, found[name]), span if name == metric else ""]
        for name in sorted(found, key=metric.__ne__)
    ]
    _table(["SCORE", "VALUE", "95% INTERVAL" if span else ""], rows)


def _say_classes(classes: list[ClassScores]) -> None:
    ranked = any(it.average_precision is not None for it in classes)
    boxes = any(it.average_precision50 is not None for it in classes)

    def strength(it: ClassScores) -> float:
        score = it.average_precision if ranked else it.recall
        return 2 if score is None else score

    header = ["CLASS", "BOXES" if boxes else "SAMPLES", "PRECISION", "RECALL", *["AP"] * ranked]
    rows = [
        [it.label, f"{it.samples:,}", *map(_share, (it.precision, it.recall, it.average_precision))]
        for it in sorted(classes, key=strength)[:CLASSES]
    ]
    _table(header, [row[: len(header)] for row in rows])
    if len(classes) > CLASSES:
        say(f"These are the weakest {CLASSES} of {len(classes):,} classes. --json gives them all.")


def _table(header: list[str], rows: list[list[str]]) -> None:
    if rows:
        say("")
        say_table(header, rows)


def _spell(name: str, value: float) -> str:
    if name in scores():
        return scores()[name].spell(value)
    return _share(value) if name == "calibration_error" else spell_number(value)


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"
