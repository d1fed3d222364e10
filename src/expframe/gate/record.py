"""Judging finished runs, and keeping the verdict in their folders."""

import json
from collections.abc import Sequence

from expframe.config.schema import Config
from expframe.gate import comparable
from expframe.gate.baseline import Baseline
from expframe.gate.gate import judge
from expframe.gate.summaries import write_summaries
from expframe.runs.folder import RunFolder
from expframe.runs.provenance import read_environment
from expframe.runs.result import Verdict, protocol_of
from expframe.runs.result_writer import ResultWriter
from expframe.runs.stored_config import read_config
from expframe.utils.files import to_json, write_atomically


def record_verdict(folders: Sequence[RunFolder], config: Config) -> Verdict:
    """The folders hold seeds of one recipe. Files that would stay the same are not touched."""
    baseline = Baseline.read(str(config.benchmark.file))
    # The stored config has numbers in place of `auto`. The gate's keys may have changed since.
    config = read_config(folders[0]).model_copy(update={"benchmark": config.benchmark})
    results, environment = [f.read_result() for f in folders], read_environment(folders[0])
    comparable.require_compatible_config(baseline, config)
    for result in results:
        comparable.require_data(baseline, result["data"])
        comparable.require_protocol(baseline, protocol_of(result))
    if environment is not None:
        comparable.require_machine(baseline, config, environment)

    verdict: Verdict = json.loads(to_json(judge(results, baseline, config, environment)))
    for folder, result in zip(folders, results, strict=True):
        if verdict != result.get("gate"):
            from expframe.gate.plot import verdict_png  # matplotlib is slow to import

            write_summaries(folder.path, {result["task"]: verdict})
            write_atomically(folder.path / "gate.png", verdict_png(verdict))
            ResultWriter(folder).record({"gate": verdict})
    return verdict
