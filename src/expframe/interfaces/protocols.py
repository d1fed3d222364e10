"""Asking a user's object whether it has the one member of an optional protocol."""

import difflib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeGuard, TypeVar

P = TypeVar("P")


def offers(candidate: object, protocol: Callable[..., P]) -> TypeGuard[P]:
    """Unlike `isinstance`, this sees attributes that a wrapper passes on through `__getattr__`."""
    return hasattr(candidate, _member_of(protocol))


def describe_misspelling(candidate: object, protocol: Callable[..., Any]) -> str:
    """A sentence if `candidate` lacks the protocol's member and has one spelt nearly alike."""
    member = _member_of(protocol)
    public = [name for name in dir(candidate) if not name.startswith("_")]
    near = difflib.get_close_matches(member, public, n=1, cutoff=0.9)
    if hasattr(candidate, member) or not near:
        return ""
    return f"{type(candidate).__name__} has '{near[0]}', and expframe looks for '{member}'."


@cache
def _member_of(protocol: Any) -> str:
    names: list[str] = [*protocol.__annotations__, *vars(protocol)]
    return next(name for name in names if not name.startswith("_"))
