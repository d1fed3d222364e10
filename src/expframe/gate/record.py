"""Judging finished runs, and keeping the verdict in their folders."""

import json
from collections.abc import Sequence

from expframe.config.schema import Config
from expframe.errors import InputError
from expframe.gate import comparable
from expframe.gate.baseline import Baseline
from expframe.gate.gate import judge
from expframe.gate.summaries import write_summaries
from expframe.runs.folder import RunFolder
from expframe.runs.identity import differences, listed
from expframe.runs.identity_file import read_identity, recorded_config
from expframe.runs.provenance import read_environment
from expframe.runs.result import Verdict, protocol_of
from expframe.runs.result_writer import ResultWriter
from expframe.utils.files import to_json, write_atomically


def record_verdict(folders: Sequence[RunFolder], config: Config) -> Verdict:
    """The folders hold seeds of one recipe. Files that would stay the same are not touched."""
    baseline = Baseline.read(str(config.benchmark.file))
    # The stored config has numbers in place of `auto`. The gate's keys may have changed since.
    config = recorded_config(folders[0]).model_copy(update={"benchmark": config.benchmark})
    results, environment = [f.read_result() for f in folders], read_environment(folders[0])
    comparable.require_compatible_config(baseline, config)
    identities = list(map(read_identity, folders))
    for folder, result, identity in zip(folders, results, identities, strict=True):
        if found := differences(identities[0], identity, ["code", "data", "accepted changes"]):
            raise InputError(
                f"{folder.path} and {folders[0].path} are no seeds of one recipe. They differ in:"
                f"{listed(found)}\nRun the gate again in another folder."
            )
        comparable.require_data(baseline, identity)
        comparable.require_protocol(baseline, protocol_of(result))
    if environment is not None:
        comparable.require_machine(baseline, config, environment)

    judged = judge(results, baseline, config, environment)
    if differences(baseline.identity, identities[0], ["data"]):
        judged["notes"].insert(0, "The training data is not the baseline's.")
    verdict: Verdict = json.loads(to_json(judged))
    for folder, result in zip(folders, results, strict=True):
        if verdict != result.get("gate"):
            from expframe.gate.plot import verdict_png  # matplotlib is slow to import

            write_summaries(folder.path, {result["task"]: verdict})
            write_atomically(folder.path / "gate.png", verdict_png(verdict))
            ResultWriter(folder).record({"gate": verdict})
    return verdict
