"""The files that `predict` writes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from expframe.errors import InputError
from expframe.migration import read_stored, write_stored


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
    write_stored("predictions", folder / "predictions.json", {**more, "predictions": rows})


def recognise_predictions(folder: Path) -> Callable[[Path], bool]:
    """Knows `predictions.json` by its form, and the pictures of the inputs that it lists. Depth and
    flow files look just like ground truth, so only a checksum can vouch for those."""
    index = folder / "predictions.json"
    try:
        inputs = [row["input"] for row in read_stored("predictions", index, "")["predictions"]]
        return {index, *output_paths(inputs, folder, "prediction.png").values()}.__contains__
    except (InputError, KeyError, TypeError):
        return lambda path: False
