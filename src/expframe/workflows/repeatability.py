"""Checking at the start that the data is the same on every rank and at every draw."""

import logging
from collections.abc import Mapping

from expframe.data.apart import call_in_worker
from expframe.data.draws import Draws, draw_twice, is_built_in
from expframe.data.leaks import OVERFIT_REMEDY
from expframe.engine.runtime import Runtime
from expframe.errors import InputError
from expframe.migration import SPLIT_RULES
from expframe.runs.identity_file import record_code
from expframe.utils.device import describe_platform
from expframe.utils.user_code import imported_code
from expframe.workflows.parts import Parts

log = logging.getLogger(__name__)


def verify_data(parts: Parts, runtime: Runtime, is_resume: bool) -> None:
    """A resume on one rank needs no draws: its checkpoint says whether it is exact."""
    group, draws = runtime.group, dict[str, Draws]()
    splits = {name: s for name, s in parts.splits.with_views().items() if not is_built_in(s)}
    if splits and (group.size > 1 or not is_resume):
        draws, code = call_in_worker(
            lambda: ({name: draw_twice(name, s) for name, s in splits.items()}, imported_code())
        )
        if group.is_main:
            record_code(runtime.folder, code)  # a data set may import when it is first read
    by_rank = group.all_gather((parts.splits.digests(), draws, describe_platform(group.device)))
    _require_one_order(by_rank)
    if not parts.config.data.overfit and parts.splits.history.rules == SPLIT_RULES:
        _require_distinct_splits(draws)
    for culprit in {d.unrepeatable: None for _, of_rank, _ in by_rank for d in of_rank.values()}:
        if culprit is not None and runtime.is_exact:
            log.warning(
                "%s gives two results for one sample and seed, so the run is not exact. Let it "
                "draw from the global generators of torch, NumPy or Python.",
                culprit,
            )
            runtime.is_exact = False


def _require_one_order(by_rank: list[tuple[dict[str, str], dict[str, Draws], str]]) -> None:
    (first_digests, first_draws, first_platform), *others = by_rank
    for rank, (digests, draws, platform) in enumerate(others, start=1):
        differing = [name for name in digests if digests[name] != first_digests[name]]
        for name, own in draws.items():
            first = first_draws[name]
            shared = own.digests.keys() & first.digests.keys()
            has_other_samples = any(own.digests[n] != first.digests[n] for n in shared)
            if own.unrepeatable is None and first.unrepeatable is None:
                has_other_samples |= own.first_samples != first.first_samples
            # Another processor may round a sample differently.
            if own.names != first.names or (has_other_samples and platform == first_platform):
                differing.append(name)
        if differing:
            raise InputError(
                f"Ranks 0 and {rank} have other samples in {differing[0]}, or in another order, so "
                "some would count twice and some never. Sort what the data set lists, and give "
                "every machine the same files."
            )


def _require_distinct_splits(draws: Mapping[str, Draws]) -> None:
    """For data sets that name no files, and ignore their split or generate both from one seed."""
    firsts = {n: d.first_samples for n, d in draws.items() if not n.startswith("unlabelled/")}
    trained = firsts.pop("train", [])
    for name, samples in firsts.items():
        if samples == trained and len(set(trained)) > 1:
            raise InputError(
                f"The first samples of {name} are those of the training split. Let the data "
                f"set give each split its own, or its own seed if it draws them. {OVERFIT_REMEDY}"
            )
