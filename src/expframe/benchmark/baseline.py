"""The baseline file: each seed's curve, and what the curves were measured on."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from expframe.config.keys import with_values
from expframe.config.paths import data_paths
from expframe.config.schema import Config
from expframe.errors import InputError
from expframe.files import read_json, write_json
from expframe.runs.result import Result

BASELINE_FORMAT = 1
_REMEDY = "Write it again with `expframe baseline FILE`."

Figures = Mapping[str, float | None]


class Curve(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    seed: int
    weights_sha256: str
    epochs: list[dict[str, float]]
    """The loss of each epoch, and its metrics if it was evaluated."""
    final: dict[str, float]
    """The last epoch's loss, and the metrics of the weights that were scored."""


class Baseline(BaseModel):
    format: int = BASELINE_FORMAT
    task: str
    data: dict[str, str]
    directions: dict[str, Literal["higher", "lower"]]
    runs: list[Curve] = Field(min_length=1)
    recipe: dict[str, Any]

    @classmethod
    def of(cls, config: Config, results: Sequence[Result]) -> "Baseline":
        first = results[0]
        # The file is meant for version control, so it holds no paths of this machine.
        paths = [*data_paths(config), "init.weights", "benchmark.file", "script.file"]
        recipe = with_values(config, dict.fromkeys(paths)).plain()
        runs = [
            {
                "seed": result["seed"],
                "weights_sha256": result["weights_sha256"],
                "epochs": epoch_figures(result),
                "final": final_figures(result),
            }
            for result in results
        ]
        directions = {"loss": "lower", **first["directions"]}
        content = {"task": first["task"], "data": first["data"], "directions": directions}
        return cls._checked({**content, "runs": runs, "recipe": recipe}, "These runs")

    @classmethod
    def read(cls, file: str) -> "Baseline":
        if not Path(file).is_file():
            message = f"benchmark.file: {file} does not exist. `expframe baseline FILE` writes one."
            raise InputError(message, "benchmark.file")
        return cls._checked(read_json(Path(file), BASELINE_FORMAT, _REMEDY), file)

    @classmethod
    def _checked(cls, content: Mapping[str, Any], source: str) -> "Baseline":
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            mistake = error.errors()[0]
            key = ".".join(map(str, mistake["loc"]))
            message = f"{source}: no sound baseline, at {key}: {mistake['msg']}. {_REMEDY}"
            raise InputError(message) from None

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump())

    def require_task(self, task: str) -> None:
        if task != self.task:
            raise InputError(
                f"benchmark.file is a baseline for {self.task}, and the model is for {task}. "
                "Name this recipe's baseline.",
                "benchmark.file",
            )

    def require_data(self, fingerprints: Mapping[str, str]) -> None:
        """Changed training data is a change to be judged; other validation data cannot be."""
        for split, fingerprint in fingerprints.items():
            if split != "train" and self.data.get(split, fingerprint) != fingerprint:
                raise InputError(
                    f"benchmark.file was measured on other data ({split}), so the figures are not "
                    f"comparable. Check dataset.root. If the data has changed: {_REMEDY}",
                    "benchmark.file",
                )


def require_replaceable(path: Path) -> None:
    """Before the seeds are run: `path` can be written, and holds nothing but an older baseline."""
    if path.exists():
        try:
            Baseline.read(str(path))
        except InputError:
            message = (
                f"{path} is no sound baseline, and would be lost. Delete it, or name a new file."
            )
            raise InputError(message) from None
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()


def epoch_figures(result: Result) -> list[Figures]:
    """Through all stages."""
    earlier = list(result.get("stages", {}).values())[:-1]
    epochs = [*(entry for stage in earlier for entry in stage["history"]), *result["history"]]
    return [{"loss": entry["loss"], **entry["metrics"]} for entry in epochs]


def final_figures(result: Result) -> Figures:
    loss = {"loss": result["history"][-1]["loss"]} if result["history"] else {}
    return loss | {name: v for name, v in result["metrics"].items() if name in result["directions"]}
