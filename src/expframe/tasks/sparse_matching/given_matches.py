"""The model for matches that were made elsewhere."""

from collections.abc import Sequence

from torch import Tensor, nn

from expframe import Batch, InputError


class GivenMatches(nn.Module):
    def match(self, batch: Batch) -> Sequence[tuple[Tensor, Tensor, Tensor]]:
        if "matches" not in batch:
            raise InputError("model=given_matches needs dataset.matches_file. Set it.")
        return list(batch["matches"])
