"""What a dataset holds, and the parts of its import's report that could change a result."""

from collections.abc import Iterator, Sequence

from mixcore.cli.display.output import one_line
from mixcore.runtime.text import count
from mixcore.schemas.dataset import Dataset, ImportReport

EXAMPLES = 3


def outline(dataset: Dataset) -> str:
    names = dataset.classes
    classes = repr(names[0]) if len(names) == 1 else f"{len(names):,} classes"
    return f"Dataset {dataset.name}: {dataset.task}, {classes}, {splits(dataset)}."


def splits(dataset: Dataset) -> str:
    return ", ".join(f"{size:,} {split}" for split, size in dataset.splits.items())


def findings(dataset: Dataset) -> Iterator[str]:
    if report := dataset.report:
        for number, noun, what, names in _warnings(report):
            if number:
                more = ", ..." if number > EXAMPLES else ""
                examples = f": {', '.join(names[:EXAMPLES])}{more}" if names else "."
                yield one_line(f"Warning: {count(number, noun)} {what}{examples}")
        yield from (one_line(f"Note: {text}") for text in report.notes)


def _warnings(report: ImportReport) -> Iterator[tuple[int, str, str, Sequence[str]]]:
    reasons = [f"{name} ({why})" for name, why in report.unreadable.items()]
    yield len(reasons), "unreadable file", "left out", reasons
    yield report.missing, "label", "without a file", report.missing_names
    yield report.unlabelled, "unlabelled file", "left out", report.unlabelled_names
    if copies := report.duplicates:
        named = [(it, " = ".join(file.name for file in it.files[:2])) for it in copies.sets]
        across = [names for it, names in named if it.across_splits]
        differing = [names for it, names in named if it.conflicting_labels]
        yield copies.across_splits, "set", "of copies across splits, flattering the scores", across
        yield copies.conflicting_labels, "set", "of copies with different labels", differing
    if boxes := report.boxes:
        yield boxes.no_area, "annotation", "with no area left out", boxes.no_area_names
        yield boxes.outside, "annotation", "outside the image left out", boxes.outside_names
