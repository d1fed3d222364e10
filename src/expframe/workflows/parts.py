"""The parts that a run's stages are made from: data, model and validation. They need no folder."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from expframe.config.instantiate import instantiate, locate
from expframe.config.resolve import ResolvedConfig
from expframe.config.schema import Config
from expframe.data.splits import Facts, Splits
from expframe.distributed.group import Group
from expframe.engine.evaluator import Evaluator
from expframe.engine.objective import Objective, WeightedTerms
from expframe.engine.validation import Validation
from expframe.runs.identity import Identity
from expframe.utils.device import Precision, autocast
from expframe.workflows.datasets import FirstStart, build_splits
from expframe.workflows.device_setup import build_loader
from expframe.workflows.finetune import prepare_model
from expframe.workflows.initial_weights import fixed_options_of
from expframe.workflows.metrics import build_metrics, build_monitor
from expframe.workflows.model import TrainedModel, build_task, load_model, place_on_device
from expframe.workflows.weight_files import StoredWeights, read_initial_weights

BaselineCheck = Callable[[str, Identity], None]
"""From the platform and the data's identity. It raises if a gate could not judge the run."""


@dataclass
class Parts:
    trained: TrainedModel
    splits: Splits
    group: Group
    batch_size: int
    precision: Precision

    def __post_init__(self) -> None:
        trained = self.trained
        self.config, self.task, self.model = trained.config, trained.task, trained.model
        config, splits, eval_batch_size = self.config, self.splits, self.config.eval.batch_size
        if eval_batch_size == "auto":
            eval_batch_size = math.ceil(self.batch_size / config.train.shards)
        for split in splits.with_views().values():  # only now is the model's normalisation known
            split.pipeline.set_format(trained.facts)
        metrics = build_metrics(config, self.task, trained.facts)
        loader = build_loader(config, self.group.device)
        evaluator = Evaluator(
            self.task, self.group, loader, eval_batch_size, self.precision, metrics
        )
        monitor, pictures = build_monitor(config, self.task, metrics), config.log.pictures
        self.validation = Validation(evaluator, splits.val, monitor, splits.extra_val, pictures)

    @property
    def data_identity(self) -> Identity:
        return Identity(data=self.splits.digests(), fingerprints=self.splits.fingerprints())

    @property
    def weights_metadata(self) -> dict[str, Any]:
        """What a file of the model's weights must hold, so that it loads without a data set."""
        metadata = {"facts": self.trained.facts, "split_rules": self.splits.history.rules}
        optional = {
            "quantization": self.trained.quantization,
            "options": fixed_options_of(self.model),
        }
        if self.config.fine_tunes and (settings := self.config.finetune).mode == "lora":
            metadata["adapter_scale"] = settings.alpha / settings.rank
        return metadata | {key: value for key, value in optional.items() if value}


def build_parts(
    config: ResolvedConfig, group: Group, first_start: FirstStart | None = None
) -> Parts:
    splits, weights = build_splits_and_weights(config, group, first_start)
    trained = load_model(config, group, splits.facts, weights)
    prepare_model(trained.model, config)
    return Parts(trained, splits, group, config.train.batch_size, config.train.precision)


def build_splits_and_weights(
    config: ResolvedConfig, group: Group, first_start: FirstStart | None
) -> tuple[Splits, StoredWeights | None]:
    # A resume finds the weights in its checkpoint, so the file that they came from may be gone.
    needs_weights = first_start is None or config.train.epochs == 0
    weights = read_initial_weights(config, group) if needs_weights else None
    facts, history = (weights.facts, weights.history) if weights else (None, None)
    build = partial(build_splits, config, facts, first_start, history, group.heartbeat.beat)
    return group.run_on_main_first(build), weights


def build_terms(config: Config, facts: Facts) -> WeightedTerms:
    """The config's, or the task's if it has none."""
    if not config.loss:
        defaults = build_task(config, facts).default_terms()
        return WeightedTerms({name: (1.0, term) for name, term in defaults.items()})
    return WeightedTerms(
        {
            name: (node.get("weight", 1.0), _build_term(f"loss.{name}", node, facts))
            for name, node in config.loss.items()
        }
    )


def build_objective(parts: Parts, terms: WeightedTerms) -> Objective:
    in_precision = partial(autocast, parts.group.device, parts.precision)
    objective = Objective(parts.model, parts.task.loss, terms, in_precision)
    place_on_device(objective, parts.config, parts.group.device)
    return objective


def _build_term(key: str, node: Mapping[str, Any], facts: Facts) -> Any:
    """A function is the term itself if it needs three arguments that the config does not give."""
    target = locate(key, node["_target_"])
    first = list(inspect.signature(target).parameters.values())[:3]
    open_count = sum(p.default is p.empty and p.name not in {*node, *facts} for p in first)
    is_term = inspect.isfunction(target) and open_count == 3
    node = {**node, "_partial_": True} if is_term else node
    return instantiate(key, node, if_accepted=facts, not_passed=["weight"])
