"""What Python code passes for one stage, to `settings.fit` or to `expframe.fit`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor, nn
from torch.optim import Optimizer

from expframe.engine.objective import WeightedTerms
from expframe.engine.optimizers import combined
from expframe.engine.schedules import Position
from expframe.errors import InputError
from expframe.interfaces.task import Batch, Term, entry_of

Optimizers = Optimizer | Sequence[Optimizer]
Schedule = Callable[[Position], float]
Loss = Mapping[str, Term] | Callable[[Any, Any], Tensor]


class Criterion(nn.Module):
    """A loss of (output, label), such as torch's own, as a term."""

    def __init__(self, function: Callable[[Any, Any], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, output: Any, batch: Batch, step: int) -> Tensor:
        return self.function(output, entry_of(batch, "label"))


@dataclass(frozen=True)
class StageArguments:
    """What is None comes from the config."""

    model: nn.Module
    optimizer: Optimizer | None
    schedule: Schedule | None
    loss: Mapping[str, Term] | None

    @classmethod
    def checked(cls, caller: str, model: Any, optimizer: Any, schedule: Any, loss: Any) -> Self:
        optimizers = optimizer if isinstance(optimizer, list | tuple) and optimizer else [optimizer]
        if not isinstance(model, nn.Module):
            problem = "the model must be a torch.nn.Module"
        elif optimizer is not None and not all(isinstance(o, Optimizer) for o in optimizers):
            problem = "the optimiser must be built, as in torch.optim.Adam(model.parameters())"
        elif any(map(nn.parameter.is_lazy, model.parameters())):
            problem = "the model has lazy parameters without a shape. Call it on a batch first"
        elif optimizer is not None and any(map(_has_scheduler, optimizers)):
            problem = (
                "the optimiser has one of torch's schedulers, which would never be stepped. Drop "
                "that, and add schedule=cosine or the like, or pass a function as schedule="
            )
        elif schedule is not None and not callable(schedule):
            problem = "the schedule must be a function, such as lambda at: 1 - at.share"
        elif not (isinstance(loss, Mapping | None) or _is_criterion(loss)):
            problem = (
                "the loss must be a function of (output, label), or terms by name, such as "
                '{"mine": function}'
            )
        else:
            terms = {"criterion": Criterion(loss)} if callable(loss) else loss
            return cls(model, optimizer and combined(optimizers), schedule, terms)
        raise InputError(f"{caller}, {problem}.")

    def weighted_terms(self) -> WeightedTerms | None:
        if self.loss is None:
            return None
        return WeightedTerms({name: (1.0, term) for name, term in self.loss.items()})


def _has_scheduler(optimizer: Optimizer) -> bool:
    return any("initial_lr" in group for group in optimizer.param_groups)


def _is_criterion(loss: Any) -> bool:
    try:
        inspect.signature(loss.forward if isinstance(loss, nn.Module) else loss).bind(0, 0)
    except (TypeError, ValueError):
        return False
    return not isinstance(loss, type)
