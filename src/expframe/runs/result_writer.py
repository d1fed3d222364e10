"""The only writer of result.json."""

import uuid

from expframe.errors import ExpframeError, Interrupted
from expframe.migration import write_stored
from expframe.runs.folder import RunFolder
from expframe.runs.result import Result, StageResult


class ResultWriter:
    def __init__(self, folder: RunFolder, enabled: bool = True) -> None:
        self._folder, self._enabled = folder, enabled  # only the first rank writes

    def replace(self, result: Result) -> None:
        if self._enabled:
            write_stored("result", self._folder.result_file, result)

    def record_start(self, task: str, seed: int, ranks: int, tags: list[str], note: str) -> None:
        """At every start and resume."""
        defaults = Result(id=uuid.uuid4().hex, steps=0, metrics={}, history=[], stages={})
        running = Result(status="running", error=None, weights_sha256=None)
        running |= Result(folder=str(self._folder.path), task=task)
        running |= Result(seed=seed, ranks=ranks, tags=tags, note=note)
        self.replace(defaults | self._folder.read_result() | running)

    def record(self, fields: Result) -> None:
        self.replace(self._folder.read_result() | fields)

    def record_stage(self, name: str, stage: StageResult) -> None:
        self.replace(self._with_stage(name, stage))

    def preview_completed(self, name: str, stage: StageResult, fields: Result) -> Result:
        """What the file will hold once the run is complete. `fields` win over the last stage's."""
        result = self._with_stage(name, stage) | fields
        is_exact = all(stage["exact"] for stage in result["stages"].values())
        result.pop("step_rates", None)  # each step's throughput, which `quartiles` sums up
        return result | Result(status="completed", exact=is_exact)

    def record_error(self, error: ExpframeError) -> None:
        is_stop = isinstance(error, Interrupted)
        self.record(Result(status="interrupted" if is_stop else "failed", error=str(error)))

    def record_limit_if_quantized(self, limit: float | None) -> None:
        """`quantize.max_drop` may change after the run, which is then judged anew."""
        quantization = self._folder.read_result().get("quantization")
        if quantization is not None and quantization.get("max_drop") != limit:
            self.record(Result(quantization={**quantization, "max_drop": limit}))

    def _with_stage(self, name: str, stage: StageResult) -> Result:
        """The latest stage's fields are repeated at the top level."""
        result = self._folder.read_result()
        return {**result, **stage, "stages": {**result.get("stages", {}), name: stage}}
