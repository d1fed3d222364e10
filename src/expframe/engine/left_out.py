"""The frozen tensors that checkpoints leave out, since building the model gives them again."""

from collections.abc import Sequence
from dataclasses import dataclass

from expframe.engine.weights import Weights, copy_to_cpu, weights_sha256


@dataclass(frozen=True)
class LeftOut:
    names: Sequence[str] = ()
    sha256: str | None = None

    @classmethod
    def of(cls, weights: Weights) -> "LeftOut":
        return cls(sorted(weights), weights_sha256(copy_to_cpu(weights))) if weights else cls()

    def found_in(self, weights: Weights) -> Weights | None:
        """None unless all are there, with the same values."""
        own = {name: weights[name] for name in self.names if name in weights}
        return own if LeftOut.of(own).sha256 == self.sha256 else None

    def removed_from(self, weights: Weights) -> Weights:
        """They stay if anything has changed them, such as a callback."""
        own = self.found_in(weights)
        return {name: t for name, t in weights.items() if name not in own} if own else weights
