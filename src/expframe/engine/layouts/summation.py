"""Summing the shards' gradients in one order, however the shards are dealt to ranks.

Floating-point addition is not associative, so the order is fixed as a binary tree over the shards.
A rank adds up the whole subtrees that it holds, and the ranks finish the tree together.
"""

from collections.abc import Callable, Mapping

import torch
import torch.distributed as dist
from torch import Tensor

from expframe.distributed.group import Group


def shards_of(rank: int, ranks: int, shards: int) -> range:
    return range(rank * shards // ranks, (rank + 1) * shards // ranks)


def _halves(node: range) -> tuple[range, range]:
    middle = (len(node) + 1) // 2
    return node[:middle], node[middle:]


def subtrees(node: range, held: range) -> list[range]:
    """The largest subtrees under `node` whose shards are all in `held`, from left to right."""
    if node.stop <= held.start or held.stop <= node.start:
        return []
    if held.start <= node.start and node.stop <= held.stop:
        return [node]
    return [subtree for half in _halves(node) for subtree in subtrees(half, held)]


def tree_sum(node: range, known: Mapping[range, Callable[[], Tensor]]) -> Tensor:
    """Depth first and in place, so no more than one tensor a level is alive."""
    if node in known:
        return known[node]()
    left, right = _halves(node)
    return tree_sum(left, known).add_(tree_sum(right, known))


def ordered_sum(gradient: Callable[[int], Tensor], shards: int, group: Group) -> Tensor:
    """The sum of all shards' flat gradients, on every rank.

    `gradient` is called for this rank's shards, in order. Its length is a multiple of the ranks.
    """
    root = range(shards)
    nodes = [subtrees(root, shards_of(rank, group.size, shards)) for rank in range(group.size)]
    leaves = {range(s, s + 1): lambda s=s: gradient(s) for s in root}
    local_sums = [tree_sum(node, leaves) for node in nodes[group.rank]]
    if group.size == 1:
        return local_sums[0]

    # Each rank finishes one slice of the vector, so the traffic is that of a ring all-reduce.
    outgoing = torch.stack([flat.view(group.size, -1) for flat in local_sums], dim=1).flatten(0, 1)
    incoming = outgoing.new_empty(sum(map(len, nodes)), outgoing.shape[1])
    total = torch.empty_like(local_sums[0])
    with group.heartbeat.waiting_for_others():
        dist.all_to_all_single(
            incoming, outgoing, [len(held) for held in nodes], [len(local_sums)] * group.size
        )
        every_node = [node for held in nodes for node in held]
        slices = {node: row.detach for node, row in zip(every_node, incoming, strict=True)}
        dist.all_gather(list(total.chunk(group.size)), tree_sum(root, slices))
    return total
