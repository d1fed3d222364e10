"""The files that `predict` writes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from expframe.files import write_json


def output_paths(inputs: Iterable[str], folder: Path, ending: str) -> dict[str, Path]:
    """`STEM.ENDING` for each input. Those of one stem are numbered: `STEM.depth2.png`."""
    kind, _, suffix = ending.partition(".")
    seen: Counter[str] = Counter()
    paths = {}
    for name in inputs:
        stem = Path(name).stem
        seen[stem] += 1
        paths[name] = folder / f"{stem}.{kind}{seen[stem] if seen[stem] > 1 else ''}.{suffix}"
    return paths


def write_predictions_file(folder: Path, rows: Sequence[Mapping[str, Any]], **more: Any) -> None:
    """`predictions.json`, with a row for each input."""
    write_json(folder / "predictions.json", {"format": 1, **more, "predictions": rows})
