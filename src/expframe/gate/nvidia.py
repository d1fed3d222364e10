"""The baseline files of NVIDIA's SSD (DeepLearningExamples), converted to expframe's format."""

from pathlib import Path
from typing import Any

from expframe.errors import InputError
from expframe.runs.result import INFERENCE_SPEED, TRAINING_SPEED

_SPEEDS = {"training": TRAINING_SPEED, "inference": INFERENCE_SPEED}


def is_nvidia(content: Any) -> bool:
    return isinstance(content, dict) and "format" not in content and "metric_keys" in content


def from_nvidia(content: dict[str, Any], path: Path) -> dict[str, Any]:
    try:
        is_speed = "images_per_second" in content["metric_keys"]
        fields = _speeds(content["metrics"], path) if is_speed else _curves(content["metrics"])
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} begins like one of NVIDIA's baselines, and its 'metrics' are not as in those "
            f"({error!r}). Fetch it again."
        ) from None
    return {"task": "detection", "data": {}, "recipe": {}, "is_foreign": True, **fields}


def _curves(metrics: dict[str, list[Any]]) -> dict[str, Any]:
    epochs = [
        {"ap": score} | ({} if float(loss).is_integer() else {"loss": loss})
        for loss, score in zip(metrics["train.loss"], metrics["val.acc"], strict=True)
    ]  # a whole-number loss is a placeholder
    run = {"epochs": epochs, "final": epochs[-1]}
    return {"directions": {"loss": "lower", "ap": "higher"}, "monitor": "ap", "runs": [run]}


def _speeds(metrics: dict[str, dict[str, Any]], path: Path) -> dict[str, Any]:
    names = [name for word, name in _SPEEDS.items() if word in path.name.lower()]
    if len(names) != 1:
        raise InputError(
            f"{path} does not say what it timed. Put 'training' or 'inference' in the file's name."
        )
    runs = [
        {
            "ranks": int(gpus),
            "batch_size": int(gpus) * int(batch),  # NVIDIA's is per GPU
            "final": {names[0]: cell["images_per_second"]},
        }
        for gpus, by_batch in metrics.items()
        for batch, cell in by_batch.items()
        if cell and cell["images_per_second"] is not None  # null marks a job that crashed
    ]
    return {"kind": "speed", "directions": {names[0]: "higher"}, "runs": runs}
