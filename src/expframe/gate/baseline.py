"""The baseline file: each seed's curve, and what the curves were measured on."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from expframe.config import verb_keys
from expframe.config.identity import with_values
from expframe.config.messages import translate_validation_error
from expframe.config.paths import data_paths
from expframe.config.schema import Config
from expframe.config.secrets import stored_form, without_secrets
from expframe.config.stored import config_from_stored, config_to_stored
from expframe.config.verb_keys import is_read
from expframe.errors import InputError
from expframe.gate.nvidia import from_nvidia, is_nvidia
from expframe.migration import upgrade, with_version
from expframe.redaction import without_paths
from expframe.runs.folder import RunFolder
from expframe.runs.identity import SETTING_PARTS, Difference, Identity, differences, listed
from expframe.runs.identity_file import OWN_SOURCE, read_identity, recorded_config
from expframe.runs.provenance import Environment, first_commit, read_environment
from expframe.runs.result import Direction, Result, epoch_metrics, final_metrics, protocol_of
from expframe.runs.trace import PackedPredictions, Trace, read_trace
from expframe.utils.files import parse_json, to_json, write_atomically
from expframe.utils.nested import flatten, is_under, walk
from expframe.utils.terminal import command
from expframe.utils.user_code import SourceFile

REMEDY = "Write it again with `expframe baseline FILE`."

_VARIED_IN_SPEED_BASELINE = ("ranks", "train.batch_size", "train.shards", "train.threads")


class Curve(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    seed: int | None = None
    weights_sha256: str | None = None
    first_epoch_sha256: str | None = None
    ranks: int | None = None
    batch_size: int | None = None  # with `ranks`, the setting at which a speed was measured
    epochs: list[dict[str, float]] = []
    """The loss of each epoch, and its metrics if it was evaluated."""
    final: dict[str, float]
    """The last epoch's loss, and the metrics of the weights that were scored."""
    predictions: PackedPredictions | None = None


class Baseline(BaseModel):
    kind: Literal["accuracy", "speed"] = "accuracy"
    is_foreign: bool = Field(False, exclude=True)
    """Read from one of NVIDIA's files, which have one run and no recipe."""
    task: str
    monitor: str | None = None
    data: dict[str, str]  # each split's fingerprint
    contents: dict[str, str] = {}  # and the hash of its bytes
    protocol: dict[str, Any] | None = None
    environment: Environment | None = None
    directions: dict[str, Direction]
    runs: list[Curve] = Field(min_length=1)
    recipe: dict[str, Any]
    commit: str | None = None
    code: dict[str, str] = {}  # by module, the digest of the user's files
    libraries: dict[str, str] = {}  # beyond the environment's
    initial_weights: str | None = None
    trace: Trace | None = None  # of the first seed

    @classmethod
    def from_runs(cls, folders: Sequence[RunFolder]) -> "Baseline":
        configs, results = list(map(recorded_config, folders)), [f.read_result() for f in folders]
        _require_distinct_seeds(folders, configs, results)
        first, is_speed = results[0], configs[0].benchmark.mode == "performance"
        identity, traces = read_identity(folders[0]), list(map(read_trace, folders))
        content = {
            "kind": "speed" if is_speed else "accuracy",
            "task": first["task"],
            "monitor": first["monitor"],
            "data": first["data"],
            "contents": identity.data,
            "protocol": without_paths(protocol_of(first)),
            "environment": read_environment(folders[0]),
            "directions": ({} if is_speed else {"loss": "lower"}) | first["directions"],
            "runs": list(map(_curve, configs, results, traces)),
            "recipe": config_to_stored(without_local_paths(configs[0])),
            "commit": first_commit(folders[0]),
            "code": {name: file.digest for name, file in identity.code.items()},
            "libraries": {n: v for n, v in identity.libraries.items() if n == OWN_SOURCE},
            "initial_weights": identity.initial_weights,
            "trace": traces[0] and traces[0].model_copy(update={"predictions": None}),
        }
        return cls._validated(content, "These runs")

    @classmethod
    def read(cls, file: str | Path) -> "Baseline":
        if not (path := Path(file)).is_file():
            message = f"benchmark.file: {file} does not exist. `expframe baseline FILE` writes one."
            raise InputError(message, "benchmark.file")
        content = parse_json(path, REMEDY)
        if is_nvidia(content):
            return cls._validated(from_nvidia(content, path), str(file))
        return cls._validated(upgrade("baseline", content, path, REMEDY), str(file))

    @classmethod
    def _validated(cls, content: Mapping[str, Any], source: str) -> "Baseline":
        try:
            baseline = cls.model_validate(content)
        except ValidationError as error:
            problem = translate_validation_error(error, dict(walk(content)))
            raise InputError(f"{source}: not a valid baseline. {problem} {REMEDY}") from None
        if len({len(run.predictions) for run in baseline.runs if run.predictions}) > 1:
            raise InputError(f"{source}: a seed's predictions are cut off. {REMEDY}")
        return baseline

    def write(self, path: Path) -> None:
        """Puts each epoch on one line, for readable diffs."""
        fields = self.model_dump(exclude_none=True) | {"recipe": self.recipe}
        innermost = re.compile(r'\{\n(?:[^\n{\[]*\n)+? *\}|(?<="names": )\[\n(?:.*\n)+? *\]')
        text = to_json(with_version("baseline", fields), indent=2)
        write_atomically(path, innermost.sub(lambda m: json.dumps(json.loads(m[0])), text) + "\n")

    @property
    def identity(self) -> Identity:
        return Identity(
            code={name: SourceFile(name, digest) for name, digest in self.code.items()},
            data=self.contents,
            fingerprints=self.data,
            initial_weights=self.initial_weights,
            libraries=self.libraries | (self.environment.versions if self.environment else {}),
        )

    @property
    def config(self) -> Config | None:
        """None if the recipe is not known."""
        try:
            recipe = config_from_stored(copy.deepcopy(self.recipe), "recipe", REMEDY)
        except InputError:
            return None
        return without_local_paths(recipe)

    def setting(self, key: str) -> Any:
        return flatten(self.recipe).get(key)

    def comparable_runs(self, config: Config) -> list[Curve]:
        """A speed is comparable only at the same ranks and batch size."""
        size = (config.ranks, config.train.batch_size)
        return [r for r in self.runs if self.kind == "accuracy" or (r.ranks, r.batch_size) == size]

    def changed_keys(self, config: Config) -> dict[str, tuple[Any, Any]]:
        """Empty if the baseline's recipe is not known."""
        if (recipe := self.config) is None:
            return {}
        old, new = Identity(recipe), Identity(without_local_paths(config))
        changes = _unexpected(differences(old, new, ["recipe", "noise"]), config)
        if config.train.epochs == 0:  # `eval` resets what only training reads
            read = (*verb_keys.MODEL, *verb_keys.SCORED_DATA, "train.precision")
            changes = [c for c in changes if is_read(c.name, read) and c.name != "model.pretrained"]
        return {change.name: (change.old, change.new) for change in changes}


