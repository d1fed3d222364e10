"""Translating Hydra's and OmegaConf's exceptions into messages with a key, a file and a remedy."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import Container, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from expframe.config.catalog import RESOLVERS_FILE, Catalog
from expframe.config.hydra_compat import config_at_failure
from expframe.config.launchers import foreign_launcher_error
from expframe.config.messages import unknown_key_message
from expframe.config.schema import tasks_of
from expframe.errors import InputError, suggest
from expframe.utils.files import read_yaml
from expframe.utils.nested import all_keys, is_under

_SECTION_WITH_FREE_KEYS = re.compile(
    r"(model|dataset|data|optimizer|loss|metrics|callbacks|parameter_groups|unlabelled"
    r"|script\.options)\."
)


@contextmanager
def translating_hydra_errors(
    catalog: Catalog, config_name: str, overrides: Sequence[str]
) -> Iterator[None]:
    try:
        yield
    except OverrideParseException as error:
        key, equals, value = error.override.partition("=")
        remedy = (
            f"If the value is text or a path, quote it for Hydra too: \"{key}='{value}'\""
            if equals
            else "An override is written key=value."
        )
        raise InputError(f"Hydra cannot parse the override {error.override!r}. {remedy}") from None
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        if group == "hydra/launcher" and choice.startswith(("joblib", "submitit")):
            raise foreign_launcher_error(choice, overrides) from None
        hint = suggest(choice, catalog.choices(group))
        raise InputError(f"There is no {group or 'config'} named '{choice}'. {hint}") from None
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} has no default. Pass {error.full_key}=VALUE.") from None
    except yaml.YAMLError as error:
        raise InputError(f"A config file is not valid YAML. Correct it:\n{error}") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if unknown := re.match(r"Could not override '([^']+)'\.\nTo append", str(error)):
            raise _unknown_override(unknown[1], catalog, config_at_failure(error)) from None
        if doubled := re.match(r"Multiple values for (\S+)\. To override", str(error)):
            raise _doubled_group(doubled[1], overrides) from None
        lines = [str(e).split("\n    full_key")[0] for e in (error, error.__cause__) if e]
        if "Unsupported interpolation type" in str(error):
            lines.append(f"Register a resolver of your own in conf/{RESOLVERS_FILE}.")
        key = getattr(error, "full_key", "")
        raise InputError((f"{key}: " if key else "") + "\n".join(filter(None, lines))) from None


def _doubled_group(group: str, overrides: Sequence[str]) -> InputError:
    if any(override.startswith(f"+{group}=") for override in overrides):
        return InputError(f"{group} is a group with a default. Drop the '+'.")
    return InputError(
        f"A defaults list picks {group} a second time. Write '- override /{group}: NAME' there, "
        "and check the spelling of 'override'."
    )


def _unknown_override(key: str, catalog: Catalog, composed: Container) -> InputError:
    if key == "dataset.root":
        task = OmegaConf.select(composed, "task.name")
        choices = ", ".join(
            choice
            for choice in catalog.choices("dataset")
            if "root" in (node := catalog.values_under("dataset", f"dataset/{choice}"))
            and task in (tasks_of(node) or [task])
        )
        return InputError(f"This data set takes no dataset.root. Pick one that does: {choices}.")
    keys = all_keys(OmegaConf.to_container(composed))
    known = [k for k in keys if key.startswith("hydra") or not k.startswith("hydra.")]
    message = unknown_key_message(key, [*known, *catalog.groups()])
    if _SECTION_WITH_FREE_KEYS.match(key):
        message += f"\nTo add a key that the config does not list, write +{key}=..."
    return InputError(message)


def find_origin(
    key: str | None, catalog: Catalog, config_name: str, overrides: Sequence[str]
) -> str | None:
    """The override, or else the user's YAML file, that last set `key`."""
    if not key:
        return None
    for override in reversed(overrides):
        overridden = override.partition("=")[0].lstrip("+~")
        if is_under(overridden, key) and overridden not in catalog.groups():
            return f"the override {override}"
    with suppress(HydraException):
        for file, package in reversed(catalog.composed_files(config_name, overrides)):
            if any(map(file.is_relative_to, catalog.config_dirs)):
                keys = all_keys(read_yaml(file) or {}, f"{package}." if package else "")
                if any(is_under(file_key, key) for file_key in keys):
                    return str(file)
    return None
