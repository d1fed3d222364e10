"""The objects that were passed to `expframe.fit`: how a config describes them, and their run."""

import pkgutil
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from expframe.config.instantiate import GIVEN
from expframe.config.resolve import ResolvedConfig
from expframe.config.schema import Config
from expframe.data.apart import call_in_worker
from expframe.data.dataset import refuse_stream
from expframe.distributed.group import Group
from expframe.engine import checkpoint_files
from expframe.engine.optimizers import parts_of
from expframe.engine.updater import restore_learning_rates
from expframe.errors import InputError
from expframe.runs.folder import RunFolder
from expframe.utils.fingerprint import fingerprint
from expframe.utils.nested import walk
from expframe.workflows.script import Settings, run_stages
from expframe.workflows.stage_arguments import StageArguments
from expframe.workflows.weight_files import read_weights

_STAGE = "train"
_SET_BY_TRAINING = ("params", "lr", "base_lr", "frozen_epochs")


@dataclass(frozen=True)
class Given:
    stage: StageArguments
    datasets: Mapping[str, Any]  # by split

    def __post_init__(self) -> None:
        for split, dataset in self.datasets.items():
            if isinstance(dataset, DataLoader):
                raise InputError(
                    f"In {GIVEN}, {split} is a DataLoader. Pass its .dataset, and set "
                    "train.batch_size and train.workers."
                )
            refuse_stream(dataset, f"In {GIVEN}, {split}")
            has_indices = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
            if not has_indices or isinstance(dataset, str) or not len(dataset):
                raise InputError(f"In {GIVEN}, {split} has no samples by index. Pass a data set.")

    def has_class_labels(self) -> bool:
        def read_label() -> bool:
            sample = self.datasets["train"][0]
            is_pair = isinstance(sample, tuple) and len(sample) == 2
            label: Any = sample[1] if is_pair else isinstance(sample, dict) and sample.get("label")
            label = label.item() if getattr(label, "ndim", None) == 0 else label
            return isinstance(label, Integral) and not isinstance(label, bool)

        return call_in_worker(read_label)

    def describe(self, config: Config) -> dict[str, Any]:
        """The config's sections that they replace, with hashes for what is no plain value."""
        stage, learned = self.stage, self._learned_tensors()
        named = (value for key, value in walk(config.plain()) if key.endswith("._target_"))
        in_no_file = [pkgutil.resolve_name(t) for t in named if str(t).startswith("__main__")]

        def node(value: Any, *more: Any) -> dict[str, Any]:
            name = getattr(value, "__name__", type(value).__name__)
            return {"_target_": GIVEN, "class": name, "code": fingerprint([value, *more], learned)}

        data = {s: fingerprint(d, learned, with_files=True) for s, d in self.datasets.items()}
        sections = {
            "model": node(stage.model, in_no_file, self._trainable())
            | {"start": fingerprint(learned)},
            "dataset": {"_target_": GIVEN, **data},
        }
        if stage.optimizer is not None:
            sections |= {
                "optimizer": self._describe_optimizer(stage.optimizer),
                "parameter_groups": {},
            }
        if stage.schedule is not None:
            sections["schedule"] = node(stage.schedule)
        if stage.loss is not None:
            sections["loss"] = {name: node(term) for name, term in stage.loss.items()}
        return sections

    def run(
        self, config: ResolvedConfig, folder: RunFolder, group: Group, command: Sequence[str]
    ) -> None:
        def run(settings: Settings) -> None:
            settings._fit(_STAGE, self.stage)

        run_stages(config, folder, group, command, lambda: run, self.datasets)

    def load_finished(self, folder: RunFolder, device: torch.device) -> None:
        """Leaves them as their training did, if that was in an earlier call."""
        model, optimizer, terms = (
            self.stage.model,
            self.stage.optimizer,
            self.stage.weighted_terms(),
        )
        model.to(device).eval().load_state_dict(read_weights(folder.weights_file).tensors)
        if (optimizer or terms) and (files := folder.checkpoint_files(_STAGE)):
            checkpoint = checkpoint_files.read(files[-1].path)
            if terms is not None:
                terms.to(device).load_state_dict(checkpoint["loss"])
            if optimizer is not None:
                optimizer.load_state_dict(checkpoint["optimizer"])
                restore_learning_rates(optimizer)

    def _learned_tensors(self) -> list[Tensor]:
        terms = self.stage.weighted_terms() or nn.Module()
        of_terms = (parameter for parameter in terms.parameters() if parameter.requires_grad)
        return [*self.stage.model.parameters(), *self.stage.model.buffers(), *of_terms]

    def _trainable(self) -> list[bool]:
        return [parameter.requires_grad for parameter in self.stage.model.parameters()]

    def _describe_optimizer(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        places = {tensor: n for n, tensor in enumerate(self._learned_tensors())}
        rates = [float(group.get("base_lr", group["lr"])) for group in optimizer.param_groups]
        groups = [
            (
                [places.get(parameter) for parameter in group["params"]],
                sorted((key, value) for key, value in group.items() if key not in _SET_BY_TRAINING),
            )
            for group in optimizer.param_groups
        ]
        kinds = [type(part) for part in parts_of(optimizer)]
        names, code = (
            "+".join(kind.__name__ for kind in kinds),
            fingerprint([kinds, groups, rates[1:]]),
        )
        node = {"_target_": GIVEN, "class": names, "lr": rates[0], "code": code}
        state = [sorted(optimizer.state.get(tensor, {}).items()) for tensor in places]
        return node | ({"start": fingerprint(state)} if any(state) else {})
