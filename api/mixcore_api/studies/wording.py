"""A study's findings, in sentences."""

from collections.abc import Sequence

from mixcore.study import CONFIDENCE, MAX_SEEDS, Conclusion, Finding, Interval, Winner
from mixcore_api.tables import RunRow, StudyRow

_TESTS = {
    "confirmed": "and the test data confirms it ({delta})",
    "unconfirmed": "though the test data does not confirm it ({delta})",
    "contradicted": "but the test data contradicts it ({delta})",
    "untested": "with no test data to confirm it",
}


def points(value: float) -> str:
    """A difference in hundredths, with a second decimal where one would show it as nothing."""
    return f"{100 * value:+.{2 if 0 < abs(value) < 0.001 else 1}f}"


def span(interval: Interval) -> str:
    return " to ".join(map(points, interval))


def measure(name: str) -> str:
    words = {"val": "validation", "map": "mAP", "fgsm": "FGSM"}
    return " ".join(words.get(word, word) for word in name.split("_"))


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def count(number: float, noun: str) -> str:
    return f"{number:,g} {noun}{'' if number == 1 else 's'}"


def summary(study: StudyRow, findings: Sequence[Finding], found: Conclusion) -> str:
    score = measure(f"val_{found.score}")
    if found.winner:
        said = _won(found.winner, findings[found.winner.arm], score)
    else:
        said = _no_winner(study, findings, score)
    if study.state == "cancelled":
        said = f"in the seeds that finished before the study was cancelled, {said}"
    return f"{sentence(said)}."


def advice(found: Finding) -> str:
    if found.pairs < 2:
        return f"An interval needs two paired seeds, and this arm has {found.pairs}. Run 5 or more."
    if not found.interval:
        return "An interval needs two independent validation samples. Add data."
    if not found.seeds_needed:
        return f"Its runs vary too much for {MAX_SEEDS} seeds to settle it. Widen the margin."
    cannot = "More seeds alone cannot settle it. " if found.val_samples_needed else ""
    return f"{cannot}If the estimates hold, it needs {_needs(found)}."


def lost_runs(lost: Sequence[RunRow], seeds: int, baseline: bool) -> str:
    whose = "the baseline's" if baseline else "its"
    cause = lost[0].error or "The job was cancelled."
    rest = ", and the rest may flatter it" if len(lost) < seeds else ""
    return (
        f"{len(lost)} of {whose} {count(seeds, 'run')} did not finish{rest}. "
        f"Cure that and post the study again. Seed {lost[0].seed}: {cause}"
    )


def _won(winner: Winner, finding: Finding, score: str) -> str:
    assert finding.delta is not None and finding.interval
    test = _TESTS[winner.test].format(delta=points(winner.test_delta or 0))
    then = "without mixing" if winner.test == "contradicted" else "with it"
    return (
        f"training with {winner.label} raised {score} by {points(finding.delta)[1:]} points "
        f"({CONFIDENCE:.0%} interval {span(finding.interval)}), {test}, so train {then}"
    )


def _no_winner(study: StudyRow, findings: Sequence[Finding], score: str) -> str:
    rivals = list(zip(study.arms[1:], findings[1:], strict=True))
    margin = count(100 * study.spec["margin"], "point")
    if all(found.verdict == "hurts" for _, found in rivals):
        return f"every arm lowered {score}, so train without mixing"
    undecided = [(arm["label"], found) for arm, found in rivals if found.verdict == "inconclusive"]
    if not undecided:
        return f"no arm raised {score} by as much as {margin}, so train without mixing"
    label, best = max(undecided, key=lambda it: -1 if it[1].delta is None else it[1].delta)
    if best.seeds_needed:
        why = f"would need {_needs(best)} to settle"
    elif best.pairs < study.spec["seeds"]:
        why = "cannot be judged because some runs did not finish"
    else:
        why = "has too few seeds or samples to tell"
    size = "" if best.delta is None else f", at {points(best.delta)} points,"
    return (
        f"no arm is shown to raise {score}, and the best undecided one, {label}{size or ','} "
        f"{why}, so train without mixing for now"
    )


def _needs(found: Finding) -> str:
    samples = found.val_samples_needed
    data = f"{samples:,} validation samples and " if samples else ""
    return f"about {data}{found.seeds_needed} seeds"
