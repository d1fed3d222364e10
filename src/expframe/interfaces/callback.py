"""The moments of a run at which a user's code can be called."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from expframe.utils.nested import flatten


@dataclass(frozen=True)
class Context:
    """What a callback is told about the run."""

    run_id: str
    """The same across resumes, also after the folder has moved."""
    folder: Path
    """The run's folder."""
    config: Mapping[str, Any]
    """As plain values, without its secrets."""
    model: nn.Module
    """The network that is trained."""
    stage: str
    """The stage's name, which in a plain run is `train`."""
    step: int
    """How many steps of this stage are done."""
    earlier_steps: int = 0
    """Those of the stages before it."""

    @property
    def settings(self) -> dict[str, Any]:
        """The config's values by dotted key."""
        return flatten(self.config)


class Callback:
    """Override any of the methods. Callbacks are called in the config's order.

    Work since the last checkpoint is repeated after a crash, and its calls with it. A callback's
    own state goes back with it, through `state_dict`.
    """

    every_rank = False
    """By default only the first rank calls. One that changes the model must set this."""

    def on_start(self, context: Context) -> None:
        """At every start and resume, after the state has been restored."""

    def on_step(self, context: Context, losses: Mapping[str, float]) -> None:
        """After each step."""

    def on_log(self, context: Context, scalars: Mapping[str, float]) -> None:
        """With each line of metrics.jsonl: losses, the rate, and every evaluation's metrics."""

    def on_epoch(self, context: Context, entry: Mapping[str, Any]) -> None:
        """After each epoch and its evaluation, with the new entry of the history."""

    def on_end(self, context: Context, result: Mapping[str, Any]) -> None:
        """When the run is complete, with what result.json is about to hold."""

    def on_interrupt(self, context: Context) -> None:
        """When a signal has stopped the run, after its checkpoint."""

    def on_abort(self, result: Mapping[str, Any]) -> None:
        """When the run has failed with no restart left, or was stopped. `result` is result.json's
        content, with `id`, `folder`, `error`, and a `status` of "failed" or "interrupted".

        The ranks are gone by then, so this is called in another process, on a new instance with
        the newest checkpoint's state. `on_start` may never have been called.
        """

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain Python values, to be kept in each checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """On a resume, with what `state_dict` gave."""
