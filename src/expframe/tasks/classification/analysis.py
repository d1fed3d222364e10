"""A classifier's errors: by class, as confusions, in its confidence, and in the labels."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from expframe.interfaces.findings import Chart, Findings, Table
from expframe.tasks.classification.metrics import label_rank

_MATRIX_CLASSES, _SUSPECTS, _CONFIDENCE_BINS = 20, 50, 10


class Outcome(NamedTuple):
    label: int
    predicted: int
    confidence: float
    label_probability: float
    rank: int

    @classmethod
    def of(cls, probabilities: Tensor, label: int) -> "Outcome":
        best, rank = int(probabilities.argmax()), label_rank(probabilities, label)
        return cls(label, best, float(probabilities[best]), float(probabilities[label]), rank)


def analyze_outcomes(outcomes: Sequence[Outcome], name_of: Callable[[int], str]) -> Findings:
    labels = [name_of(outcome.label) for outcome in outcomes]
    predicted = [name_of(outcome.predicted) for outcome in outcomes]
    pairs = Counter(zip(labels, predicted, strict=True))
    classes = list(map(name_of, sorted({number for o in outcomes for number in o[:2]})))
    # The lower a label's probability, the likelier it is wrong (Northcutt et al., JAIR 2021).
    missed = sorted((o.label_probability, n) for n, o in enumerate(outcomes) if o.rank)
    suspects = {n for _, n in missed[:_SUSPECTS]}
    calibration, error = _calibration(outcomes)
    confusions = [(pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]]
    by_class = _by_class(pairs, classes)
    name, count, recall, *_ = by_class.rows[0]
    return Findings(
        {
            "label": labels,
            "predicted": predicted,
            "confidence": [o.confidence for o in outcomes],
            "label probability": [o.label_probability for o in outcomes],
            "rank": [o.rank for o in outcomes],
            "suspect label": ["yes" if n in suspects else None for n in range(len(outcomes))],
        },
        ("label probability", "higher"),
        [_matrix(pairs, classes), by_class, calibration, _suspects(suspects)],
        [
            f"Weakest class: {name}, with {recall:.0%} of its {count} samples right (its recall).",
            *(f"Most confused: {a} is taken for {b} {n} times." for (a, b), n in confusions[:1]),
            f"Confidence is off by {error:.3f} on average (expected calibration error).",
        ],
    )


def _by_class(pairs: Counter[tuple[str, str]], classes: Sequence[str]) -> Table:
    true, called = Counter[str](), Counter[str]()
    for (label, predicted), count in pairs.items():
        true[label] += count
        called[predicted] += count
    rows = []
    for name in sorted(classes, key=lambda c: pairs[c, c] / true[c] if true[c] else 2):
        right = pairs[name, name]
        recall, precision = (right / n if n else None for n in (true[name], called[name]))
        rows.append([name, true[name], recall, precision, 2 * right / (true[name] + called[name])])
    links = {(n, 0): {"label": row[0]} for n, row in enumerate(rows)}
    columns = ["class", "samples", "recall", "precision", "f1"]
    return Table("By class", "The weakest first.", columns, rows, links)


def _matrix(pairs: Counter[tuple[str, str]], classes: Sequence[str]) -> Table:
    confused = (name for pair, _ in pairs.most_common() if pair[0] != pair[1] for name in pair)
    kept = set(list(dict.fromkeys([*confused, *classes]))[:_MATRIX_CLASSES])
    shown = [name for name in classes if name in kept]
    rows = [[label, *(pairs[label, name] or None for name in shown)] for label in shown]
    links = {
        (row, 1 + column): {"label": label, "predicted": name}
        for row, label in enumerate(shown)
        for column, name in enumerate(shown)
        if pairs[label, name]
    }
    note = "A row is a label, and a column a prediction. Click a cell to see its samples."
    note += f" These are the {len(shown)} most confused classes." * (len(shown) < len(classes))
    return Table("Confusion matrix", note, ["", *shown], rows, links, is_matrix=True)


def _calibration(outcomes: Sequence[Outcome]) -> tuple[Chart, float]:
    """Also the expected calibration error (Naeini et al., AAAI 2015)."""
    confidence, is_right = np.array([(o.confidence, o.rank == 0) for o in outcomes]).T
    bins = (confidence * _CONFIDENCE_BINS).astype(int).clip(max=_CONFIDENCE_BINS - 1)
    counts, stated, right = (np.bincount(bins, w) for w in (None, confidence, is_right))
    error = float(abs(stated - right).sum() / len(outcomes))
    x, y = ((sums[counts > 0] / counts[counts > 0]).tolist() for sums in (stated, right))
    title = f"Calibration, with an error of {error:.3f}"
    return Chart(title, "confidence", x, {"accuracy": y, "if calibrated": x}), error


def _suspects(suspects: set[int]) -> Table:
    note = "The misjudged samples whose label the model finds least likely. Look at them first."
    links = {(0, 0): {"suspect label": "yes"}} if suspects else {}
    return Table("Likely wrong labels", note, ["samples"], [[len(suspects)]], links)
