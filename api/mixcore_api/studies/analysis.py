"""What a study's runs show: each arm against its control, and the winner on test data."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mixcore.schemas.responses import ENDED
from mixcore.schemas.study import ArmDetails, Conclusion, Finding, RunWarning, Winner
from mixcore_api.db.tables import RunRow, StudyRow
from mixcore_api.studies import arms, descriptions, wording
from mixcore_api.studies.descriptions import RunPairs
from mixcore_api.studies.run_results import RunResult
from mixcore_api.studies.statistics import Difference, verdict


class Analysis:
    def __init__(
        self, study: StudyRow, runs: Sequence[RunRow], known: Sequence[tuple[RunRow, RunResult]]
    ) -> None:
        self.study, self.runs, self.margin = study, runs, study.spec["margin"]
        self.arms = arms.of(study)
        self.controls = [arm.control or 0 for arm in self.arms]
        self.comparisons = len(self.arms) - 1 + sum(map(bool, self.controls))
        """Each arm against its control, and also against the baseline if that is another arm."""
        self.over = all(run.state in ENDED for run in runs)
        self.results: list[dict[int, RunResult]] = [{} for _ in study.arms]
        """By arm, then by seed."""
        for run, result in known:
            self.results[run.arm][run.seed] = result
        self.known = [it for seeds in self.results for it in seeds.values()]
        self.findings = [self._finding(arm) for arm in range(len(study.arms))]
        self.error = None
        if self.over and not any(finding.pairs for finding in self.findings):
            cause = next((run.error for run in runs if run.error), "Its jobs were cancelled.")
            self.error = f"No arm finished a seed together with its control. {cause}"

    def conclusion(self) -> Conclusion:
        found = Conclusion(summary="", notes=self._notes(), warnings=self._warnings())
        if self.known:
            sample_scores = self.known[0].sample_scores
            found.score, found.release = sample_scores.score, self.known[0].release
            found.samples = {name: split.samples for name, split in sample_scores.splits.items()}
        if self.over and not self.error:
            found.winner = self._winner()
            chosen = self._chosen(found.winner)
            settings = self.arms[chosen].settings
            epochs = max(len(run.epochs) for run in self.known)
            found.next_spec = arms.to_train(self.study.spec["base"], settings, epochs)
            found.summary = wording.summary(self.study, self.findings, found, chosen)
        return found

    def details(self) -> list[ArmDetails]:
        return [
            ArmDetails(
                curves=descriptions.curves(list(seeds.values())),
                classes=descriptions.classes(self._pairs(arm, self.controls[arm])),
            )
            for arm, seeds in enumerate(self.results)
        ]

    def _pairs(self, arm: int, other: int) -> RunPairs:
        own, theirs = self.results[arm], self.results[other]
        return [(own[seed], theirs[seed]) for seed in own if arm != other and seed in theirs]

    def _compare(self, arm: int, other: int, split: str) -> tuple[float, Difference | None] | None:
        pairs = self._pairs(arm, other)
        if not pairs or any(
            split not in run.sample_scores.splits for pair in pairs for run in pair
        ):
            return None
        if _differ_in_samples(pairs, split):
            return None
        parts = np.array(
            [[run.sample_scores.splits[split].parts for run in pair] for pair in pairs]
        )
        matrix, sample_scores = parts[:, 0] - parts[:, 1], pairs[0][0].sample_scores
        # A part of accuracy is one independent sample. Other scores pool many in each part.
        units = (
            matrix.shape[1]
            if sample_scores.score == "accuracy"
            else sample_scores.splits[split].samples
        )
        return float(matrix.mean()), Difference.of(matrix, units)

    def _finding(self, arm: int) -> Finding:
        scores = [run.score for run in self.runs if run.arm == arm and run.score is not None]
        control = self.controls[arm]
        pairs = self._pairs(arm, control)
        found = Finding(
            mean=float(np.mean(scores)) if scores else None,
            pairs=len(pairs),
            measures=descriptions.measures(list(self.results[arm].values()), pairs),
        )
        if not arm:
            found.verdict, found.delta = "baseline", 0 if scores else None
            return found
        found.delta, difference = self._compare(arm, control, "val") or (None, None)
        found.interval = difference.interval(self.comparisons) if difference else None
        found.baseline_delta, whole = self._compare(arm, 0, "val") or (None, None)
        found.baseline_interval = whole.interval(self.comparisons) if whole else None
        if not self.over:
            # Looking after every run would give chance many tries at a verdict.
            found.advice = "The verdict comes when all runs have ended."
            return found
        if _differ_in_samples(pairs, "val"):
            found.advice = (
                "It was scored on other samples than its control, since a job leaves out those "
                "that its init_from trained on. Set init_from in `base`."
            )
            return found
        found.verdict = verdict(found.interval, self.margin)
        # Survivors flatter their side, so only a verdict against that side can stand.
        for side, stands in ((arm, "hurts"), (control, "helps")):
            if (lost := self._lost(side)) and found.verdict != stands:
                found.verdict = "inconclusive"
                whose = "its" if side == arm else "its control's" if side else "the baseline's"
                found.advice = wording.lost_runs(lost, self.study.spec["seeds"], whose)
                return found
        if found.verdict == "inconclusive":
            if difference and (needs := difference.settled_by(self.comparisons, self.margin)):
                found.seeds_needed, growth = needs
                if growth > 1:
                    samples = growth * pairs[0][0].sample_scores.splits["val"].samples
                    found.val_samples_needed = round(float(f"{samples:.2g}"))
            found.advice = wording.advice(found)
        return found

    def _lost(self, arm: int) -> list[RunRow]:
        """A job cancelled by itself counts: it may have been stopped for looking bad."""
        lost = ("failed",) if self.study.state == "cancelled" else ("failed", "cancelled")
        return [run for run in self.runs if run.arm == arm and run.state in lost]

    def _is_worth_training(self, arm: int) -> bool:
        """Mixing may help at settings that are so poor that the baseline is still better."""
        found, control = self.findings[arm], self.findings[self.controls[arm]]
        above_baseline = verdict(found.baseline_interval, self.margin) == "helps"
        return found.verdict == "helps" and (above_baseline or control.verdict == "helps")

    def _winner(self) -> Winner | None:
        helping = list(filter(self._is_worth_training, range(len(self.arms))))
        if not helping:
            return None
        arm = max(helping, key=lambda arm: self.findings[arm].baseline_delta or 0)
        winner = Winner(arm=arm, label=self.arms[arm].label, test="untested")
        tested = self._compare(arm, self.controls[arm], "test")
        winner.test_delta, difference = tested or (None, None)
        if difference:
            # One arm is tested, on data that played no part in choosing it: nothing to correct.
            low, high = winner.test_interval = difference.interval(1)
            winner.test = "confirmed" if low > 0 else "contradicted" if high < 0 else "unconfirmed"
        return winner

    def _chosen(self, winner: Winner | None) -> int:
        """The arm to train next."""
        if winner is None:
            return 0
        if winner.test != "contradicted":
            return winner.arm
        control = self.controls[winner.arm]
        return control if self._is_worth_training(control) else 0

    def _warnings(self) -> list[RunWarning]:
        warned: dict[str, list[RunRow]] = defaultdict(list)
        for run in self.runs:
            if result := self.results[run.arm].get(run.seed):
                for text in result.warnings:
                    warned[text].append(run)
        return [
            RunWarning(
                text=text,
                runs=wording.which_runs(self.study, runs),
                jobs=[run.job for run in runs],
            )
            for text, runs in sorted(warned.items(), key=lambda it: -len(it[1]))
        ]

    def _notes(self) -> list[str]:
        notes = []
        free = (
            seeds
            for seeds, arm in zip(self.results, self.study.arms, strict=True)
            if "precision" not in arm["settings"]
        )
        precisions = {run.precision for seeds in free for run in seeds.values()}
        for used in ({run.hardware for run in self.known}, precisions):
            if len(used) > 1:
                notes.append(f"The runs were not all alike: they used {', '.join(sorted(used))}.")
        for seeds, arm in zip(self.results, self.study.arms, strict=True):
            idle = sum(arm["settings"].get(f"mix_{it}_epochs") or 0 for it in ("after", "off"))
            if any(idle >= len(run.epochs) for run in seeds.values()):
                notes.append(f"With {arm['label']}, no epoch was left to mix in.")
        if self.study.state == "cancelled" and self.known:
            notes.append("The intervals hold only if the results did not decide when to cancel.")
        return notes


def _differ_in_samples(pairs: RunPairs, split: str) -> bool:
    tallies = (run.sample_scores.splits[split] for pair in pairs for run in pair)
    return len({(it.samples, len(it.parts)) for it in tallies}) > 1
