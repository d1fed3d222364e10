"""Deciding whether a step may be taken, and naming the cause when it may not."""

import logging
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from expframe.config.schema import BadSteps
from expframe.engine.layouts import Layout, Outcome, Step
from expframe.engine.progress import Progress
from expframe.errors import BadStep, abridge
from expframe.utils.tensors import tensors_in

log = logging.getLogger(__name__)


class Guard:
    """It sees only figures that all ranks share, so they decide alike."""

    def __init__(self, settings: BadSteps, layout: Layout, describe: Callable[[int], str]) -> None:
        self._settings, self._layout, self._describe = settings, layout, describe

    def accepts(self, step: Step, outcome: Outcome, may_overflow: bool, progress: Progress) -> bool:
        """False if the step is to be skipped. Raises if the run is to stop."""
        settings, mean = self._settings, progress.running_loss
        loss, norm = outcome.loss, outcome.norm
        if math.isfinite(loss) and not math.isfinite(norm) and may_overflow:
            log.debug("Step %d overflowed fp16; the loss scale is halved", step.number + 1)
            return False
        if not math.isfinite(loss + norm):
            what = "gradient" if math.isfinite(loss) else "loss"
            if not settings.skip:
                cause = self._diagnose(step, in_gradient=what == "gradient")
                raise BadStep(
                    f"The {what} is not finite at step {step.number + 1}: {cause}.\n"
                    "Check that data, lower optimizer.lr, or set bad_steps.skip=true."
                )
            reason = f"its {what} is not finite"
        elif self._is_spike(step, loss, mean):
            reason = f"its loss of {loss:.4g} is a spike over the running mean of {mean:.4g}"
        else:
            return True
        if progress.skipped_in_a_row + 1 >= settings.limit:
            raise BadStep(
                f"{settings.limit} steps in a row were skipped, up to step {step.number + 1}: "
                f"{reason}. Lower optimizer.lr, or raise bad_steps.limit."
            )
        log.warning("Step %d is skipped: %s", step.number + 1, reason)
        return False

    def _is_spike(self, step: Step, loss: float, mean: float | None) -> bool:
        factor = self._settings.spike_factor
        if factor is None or mean is None or step.number < self._settings.spike_after:
            return False
        return loss - mean > (factor - 1) * abs(mean)  # a likelihood's loss can be negative

    def _diagnose(self, step: Step, in_gradient: bool) -> str:
        """Repeats the step's shards term by term, if the model is whole. All ranks take part."""
        if self._layout.is_split and in_gradient:
            return "to learn the term and the sample, resume with the whole model on each rank"
        own = (
            [
                (name, [self._describe(shard.indices[row]) for row in rows])
                for shard, terms in zip(step.shards, self._layout.latest_terms, strict=False)
                for name, values in terms.items()
                if (rows := _bad_rows([values], len(values)))
            ]
            if self._layout.is_split
            else [
                f for n in range(len(step.shards)) for f in self._shard_faults(step, n, in_gradient)
            ]
        )
        samples_by_term: dict[str, list[str]] = {}
        for faults in self._layout.ranks.gather(own):
            for term, samples in faults:
                samples_by_term.setdefault(term, []).extend(samples)
        told = [f"term '{term}' on {abridge(names, 4)}" for term, names in samples_by_term.items()]
        return "; ".join(told) or "each term is finite alone, and their sum overflows"

    def _shard_faults(
        self, step: Step, position: int, in_gradient: bool
    ) -> list[tuple[str, list[str]]]:
        objective, shard = self._layout.objective, step.shards[position]
        outputs: list[Tensor] = []
        self._layout.undo_buffers()
        with objective.model.register_forward_hook(lambda _, __, y: outputs.extend(tensors_in(y))):
            terms = self._layout.forward(objective, step, position)
        sources = [t for t in (*outputs, *objective.parameters()) if t.requires_grad]

        faults = []
        for name, values in terms.items():
            evidence = suspects = [values]
            if in_gradient and values.requires_grad:
                found = torch.autograd.grad(
                    values.sum(), sources, retain_graph=True, allow_unused=True
                )
                suspects = [gradient for gradient in found if gradient is not None]
                of_outputs = found[: sum(output.requires_grad for output in outputs)]
                evidence = [gradient for gradient in of_outputs if gradient is not None]
            if all(suspect.isfinite().all() for suspect in suspects):
                continue
            # BatchNorm spreads one bad input over its whole shard, so inputs are looked at first.
            count = len(shard.indices)
            rows = _bad_rows(tensors_in(shard.batch), count) or _bad_rows(evidence, count)
            faults.append((name, [self._describe(shard.indices[r]) for r in rows or range(count)]))
        return faults


def _bad_rows(tensors: Sequence[Tensor], count: int) -> list[int]:
    by_sample = [t.reshape(count, -1) for t in tensors if t.shape[:1] == (count,) and t.numel()]
    return [row for row in range(count) if not all(t[row].isfinite().all() for t in by_sample)]
