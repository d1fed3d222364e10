"""Opening a finished run, to use its weights. torch is imported only once the model is wanted."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from expframe.config import verb_keys
from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.config.hub_names import with_revisions
from expframe.config.identity import result_changes, with_values
from expframe.config.instantiate import GIVEN
from expframe.config.paths import data_paths, require_roots, with_output_dir, with_secrets_restored
from expframe.config.resolve import ResolvedConfig, resolve
from expframe.config.schema import MAX_QAT_EPOCHS, Config
from expframe.config.secrets import require_secrets_given
from expframe.config.trust import code_references, require_trusted
from expframe.errors import InputError
from expframe.runs.folder import RunFolder
from expframe.runs.identity import Identity, differences
from expframe.runs.identity_file import recorded_config
from expframe.runs.stored_config import read_config
from expframe.utils.nested import flatten, is_under
from expframe.utils.system import restrict_visible_gpus
from expframe.utils.terminal import command

if TYPE_CHECKING:
    from expframe.workflows.model import TrainedModel
    from expframe.workflows.parts import Parts

log = logging.getLogger(__name__)

Verb = Literal["analyze", "eval", "export", "predict"]

_READ_BY_VERB = {
    "analyze": verb_keys.ANALYZE,
    "eval": verb_keys.EVAL,
    "export": verb_keys.EXPORT,
    "predict": verb_keys.PREDICT,
}
_TRAINING_SECTIONS = ("callbacks", "data.mix", "script")


class FinishedRun:
    """A run's config, changed to load that run's weights and train no further, with overrides.
    What was edited in its config.yaml counts as overridden."""

    def __init__(
        self, path: Path, overrides: Sequence[str], catalog: Catalog, trust: bool, verb: Verb
    ) -> None:
        self._folder, self._overrides = RunFolder(path), list(overrides)
        data_sections = () if verb == "predict" else ("dataset", "data")
        self._sections = ("task", "model", "transforms", *data_sections)
        self._as_trained, as_edited = recorded_config(self._folder), read_config(self._folder)
        edits = differences(Identity(self._as_trained), Identity(as_edited))
        self._edited = {edit.name for edit in edits}
        self._given = Composer(catalog).keys_of(overrides) | self._edited
        self._require_read(verb)
        self._require_model()
        self._require_trusted(as_edited, trust)
        pinned = with_revisions(as_edited, self._folder.read_result())
        self._stored = self._with_environment(_for_inference(pinned, path))
        self.composer = Composer.from_stored(catalog, self._stored, overrides)

    def load_model(self, on_cpu: bool = False) -> "TrainedModel":
        config = self._resolved(self._overrides, on_cpu)

        from expframe.distributed.group import Group
        from expframe.workflows.device_setup import set_up_device
        from expframe.workflows.model import load_model
        from expframe.workflows.weight_files import read_initial_weights

        group = Group(device=set_up_device(config))
        weights = read_initial_weights(config, group)
        if weights is None or weights.facts is None:
            raise InputError(
                f"{config.init.weights} is not from an expframe run. Name a run's folder."
            )
        return load_model(config, group, weights.facts, weights)

    def load_with_data(self) -> "Parts":
        config = self._resolved(self.evaluation_overrides(), on_cpu=False)

        from expframe.data.cache import cache
        from expframe.distributed.group import Group
        from expframe.workflows.device_setup import set_up_device
        from expframe.workflows.parts import build_parts

        cache.open_shared(config.data.cache_mb)
        return build_parts(config, Group(device=set_up_device(config)))

    def is_model_unchanged(self) -> bool:
        """Whether the overrides do no more than say where the data is."""
        config = self.composer.config(self._overrides)
        changed = {*result_changes(self._stored, config), *self._edited}
        return changed <= data_paths(config).keys()

    def evaluation_overrides(self) -> list[str]:
        """With `composer`, those of a new run that scores these weights."""
        stored, given, train = self._stored, self._given, self._as_trained.train
        has_other_data = bool(given & {"dataset", "dataset.root"})
        held, cut = flatten(stored.plain()), "data.folds" if stored.data.folds else "data.holdout"
        if stored.data.holds_out and has_other_data and cut not in given:
            raise InputError(
                f"{self._folder.path} was validated on a holdout of its training split. Add "
                f"{cut}=null to score this data's validation split, or {cut}={held[cut]} if it is "
                "the same data."
            )
        values = (override.partition("=") for override in self._overrides)
        changed = {key for key, _, value in values if value not in ("null", str(held.get(key)))}
        redrawn = sorted((changed | self._edited).intersection(verb_keys.HOLDOUT))
        if redrawn and (stored.data.holds_out or not has_other_data):
            raise InputError(
                f"Another holdout than {self._folder.path} had would score samples that it trained "
                f"on. Drop {' and '.join(redrawn)}."
            )
        if "dataset.root" in given and "dataset" not in given:
            unneeded = {*given, "dataset.train_file"}
            for key, path in data_paths(stored).items():
                if path and key.startswith("dataset.") and key not in unneeded:
                    log.warning("%s is still %s. Set it to null to use the new root's.", key, path)
        defaults = ["data.fold=0"] if "data.folds=null" in self._overrides else []
        is_qat = bool({"quantize=qat", "quantize.mode=qat"} & {*self._overrides})
        if is_qat and train.epochs and not train.max_steps:
            defaults.append(f"quantize.epochs={min(train.epochs, MAX_QAT_EPOCHS)}")
        # This one comes last, because a recipe among the overrides brings its own epochs.
        return [*defaults, *self._overrides, "train.epochs=0"]

    def _resolved(self, overrides: Sequence[str], on_cpu: bool) -> ResolvedConfig:
        config = self.composer.config(overrides)
        if on_cpu:
            config = with_values(config, {"device": "cpu", "cuda": {}})
        require_secrets_given(config, self._sections)
        if "dataset" in self._sections:
            require_roots(config)
        restrict_visible_gpus(config.cuda.devices)
        return with_output_dir(resolve(config, local_ranks=1), self._folder.path)

    def _require_read(self, verb: Verb) -> None:
        is_off = {"quantize=none", "quantize.mode=none"} & {*self._overrides}
        is_quantized = verb == "eval" and self._given & {"quantize", "quantize.mode"} and not is_off
        read = verb_keys.QUANTIZE if is_quantized else _READ_BY_VERB[verb]
        remedy = f"Restore {self._folder.config_file}, where it was edited."
        verb_keys.require_read(verb, self._edited, read, remedy)
        verb_keys.require_read(verb, self._given, read, "It would do nothing, so drop it.")

    def _require_model(self) -> None:
        folder = self._folder
        if not folder.weights_file.exists():  # it is written when the run is complete
            remedy = "Delete its result.json, and rebuild" if folder.is_completed() else "Finish"
            raise InputError(
                f"{folder.path} has no model.safetensors. "
                f"{remedy} it: {command('resume', folder.path)}"
            )
        is_script = bool(self._as_trained.script.name)
        has_own_model = folder.read_result().get("has_own_model", is_script)
        if is_script and has_own_model and not self._given & {"model", "model._target_"}:
            raise InputError(
                f"{folder.script_file} built its own model or changed the config's, or no "
                "result.json says otherwise. Name it with model=NAME or model._target_=FILE.CLASS."
            )

    def _require_trusted(self, config: Config, trust: bool) -> None:
        """Code that is not used, or that an override replaces, needs no trust."""
        typed = self._given - self._edited
        sections = [*_TRAINING_SECTIONS, *(typed & {"model", "dataset"})]
        targets = [key for key in typed if key.endswith("._target_")]
        unused = (*(f"{section}." for section in sections), *targets)
        references = code_references(config).items()
        used = {name: records for name, records in references if not name.startswith(unused)}
        require_trusted(used, self._folder.path, trust)

    def _with_environment(self, stored: Config) -> Config:
        config = with_secrets_restored(stored)
        for key in result_changes(stored, config):
            is_overridden = any(is_under(key, given) for given in self._given)
            if key.partition(".")[0] in self._sections and not is_overridden:
                raise InputError(
                    f"{key} comes from the environment, which now gives another value than when "
                    f"{self._folder.path} was trained. Restore the variable, or pass {key}=VALUE "
                    "if you mean it."
                )
        return config


def load_published(composer: Composer, overrides: Sequence[str]) -> "TrainedModel":
    """A model that needs no run: the overrides name it with its weights."""
    verb_keys.require_read(
        "predict",
        composer.keys_of(overrides),
        verb_keys.PREDICT,
        "It would do nothing, so drop it.",
    )
    config = composer.config(
        [*overrides, "dataset=custom", f"dataset._target_={GIVEN}", "train.epochs=0"]
    )
    config = resolve(config, local_ranks=1)
    restrict_visible_gpus(config.cuda.devices)

    from expframe.workflows.published import load_without_data

    return load_without_data(config)


def _for_inference(config: Config, path: Path) -> Config:
    # Quantised weights say themselves how they are to run, so `quantize` is reset too.
    reset = (*_TRAINING_SECTIONS, "benchmark", "finetune", "launch", "parallel", "quantize")
    values: dict[str, object] = {section: {} for section in reset}
    values |= {
        "init": {"weights": str(path)},
        "train.epochs": 0,
        "ranks": 1,
        "eval.weights": "auto",
    }
    values["loss"] = {name: t for name, t in config.loss.items() if t["_target_"] != GIVEN}
    if config.model.get("pretrained") is True:  # they would be fetched only to be replaced
        values["model.pretrained"] = False
    return with_output_dir(with_values(config, values), path)
