"""A model as its authors published it, with no run and no data set."""

from expframe.config.resolve import ResolvedConfig
from expframe.distributed.group import Group
from expframe.errors import InputError
from expframe.workflows.device_setup import set_up_device
from expframe.workflows.model import TrainedModel, build_network, load_model, without_download
from expframe.workflows.weight_files import read_initial_weights


def load_without_data(config: ResolvedConfig) -> TrainedModel:
    group = Group(device=set_up_device(config))
    weights = read_initial_weights(config, group)
    if (facts := weights.facts if weights else None) is None:
        network = build_network(without_download(config), group, {})
        facts = {"classes": network.classes} if hasattr(network, "classes") else {}
    trained = load_model(config, group, facts, weights)
    has_weights = any(True for _ in trained.model.parameters())
    if has_weights and not weights and not getattr(trained.model, "is_published", False):
        raise InputError(
            f"{type(trained.model).__name__} would predict with random weights. Name a run's "
            "folder after `predict`, or give init.weights."
        )
    return trained
