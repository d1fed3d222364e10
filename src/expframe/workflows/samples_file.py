"""A run's samples.safetensors: the keys of the samples that it trained on, and that it held out."""

import json

import numpy as np
import safetensors.numpy

from expframe.config.schema import Config
from expframe.data.splits import History, Splits
from expframe.errors import InputError
from expframe.migration import upgrade, with_version
from expframe.runs.folder import RunFolder
from expframe.runs.identity_file import recorded_config
from expframe.runs.parent import parent_of
from expframe.utils.files import write_atomically


def record_samples(folder: RunFolder, config: Config, splits: Splits) -> None:
    """Adds to what earlier stages, and the run of the initial weights, were trained on."""
    seen = filter(None, [splits.train, *splits.unlabelled.values()])
    trained = [splits.history.trained, *(split.keys for split in seen)]
    if folder.samples_file.exists():
        trained.append(read_history(folder, splits.history.rules).trained)
    elif config.init.checkpoint:
        trained.append(read_history(parent_of(config), splits.history.rules).trained)
    keys = {"trained": np.unique(np.concatenate(trained))}
    if config.data.holds_out and (val := splits.val.sources[0]).key == "dataset":
        keys["held_out"] = val.content.distinct_keys[val.indices]
    header = {"expframe": json.dumps(with_version("samples", {}))}
    write_atomically(folder.samples_file, safetensors.numpy.save(keys, header))


def read_history(folder: RunFolder, rules: int) -> History:
    if not (file := folder.samples_file).exists():
        result = folder.read_result()
        had_holdout = "data" in result and recorded_config(folder).data.holdout is not None
        return History(rules, holdout_fingerprint=result["data"]["val"] if had_holdout else None)
    remedy = "Restore it from a copy."
    try:
        with safetensors.safe_open(file, "numpy") as stream:
            upgrade("samples", json.loads(stream.metadata()["expframe"]), file, remedy)
        keys = safetensors.numpy.load_file(file)
        return History(rules, keys["trained"], keys.get("held_out"))
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError):
        raise InputError(f"{file} is damaged. {remedy}") from None
