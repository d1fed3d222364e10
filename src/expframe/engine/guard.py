"""Deciding whether a step may be taken, and naming the term and the sample when it may not."""

import logging
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from expframe.data.batches import GlobalBatch
from expframe.engine.layouts.base import Layout
from expframe.engine.nan_origin import bad_rows, watching_for_nan
from expframe.engine.progress import Progress
from expframe.engine.stage import BadStepPolicy
from expframe.engine.step_metrics import StepMetrics
from expframe.errors import BadStep, abridge
from expframe.utils.tensors import tensors_in

log = logging.getLogger(__name__)


class Fault(NamedTuple):
    term: str
    sample: int  # the index of one on which the term is not finite
    origin: str = ""  # in words, if it is a module of the model


class Guard:
    """It sees only numbers that all ranks share, so they all decide alike."""

    def __init__(
        self, policy: BadStepPolicy, layout: Layout, describe_sample: Callable[[int], str]
    ) -> None:
        self._policy, self._layout, self._describe_sample = policy, layout, describe_sample

    def accepts(
        self, batch: GlobalBatch, metrics: StepMetrics, loss_scale: float, progress: Progress
    ) -> bool:
        """False if the step is to be skipped. Raises if the run is to stop."""
        policy, step_number = self._policy, batch.step + 1
        loss, norm, mean = metrics.loss, metrics.gradient_norm, progress.running_loss
        if math.isfinite(loss) and not math.isfinite(norm) and loss_scale > 1:
            log.debug("Step %d overflowed fp16; the loss scale is halved", step_number)
            return False
        if not math.isfinite(loss + norm):
            culprit = "gradient" if math.isfinite(loss) else "loss"
            if not policy.skip:
                cause = self._diagnose(batch, in_gradient=culprit == "gradient")
                raise BadStep(
                    f"The {culprit} is not finite at step {step_number}: {cause}.\n"
                    "Check that data, lower optimizer.lr, or set bad_steps.skip=true."
                )
            reason = f"its {culprit} is not finite"
        elif self._is_spike(batch.step, loss, mean):
            reason = f"its loss of {loss:.4g} is a spike over the running mean of {mean:.4g}"
        else:
            return True
        if progress.skipped_in_a_row + 1 >= policy.limit:
            raise BadStep(
                f"{policy.limit} steps in a row were skipped, up to step {step_number}: "
                f"{reason}. Lower optimizer.lr, or raise bad_steps.limit."
            )
        log.warning("Step %d is skipped: %s", step_number, reason)
        return False

    def _is_spike(self, step: int, loss: float, mean: float | None) -> bool:
        factor = self._policy.spike_factor
        if factor is None or mean is None or step < self._policy.spike_after:
            return False
        return loss - mean > (factor - 1) * abs(mean)  # a likelihood's loss can be negative

    def _diagnose(self, batch: GlobalBatch, in_gradient: bool) -> str:
        """All ranks take part."""
        layout = self._layout
        if not layout.parallelism.is_model_sharded:
            positions = range(len(batch.micro_batches))
            faults = [f for n in positions for f in self._rerun_for_faults(batch, n, in_gradient)]
        elif in_gradient:
            return "to learn the term and the sample, resume with the whole model on each rank"
        else:
            local = zip(batch.micro_batches, layout.sample_losses, strict=False)
            faults = [
                Fault(name, micro_batch.indices[row])
                for micro_batch, terms in local
                for name, values in terms.items()
                for row in bad_rows([values], len(values))
            ]
        faults = [fault for of_rank in layout.group.all_gather(faults) for fault in of_rank]
        samples_by_term: dict[str, list[str]] = {}
        for term, index, _ in faults:
            samples_by_term.setdefault(term, []).append(self._describe_sample(index))
        causes = [f"term '{term}' on {abridge(on, 4)}" for term, on in samples_by_term.items()]
        origin = next((f".\n{fault.origin}" for fault in faults if fault.origin), "")
        return "; ".join(causes) + origin or "each term is finite alone, and their sum overflows"

    def _rerun_for_faults(
        self, batch: GlobalBatch, position: int, in_gradient: bool
    ) -> Iterator[Fault]:
        """Runs one micro-batch again, and differentiates its terms one by one."""
        objective, micro_batch = self._layout.objective, batch.micro_batches[position]
        outputs: list[Tensor] = []
        self._layout.restore_buffers()
        with (
            objective.model.register_forward_hook(lambda _, __, y: outputs.extend(tensors_in(y))),
            watching_for_nan(objective.model) as watch,
        ):
            terms = self._layout.forward(objective, batch, position)
        sources = [t for t in (*outputs, *objective.parameters()) if t.requires_grad]

        for name, values in terms.items():
            by_sample = suspects = [values]
            if in_gradient and values.requires_grad:
                gradients = torch.autograd.grad(
                    values.sum(), sources, retain_graph=True, allow_unused=True
                )
                suspects = [gradient for gradient in gradients if gradient is not None]
                of_outputs = gradients[: sum(output.requires_grad for output in outputs)]
                by_sample = [gradient for gradient in of_outputs if gradient is not None]
            if all(suspect.isfinite().all() for suspect in suspects):
                continue
            # BatchNorm spreads one bad number over its whole batch, so the earliest ones count.
            count, origin = len(micro_batch.indices), watch.origin
            earliest = [tensors_in(micro_batch.batch), origin.tensors if origin else [], by_sample]
            rows = next(filter(None, (bad_rows(found, count) for found in earliest)), range(count))
            yield from (Fault(name, micro_batch.indices[row], str(origin or "")) for row in rows)
