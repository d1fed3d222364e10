"""What all stages of a run share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from expframe.config.schema import Config
from expframe.config.secrets import stored_form
from expframe.distributed.device import is_exact
from expframe.distributed.group import Ranks
from expframe.engine.evaluator import Evaluator
from expframe.engine.monitor import Monitor
from expframe.engine.splits import Data
from expframe.interfaces.callback import Callback
from expframe.interfaces.task import Task
from expframe.runs.folder import RunFolder
from expframe.runs.metrics_writer import Journal
from expframe.runs.provenance import CodeDiff


@dataclass(frozen=True)
class Run:
    id: str
    config: Config
    folder: RunFolder
    ranks: Ranks
    task: Task
    data: Data
    evaluator: Evaluator
    monitor: Monitor
    callbacks: Mapping[str, Callback]
    journal: Journal
    """Only the first rank may use it."""
    code_diff: CodeDiff
    """Only the first rank may use it."""
    earlier_steps: int = 0
    """Of the stages before this one."""

    @cached_property
    def plain_config(self) -> dict[str, Any]:
        """Without its secrets, since it goes to trackers."""
        return stored_form(self.config, with_digests=False)

    @property
    def is_exact(self) -> bool:
        config, device = self.config, self.ranks.device
        timed_kernels = device.type == "cuda" and config.cuda.benchmark is True
        by_ranks = config.parallel.sync_batch_norm or config.parallel.splits_model
        return is_exact(config, device) and not (timed_kernels or by_ranks or config.train.compile)
