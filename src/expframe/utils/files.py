"""Writing files so that a kill leaves them whole, and reading text as people save it."""

import codecs
import hashlib
import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml
from platformdirs import user_cache_path

from expframe.errors import InputError
from expframe.utils.limits import FAST_YAML, require_text_size, require_yaml_size


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    """After a crash or a power cut, `path` holds either its old content or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # the rename is durable only once its folder is
    finally:
        os.close(folder)


def cache_folder() -> Path:
    return user_cache_path("expframe")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, which has no NaN or infinity: they become null."""
    return json.dumps(_finite_or_none(value), indent=indent, allow_nan=False)


def _finite_or_none(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite_or_none(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite_or_none(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, to_json(value, indent=2) + "\n")


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with a byte order mark; any kind of line ending becomes a newline."""
    try:
        require_text_size(path)
        raw = path.read_bytes()
        is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        message = f"{path} is not UTF-8 text (byte {error.start}). Save it again as UTF-8."
        raise InputError(message) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_yaml(path: Path, as_text: bool = False) -> Any:
    """Plain containers. With `as_text`, every value stays a string."""
    try:
        require_yaml_size(path, text := read_text(path))
        return yaml.load(text, yaml.BaseLoader if as_text else FAST_YAML)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML. Correct it:\n{error}") from None


def parse_json(path: Path, remedy: str, object_hook: Callable[[Any], Any] | None = None) -> Any:
    try:
        return json.loads(read_text(path), object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut off or is not JSON ({error}). {remedy}") from None
