"""Finding mistakes before any folder is made or any job has run."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from expframe.config.instantiate import check_arguments
from expframe.config.paths import require_roots
from expframe.config.resolve import resolve
from expframe.config.schema import (
    RESERVED_DATASET_KEYS,
    RESERVED_METRIC_KEYS,
    RESERVED_OPTIMIZER_KEYS,
    Config,
)
from expframe.config.secrets import require_secrets_given
from expframe.config.task_node import task_node
from expframe.errors import require_extra
from expframe.gate.baseline import Baseline
from expframe.gate.comparable import require_compatible_config
from expframe.launch.inline import is_inline, require_one_process
from expframe.launch.process import call_apart
from expframe.utils.system import require_fork


def check_before_start(config: Config) -> None:
    """The checks that need no torch."""
    require_secrets_given(config)
    require_roots(config)
    if is_inline(config):
        require_one_process(config)
    if config.quantize.mode != "none":
        require_extra("onnx", f"quantize={config.quantize.mode}")
    if config.benchmark.file:
        require_compatible_config(Baseline.read(config.benchmark.file), config)


def check_components(configs: Sequence[Config]) -> None:
    """Checks each `_target_`'s arguments against its signature."""
    require_fork("A sweep", "Here, train one job at a time.")
    call_apart("the check of the configs", partial(_check_components, configs))


def check_search(configs: Sequence[Config], metric: str | None) -> None:
    def check() -> None:
        from expframe.workflows.choosing import require_search_off_test_split  # imports torch

        require_search_off_test_split([resolve(c, c.ranks) for c in configs], metric)

    call_apart("the check of the search", check)


def _check_components(configs: Sequence[Config]) -> None:
    checked: set[str] = set()  # the jobs share most of their nodes
    for config in configs:
        for component in _components_of(config):
            if (text := repr(component)) not in checked:
                check_arguments(*component)
                checked.add(text)
        if config.parallel.ranks_per_replica > 1 and not config.script.name:
            from expframe.workflows.check import check_parallel_plan  # imports torch

            check_parallel_plan(resolve(config, config.ranks))


def _components_of(config: Config) -> Iterator[tuple[str, Mapping[str, Any], int, Sequence[str]]]:
    """Each with its key, the number of arguments that expframe gives first, and the keys that it
    does not pass on."""
    yield "task", task_node(config), 0, ()
    for key in ("model", "sampler", "schedule"):
        yield key, getattr(config, key), 0, ()
    for key, node in config.optimizers().items():
        yield key, node, 1, RESERVED_OPTIMIZER_KEYS
    for name, node in config.metrics.items():
        yield f"metrics.{name}", node, 0, RESERVED_METRIC_KEYS
    for key, node in config.datasets().items():
        yield key, node, 0, RESERVED_DATASET_KEYS
    for name, node in config.loss.items():
        yield f"loss.{name}", node, 0, ["weight"]
    for name, node in config.callbacks.items():
        yield f"callbacks.{name}", node, 0, ()
