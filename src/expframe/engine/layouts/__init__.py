"""A layout says which rank holds which part of the model, and how gradients are summed."""

from expframe.engine.layouts.base import Layout
from expframe.engine.layouts.replicated import OrderedDataParallel, StockDataParallel
from expframe.engine.runtime import Runtime
from expframe.engine.stage import Stage


def build_layout(stage: Stage, runtime: Runtime) -> Layout:
    parallelism = stage.parallelism
    if parallelism.is_model_sharded:
        # torch's FSDP and pipelining are slow to import.
        from expframe.engine.layouts.pipelined import Pipelined
        from expframe.engine.layouts.sharded import Sharded

        return (Pipelined if parallelism.pipeline_size > 1 else Sharded)(stage, runtime)
    return (OrderedDataParallel if parallelism.deterministic else StockDataParallel)(stage, runtime)
