"""Batches and predictions may hold their tensors in any of the usual containers."""

from collections import UserDict, namedtuple
from dataclasses import dataclass

import pytest
import torch

from expframe.utils.tensors import holds_nan, tensors_in, to_device

Pair = namedtuple("Pair", ["name", "value"])


@dataclass(frozen=True, slots=True)
class Box:
    name: str
    value: object


CONTAINERS = {
    "tensor": (lambda t: t, lambda c: c),
    "builtins": (lambda t: {"a": [None, ("name", t)]}, lambda c: c["a"][1][1]),
    "mapping": (lambda t: UserDict(a=t), lambda c: c["a"]),
    "named tuple": (lambda t: Pair("name", t), lambda c: c.value),
    "dataclass": (lambda t: Box("name", t), lambda c: c.value),
    "nested": (lambda t: [Box("a", Pair("b", {"c": t}))], lambda c: c[0].value.value["c"]),
}


@pytest.mark.parametrize(("pack", "unpack"), CONTAINERS.values(), ids=CONTAINERS)
def test_a_tensor_is_found_checked_and_moved_in_a_copy(pack, unpack):
    original = pack(tensor := torch.tensor([torch.inf, -torch.inf]))
    (found,) = tensors_in(original)
    assert found is tensor
    assert not holds_nan(original)
    assert holds_nan(pack(torch.tensor([1, torch.nan])))
    assert unpack(to_device(original, "meta")).is_meta
    assert unpack(original) is tensor


def test_what_is_no_tensor_stays_as_it_is():
    value = [Box("a", Pair("b", 1)), Box, torch.Size([2]), "text", None]
    moved = to_device(value, "meta")
    assert moved == value
    assert list(map(type, moved)) == list(map(type, value))
