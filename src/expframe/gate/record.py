"""Judging finished runs, and keeping the verdict in their folders."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import cast

from expframe.config.identity import with_values
from expframe.config.schema import Config
from expframe.errors import InputError, abridge
from expframe.gate import comparable
from expframe.gate.baseline import Baseline
from expframe.gate.diff import Side, changes_by_section, fault_in_evaluation, find_parting
from expframe.gate.gate import judge
from expframe.gate.summaries import write_summaries
from expframe.runs.console import log
from expframe.runs.folder import RunFolder
from expframe.runs.identity import differences, listed
from expframe.runs.identity_file import read_identity, recorded_config
from expframe.runs.result import Verdict, protocol_of
from expframe.runs.result_writer import ResultWriter
from expframe.utils.files import to_json, write_atomically

RunSeeds = Callable[[Mapping[int, Config], Path], None]
"""Finishes each config's run in the subfolder that has its seed as a name, or raises."""


def record_verdict(folders: Sequence[RunFolder], config: Config, run_seeds: RunSeeds) -> Verdict:
    """The folders hold seeds of one recipe, and more are run while the verdict is in doubt. Files
    that would stay the same are not touched."""
    baseline, first = Baseline.read(str(config.benchmark.file)), folders[0]
    # The stored config has numbers in place of `auto`. The gate's keys may have changed since.
    recorded = recorded_config(first).model_copy(update={"benchmark": config.benchmark})
    comparable.require_compatible_config(baseline, recorded)
    if config.benchmark.mode == "trace":
        verdict = _judge_trace(first, baseline, recorded)
    else:
        verdict = _judge_figures(folders, baseline, recorded)
    while count := verdict.pop("candidates_wanted", 0):
        seeds = range(verdict["seeds"][0] + 1, verdict["seeds"][0] + count)
        log.info("The gate is in doubt, and goes on to %d seeds in all.", count)
        kept = {"train.shards": recorded.train.shards, "train.threads": recorded.train.threads}
        kept |= {"ranks": recorded.ranks, "benchmark.candidates": 1}
        configs = {seed: with_values(config, kept | {"seed": seed}) for seed in seeds}
        run_seeds({s: c for s, c in configs.items() if s not in verdict["seeds"]}, first.candidates)
        further = [RunFolder(first.candidates / str(seed)) for seed in seeds]
        verdict = _judge_figures([first, *further], baseline, recorded)

    verdict = cast(Verdict, json.loads(to_json(verdict)))
    for folder in folders:
        if verdict != (result := folder.read_result()).get("gate"):
            write_summaries(folder.path, {result["task"]: verdict})
            if verdict["comparisons"]:
                from expframe.gate.plot import verdict_png  # matplotlib is slow to import

                write_atomically(folder.path / "gate.png", verdict_png(verdict))
            ResultWriter(folder).record({"gate": verdict})
    return verdict


def _judge_figures(folders: Sequence[RunFolder], baseline: Baseline, config: Config) -> Verdict:
    results, identities = [f.read_result() for f in folders], list(map(read_identity, folders))
    for folder, result, identity in zip(folders, results, identities, strict=True):
        if found := differences(identities[0], identity, ["code", "data", "accepted changes"]):
            raise InputError(
                f"{folder.path} and {folders[0].path} are no seeds of one recipe. They differ in:"
                f"{listed(found)}\nRun the gate again in another folder."
            )
        comparable.require_data(baseline, identity)
        comparable.require_protocol(baseline, protocol_of(result))
    run = Side.of_run(folders[0])
    if run.environment is not None:
        comparable.require_machine(baseline, config, run.environment)

    former = Side.of_baseline(baseline, run.identity.weights)
    fault = fault_in_evaluation(former, run) if run.is_whole else None
    verdict = judge(results, baseline, config, run.environment, fault)
    if differences(baseline.identity, identities[0], ["data"]):
        verdict["notes"].insert(0, "The training data is not the baseline's.")
    if verdict["failures"] and baseline.kind == "accuracy":
        verdict["notes"] += [*_other_changes(former, run), *_where_it_parts(baseline, run, config)]
    return verdict


def _judge_trace(folder: RunFolder, baseline: Baseline, config: Config) -> Verdict:
    former, run = Side.of_baseline(baseline), Side.of_run(folder)
    if (finding := find_parting(former, run)).parts is None:
        raise InputError(
            "benchmark.file has traced none of this run's steps. Name this recipe's baseline.",
            "benchmark.file",
        )
    *notes, last = finding.sentences
    return Verdict(
        mode="trace",
        file=config.benchmark.file,
        passed=not finding.parts,
        failures=[last[0].lower() + last[1:-1]] if finding.parts else [],
        rule="the baseline's trace of the first steps",
        seeds=[folder.read_result()["seed"]],
        identical=None,
        changed={key: list(change) for key, change in baseline.changed_keys(config).items()},
        notes=[*_other_changes(former, run), *notes, *([] if finding.parts else [last])],
        comparisons=[],
    )


def _other_changes(former: Side, run: Side) -> list[str]:
    """A verdict lists the config's changes itself."""
    sections = changes_by_section(former, run)
    changes = [c for title, found in sections.items() if title != "Config" for c in found]
    return [f"Changed since the baseline: {abridge(changes, 10, '; ')}"] if changes else []


def _where_it_parts(baseline: Baseline, run: Side, config: Config) -> list[str]:
    if baseline.trace is None or run.trace is None:
        return []
    if (config.train.epochs == 0) != (baseline.setting("train.epochs") == 0):
        return []  # the one has traced only training, and the other only its final weights
    if config.seed != (seed := baseline.runs[0].seed):
        return [f"To see where it parts from the baseline, run benchmark=trace seed={seed}."]
    return find_parting(Side.of_baseline(baseline), run).sentences
