"""A study's findings, in sentences."""

from collections import defaultdict
from collections.abc import Sequence

from mixcore.runtime.text import count
from mixcore.schemas.measures import title
from mixcore.schemas.study import CONFIDENCE, MAX_SEEDS, Conclusion, Finding, PlannedArm, Winner
from mixcore_api.db.tables import RunRow, StudyRow
from mixcore_api.studies import arms

_TESTS = {
    "confirmed": "and the test data confirms it ({delta})",
    "unconfirmed": "though the test data does not confirm it ({delta})",
    "contradicted": "but the test data contradicts it ({delta})",
    "untested": "with no test data to confirm it",
}


def points(value: float) -> str:
    """A difference in hundredths, with a second decimal where one would show it as nothing."""
    return f"{100 * value:+.{2 if 0 < abs(value) < 0.001 else 1}f}"


def span(interval: Sequence[float]) -> str:
    return " to ".join(map(points, interval))


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def summary(study: StudyRow, findings: Sequence[Finding], found: Conclusion, chosen: int) -> str:
    """A study's conclusion in a sentence or two. `chosen` is the arm to train next."""
    score, planned = title(f"val_{found.score}"), arms.of(study)
    if winner := found.winner:
        said = _won(planned, winner, findings[winner.arm], score, chosen)
        more = _other_cause(planned, findings, winner.arm)
    else:
        said, more = _no_winner(study, findings, score), ""
    if study.state == "cancelled":
        said = f"in the seeds that finished before the study was cancelled, {said}"
    return " ".join(f"{sentence(it)}." for it in (said, more) if it)


def which_runs(study: StudyRow, runs: Sequence[RunRow]) -> str:
    if len(runs) == study.spec["seeds"] * len(study.arms):
        return "every run"
    seeds = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.arm, run.seed)):
        seeds[run.arm].append(str(run.seed))
    labels = defaultdict(list)
    for arm, own in seeds.items():
        some = f"seed{'s' if own[1:] else ''} {', '.join(own)}"
        which = "every seed" if len(own) == study.spec["seeds"] else some
        labels[which].append(study.arms[arm]["label"])
    return "; ".join(
        f"{'every arm' if len(own) == len(study.arms) else ' and '.join(own)}, {which}"
        for which, own in labels.items()
    )


def uncontrolled(labels: Sequence[str]) -> str:
    return (
        f"An earlier release compared {', '.join(labels)} with the baseline alone, so a difference "
        "may come from the other settings and not from mixing. Post the study again to tell."
    )


def advice(found: Finding) -> str:
    if found.pairs < 2:
        return f"An interval needs two paired seeds, and this arm has {found.pairs}. Run 5 or more."
    if not found.interval:
        return "An interval needs two independent validation samples. Add data."
    if not found.seeds_needed:
        return f"Its runs vary too much for {MAX_SEEDS} seeds to settle it. Widen the margin."
    cannot = "More seeds alone cannot settle it. " if found.val_samples_needed else ""
    return f"{cannot}If the estimates hold, it needs {_needs(found)}."


def lost_runs(lost: Sequence[RunRow], seeds: int, whose: str) -> str:
    cause = lost[0].error or "The job was cancelled."
    rest = ", and the rest may flatter it" if len(lost) < seeds else ""
    return (
        f"{len(lost)} of {whose} {count(seeds, 'run')} did not finish{rest}. "
        f"Cure that and post the study again. Seed {lost[0].seed}: {cause}"
    )


def _won(
    planned: Sequence[PlannedArm], winner: Winner, finding: Finding, score: str, chosen: int
) -> str:
    assert finding.delta is not None and finding.interval
    arm = planned[winner.arm]
    test = _TESTS[winner.test].format(delta=points(winner.test_delta or 0))
    over = f" over {planned[arm.control].label}" if arm.control else ""
    if chosen == winner.arm:
        then = "with it"
    else:
        then = f"with {_cause(planned[chosen])}" if chosen else _baseline(planned)
    return (
        f"training with {_cause(arm)} raised {score} by {points(finding.delta)[1:]} points{over} "
        f"({CONFIDENCE:.0%} interval {span(finding.interval)}), {test}, so train {then}"
    )


def _other_cause(planned: Sequence[PlannedArm], findings: Sequence[Finding], winner: int) -> str:
    """What the winner's other settings did without mixing, or what mixing added to them."""
    if control := planned[winner].control:
        return f"by itself, {_others(planned[control])} {_effect(findings[control])}"
    if arms.mixes(planned[winner].settings):
        return ""
    said = f"the gain comes from {_others(planned[winner])}, not from mixing"
    mixed = [(arm, it) for arm, it in zip(planned, findings, strict=True) if arm.control == winner]
    if not mixed:
        return said
    arm, best = max(mixed, key=lambda it: _rank(it[1]))
    return f"{said}: against that, {arm.label} {_effect(best)}"


def _effect(found: Finding) -> str:
    if found.delta is None:
        return "could not be measured"
    verdict = found.verdict.replace("_", " ")
    return f"changed the score by {points(found.delta)} points ({verdict})"


def _others(arm: PlannedArm) -> str:
    return arms.spell(arms.besides_mixing(arm.settings))


def _cause(arm: PlannedArm) -> str:
    return arm.label if arms.mixes(arm.settings) else f"{_others(arm)} and no mixing"


def _baseline(planned: Sequence[PlannedArm]) -> str:
    """The words for training the baseline, such that no other unmixed arm could be meant."""
    alone = all(arms.mixes(arm.settings) for arm in planned[1:])
    return "without mixing" if alone else "with the base's settings and no mixing"


def _rank(found: Finding) -> float:
    return -1 if found.delta is None else found.delta


def _no_winner(study: StudyRow, findings: Sequence[Finding], score: str) -> str:
    planned = arms.of(study)
    rivals, then = list(zip(planned[1:], findings[1:], strict=True)), _baseline(planned)
    margin = count(100 * study.spec["margin"], "point")
    if all(found.verdict == "hurts" for _, found in rivals):
        return f"every arm lowered {score}, so train {then}"
    if helping := [it for it in rivals if it[1].verdict == "helps"]:
        arm, best = max(helping, key=lambda it: _rank(it[1]))
        return (
            f"training with {arm.label} raised {score} by {points(_rank(best))[1:]} points over "
            f"{planned[arm.control or 0].label}, but is not shown to beat the baseline, so train "
            f"{then}"
        )
    undecided = [it for it in rivals if it[1].verdict == "inconclusive"]
    if not undecided:
        return f"no arm raised {score} by as much as {margin}, so train {then}"
    arm, best = max(undecided, key=lambda it: _rank(it[1]))
    if best.seeds_needed:
        why = f"would need {_needs(best)} to settle"
    elif best.delta is None and best.pairs:
        why = "was scored on other samples than its control"
    elif best.pairs < study.spec["seeds"]:
        why = "cannot be judged because some runs did not finish"
    else:
        why = "has too few seeds or samples to tell"
    against = f" against {planned[arm.control].label}" if arm.control else ""
    size = "" if best.delta is None else f", at {points(best.delta)} points{against},"
    return (
        f"no arm is shown to raise {score}, and the best undecided one, {arm.label}{size or ','} "
        f"{why}, so train {then} for now"
    )


def _needs(found: Finding) -> str:
    samples = found.val_samples_needed
    data = f"{samples:,} validation samples and " if samples else ""
    return f"about {data}{found.seeds_needed} seeds"
