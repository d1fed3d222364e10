"""Updates that alternate within a step, each of some parameters by some loss terms, as in a GAN."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from expframe.errors import InputError, suggest


@dataclass(frozen=True)
class Turn:
    terms: frozenset[str] = frozenset()
    others_terms: frozenset[str] = frozenset()
    is_last: bool = True  # the last turn also takes the terms that no group names
    idle: Sequence[Tensor] = ()  # the parameters of the other turns

    def takes(self, term: str) -> bool:
        return term in self.terms or (self.is_last and term not in self.others_terms)

    def select(self, losses: dict[str, Tensor], declared: Sequence[str]) -> dict[str, Tensor]:
        for term in sorted(self.terms - losses.keys()):
            hint = suggest(term, {*losses, *declared})
            raise InputError(
                f"A parameter group names the term '{term}', and there is none. {hint}"
            )
        selected = {name: values for name, values in losses.items() if self.takes(name)}
        if self.others_terms and not selected:
            raise InputError(
                "Every loss term belongs to a parameter group, so none is left for the other "
                "parameters. Put those into a group that names its terms, or freeze them."
            )
        return selected


ONLY_TURN = Turn()


def turns_of(groups: Sequence[Mapping[str, Any]]) -> list[Turn]:
    """From an optimiser's groups. Those with the same `terms` share a turn, in the groups' order,
    and those without any come last."""
    by_group = [frozenset(group.get("terms", ())) for group in groups]
    distinct = sorted(dict.fromkeys(by_group), key=lambda terms: not terms)
    return [
        Turn(
            terms,
            frozenset[str]().union(*distinct) - terms,
            is_last=terms == distinct[-1],
            idle=[
                p
                for g, own in zip(groups, by_group, strict=True)
                if own != terms
                for p in g["params"]
            ],
        )
        for terms in distinct
    ]
