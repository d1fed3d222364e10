"""From a `_target_` node to an object, with its arguments checked against the signature."""

import functools
import inspect
import pkgutil
import re
import typing
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from expframe.errors import InputError, describe_demands, suggest
from expframe.utils.nested import all_keys
from expframe.utils.user_code import allow_imports_from, is_users, package_path


def instantiate(
    key: str,
    node: Mapping[str, Any],
    *args: Any,
    offered: Mapping[str, Any] | None = None,
    reserved: Collection[str] = (),
) -> Any:
    """Call `node`'s target with `args` and the node's other keys, except the `reserved` ones.

    Of `offered`, the target gets those that its signature names and the node leaves unset.
    """
    target = locate(key, node["_target_"])
    named = _named_parameters(target, len(args))
    arguments = check_arguments(key, node, len(args), reserved)
    for name, value in arguments.items():
        if _has_children(value):
            arguments[name] = _with_children(f"{key}.{name}", value, offered)
    for name, value in (offered or {}).items():
        if name in named and arguments.get(name) is None:
            arguments[name] = value
    if node.get("_partial_"):
        return functools.partial(target, *args, **arguments)
    for name, parameter in named.items():
        if name not in arguments and parameter.default is parameter.empty:
            raise InputError(f"{node['_target_']} needs '{name}'. Pass +{key}.{name}=VALUE.", key)
    try:
        return target(*args, **arguments)
    except (TypeError, ValueError) as error:
        message = f"{key}: {node['_target_']} refuses its arguments. {error}"
        raise InputError(message, key) from error


def check_arguments(
    key: str, node: Mapping[str, Any], positional: int = 0, reserved: Collection[str] = ()
) -> dict[str, Any]:
    """The node's arguments, converted to their annotated types. Nothing is built."""
    target = locate(key, node["_target_"])
    named, hints = _named_parameters(target, positional), _type_hints(target)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(target).parameters.values())
    arguments = {}
    for name, value in node.items():
        if name in ("_target_", "_partial_", *reserved):
            continue
        if name not in named and not takes_any:
            hint = suggest(name, [*named, *reserved]).replace("mean '", f"mean '{key}.")
            message = f"Unknown key '{key}.{name}': {node['_target_']} has no such argument."
            raise InputError(f"{message} {hint}", f"{key}.{name}")
        is_checkable = name in hints and not _has_children(value)
        arguments[name] = _checked(f"{key}.{name}", value, hints[name]) if is_checkable else value
    return arguments


def locate(key: str, path: str) -> Callable[..., Any]:
    if (package := package_path(re.split("[.:]", path)[0])) and is_users(package):
        allow_imports_from(Path.cwd())
    try:
        target: Callable[..., Any] = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        remedy = "Check the spelling. Your own file must be in the working folder or on PYTHONPATH."
        if isinstance(error, AttributeError) and error.name:
            remedy = suggest(error.name, (n for n in dir(error.obj) if not n.startswith("_")))
        raise InputError(
            f"{key}._target_: cannot import {path} ({error}). {remedy}", f"{key}._target_"
        ) from error
    if not callable(target):
        raise InputError(f"{key}._target_: {path} is not a class or function.", f"{key}._target_")
    return target


def _named_parameters(target: Callable[..., Any], skipped: int) -> dict[str, inspect.Parameter]:
    parameters = list(inspect.signature(target).parameters.values())[skipped:]
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _has_children(value: Any) -> bool:
    return any(key.endswith("_target_") for key in all_keys(value))


def _with_children(key: str, value: Any, offered: Mapping[str, Any] | None) -> Any:
    if isinstance(value, list):
        return [_with_children(f"{key}.{n}", item, offered) for n, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "_target_" in value:
        return instantiate(key, value, offered=offered)
    return {name: _with_children(f"{key}.{name}", item, offered) for name, item in value.items()}


def _type_hints(target: Callable[..., Any]) -> dict[str, Any]:
    # torch and torchvision check their own arguments, and accept more than they annotate.
    if target.__module__.split(".")[0] in ("torch", "torchvision"):
        return {}
    try:
        function = target.__init__ if inspect.isclass(target) else target
        return typing.get_type_hints(function, include_extras=True)
    except (NameError, TypeError):  # an annotation that exists only for type checkers
        return {}


def _checked(key: str, value: Any, annotation: Any) -> Any:
    settings = ConfigDict(
        arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )
    try:
        return TypeAdapter(annotation, config=settings).validate_python(value)
    except PydanticUserError:  # a type that pydantic cannot check
        return value
    except ValidationError as error:
        demands = describe_demands(mistake["msg"] for mistake in error.errors())
        raise InputError(f"{key}={value!r} is impossible: {demands}.", key) from None