def is_our_baseline(path: Path) -> bool:
    return not Baseline.read(path).is_foreign


def _curve(config: Config, result: Result, trace: Trace | None) -> dict[str, Any]:
    def rounded(metrics: Mapping[str, float | None]) -> dict[str, float | None]:
        return {name: value and float(f"{value:.6g}") for name, value in metrics.items()}

    curve = {"seed": result["seed"], "final": rounded(final_metrics(result))}
    if config.benchmark.mode == "performance":
        return curve | {"ranks": config.ranks, "batch_size": config.train.batch_size}
    first = next(iter(result["stages"].values())).get("first_epoch_sha256")
    hashes = {"weights_sha256": result["weights_sha256"], "first_epoch_sha256": first}
    hashes["predictions"] = trace.predictions if trace else None
    return curve | hashes | {"epochs": list(map(rounded, epoch_metrics(result)))}


def without_local_paths(config: Config) -> Config:
    """The file is meant for version control, so it holds no paths of this machine."""
    paths = [
        *data_paths(config),
        "init.weights",
        "init.checkpoint",
        "benchmark.file",
        "script.file",
    ]
    config = with_values(config, dict.fromkeys(paths))
    secrets = {
        key: replace(secret, placeholder=without_paths(secret.placeholder))
        for key, secret in without_secrets(config).metadata.secrets.items()
    }
    plain = without_paths(stored_form(config))
    return Config.model_validate(plain).with_metadata(secrets=secrets)


def _unexpected(found: Sequence[Difference], config: Config) -> list[Difference]:
    """Without the keys that baselines and gates themselves vary."""
    is_speed = config.benchmark.mode == "performance"
    varied = ("seed", "benchmark", *(_VARIED_IN_SPEED_BASELINE if is_speed else ()))
    return [d for d in found if not any(is_under(d.name, key) for key in varied)]


def _require_distinct_seeds(
    folders: Sequence[RunFolder], configs: Sequence[Config], results: Sequence[Result]
) -> None:
    """A spread means something only over distinct seeds of one recipe, on the same data."""
    seen: dict[tuple[object, ...], RunFolder] = {}
    is_speed, first = configs[0].benchmark.mode == "performance", read_identity(folders[0])
    for folder, config, result in zip(folders, configs, results, strict=True):
        mode = config.benchmark.mode
        setting = (config.ranks, config.train.batch_size) if is_speed else ()
        earlier = seen.setdefault((result.get("seed"), *setting), folder)
        if result.get("status") != "completed":
            problem = f"is not complete. Finish it with: {command('resume', folder.path)}"
        elif mode in ("epoch_accuracy", "trace") or (mode == "performance") != is_speed:
            problem = f"ran with benchmark={mode}. Leave it out."
        elif found := _unexpected(differences(first, read_identity(folder), SETTING_PARTS), config):
            problem = f"differs from {folders[0].path} in:{listed(found)}\nName one recipe's seeds."
        elif earlier is not folder:
            problem = f"has the seed of {earlier.path}, and would hide the spread. Leave it out."
        else:
            continue
        raise InputError(f"{folder.path} {problem}")
