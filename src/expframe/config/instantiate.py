"""From a `_target_` node to an object, with its arguments checked against the signature."""

import functools
import inspect
import pkgutil
import re
import traceback
import typing
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from expframe.config.messages import translate_validation_error
from expframe.errors import InputError, RunFailed, suggest
from expframe.utils.nested import all_keys
from expframe.utils.user_code import allow_imports_from, is_user_code, note_target, package_path

GIVEN = "expframe.fit"
"""The `_target_` of an object that was passed to that function, and that no config can build."""


def instantiate(
    key: str,
    node: Mapping[str, Any],
    *args: Any,
    if_accepted: Mapping[str, Any] | None = None,
    not_passed: Collection[str] = (),
) -> Any:
    """Calls `node`'s target with `args` and the node's other keys, except those `not_passed`.
    An `if_accepted` argument is added if the target's signature names it and the node does not."""
    target = locate(key, node["_target_"])
    parameters = _named_parameters(target, len(args))
    arguments = check_arguments(key, node, len(args), not_passed)
    arguments = {k: _instantiate_nested(f"{key}.{k}", v, if_accepted) for k, v in arguments.items()}
    for name, value in (if_accepted or {}).items():
        if name in parameters and arguments.get(name) is None:
            arguments[name] = value
    if node.get("_partial_"):
        return functools.partial(target, *args, **arguments)
    for name, parameter in parameters.items():
        if name not in arguments and parameter.default is parameter.empty:
            raise InputError(f"{node['_target_']} needs '{name}'. Pass +{key}.{name}=VALUE.", key)
    try:
        return target(*args, **arguments)
    except (TypeError, ValueError) as error:
        if not _is_about_arguments(error, target):
            raise RunFailed(_where_it_failed(error, f"{key}: {node['_target_']}")) from error
        message = f"{key}: {node['_target_']} refuses its arguments. {error}"
        raise InputError(message, key) from error


def check_arguments(
    key: str, node: Mapping[str, Any], positional: int = 0, not_passed: Collection[str] = ()
) -> dict[str, Any]:
    """The node's arguments, converted to their annotated types. Nothing is built."""
    target = locate(key, node["_target_"])
    parameters, hints = _named_parameters(target, positional), _type_hints(target)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(target).parameters.values())
    arguments = {}
    for name, value in node.items():
        if name in ("_target_", "_partial_", *not_passed):
            continue
        if name not in parameters and not takes_any:
            hint = suggest(name, [*parameters, *not_passed]).replace("mean '", f"mean '{key}.")
            message = f"Unknown key '{key}.{name}': {node['_target_']} has no such argument."
            if key in ("model", "dataset") and not target.__module__.startswith("expframe."):
                hint += f" To start without another {key}'s arguments, pick {key}=custom."
            raise InputError(f"{message} {hint}", f"{key}.{name}")
        is_checkable = name in hints and not _has_nested_target(value)
        arguments[name] = _validated(f"{key}.{name}", value, hints[name]) if is_checkable else value
    return arguments


def locate(key: str, path: str) -> Callable[..., Any]:
    if path == GIVEN:
        raise InputError(
            f"The run's {key} was passed to expframe.fit. Call that again, or name a class with "
            f"{key}._target_=FILE.CLASS."
        )
    key = f"{key}._target_"
    package = re.split("[.:]", path)[0]
    if (place := package_path(package)) and is_user_code(place):
        allow_imports_from(Path.cwd())
    try:
        target: Callable[..., Any] = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        remedy = "Check the spelling. Your own file must be in the working folder or on PYTHONPATH."
        if isinstance(error, AttributeError) and error.name:
            remedy = suggest(error.name, (n for n in dir(error.obj) if not n.startswith("_")))
        raise InputError(f"{key}: cannot import {path} ({error}). {remedy}", key) from error
    if not callable(target):
        raise InputError(f"{key}: {path} is not a class or function.", key)
    note_target(package)
    return target


def _is_about_arguments(error: Exception, target: Callable[..., Any]) -> bool:
    """Whether the call itself failed, or the target's own package objected with a `raise`."""
    _, *frames = traceback.walk_tb(error.__traceback__)
    if not frames:
        return True
    module = frames[-1][0].f_globals.get("__name__", "")
    is_of_base = module in (base.__module__ for base in getattr(target, "__mro__", ()))
    is_own = is_of_base or module.split(".")[0] == target.__module__.split(".")[0]
    return is_own and str(traceback.extract_tb(error.__traceback__)[-1].line).startswith("raise")


def _where_it_failed(error: Exception, name: str) -> str:
    """The last line of the user's on the way, and the line that raised."""
    _, *frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames[:-1] if is_user_code(Path(frame.filename))]
    places = "".join(traceback.format_list([*users[-1:], frames[-1]]))
    return f"{name} failed while it was built:\n{places}{type(error).__name__}: {error}"


def _named_parameters(target: Callable[..., Any], skipped: int) -> dict[str, inspect.Parameter]:
    parameters = list(inspect.signature(target).parameters.values())[skipped:]
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _has_nested_target(value: Any) -> bool:
    return any(key.endswith("_target_") for key in all_keys(value))


def _instantiate_nested(key: str, value: Any, if_accepted: Mapping[str, Any] | None) -> Any:
    if not _has_nested_target(value):
        return value
    if isinstance(value, list):
        return [_instantiate_nested(f"{key}.{n}", v, if_accepted) for n, v in enumerate(value)]
    if "_target_" in value:
        return instantiate(key, value, if_accepted=if_accepted)
    return {k: _instantiate_nested(f"{key}.{k}", item, if_accepted) for k, item in value.items()}


def _type_hints(target: Callable[..., Any]) -> dict[str, Any]:
    # torch and torchvision check their own arguments, and accept more than they annotate.
    if target.__module__.split(".")[0] in ("torch", "torchvision"):
        return {}
    try:
        function = target.__init__ if inspect.isclass(target) else target
        return typing.get_type_hints(function, include_extras=True)
    except (NameError, TypeError):  # an annotation that exists only for type checkers
        return {}


def _validated(key: str, value: Any, annotation: Any) -> Any:
    settings = ConfigDict(
        arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )
    try:
        return TypeAdapter(annotation, config=settings).validate_python(value)
    except PydanticUserError:  # a type that pydantic cannot check
        return value
    except ValidationError as error:
        raise translate_validation_error(error, {key: value}, key) from None
