"""Whether a script's model is still the config's, and so can be built again from that."""

import torch

from expframe.data.dataset import SeededIndex
from expframe.utils.seeding import seed_all
from expframe.utils.tensors import tensors_in, to_device
from expframe.workflows.model import build_network, place_on_device, without_download
from expframe.workflows.parts import Parts

_COMPARED_SAMPLES = 2


def is_as_configured(parts: Parts) -> bool:
    """A replaced layer shows in the structure, and a hook or an attribute in the predictions."""
    config, device, val = parts.config, parts.group.device, parts.splits.val
    rebuilt = build_network(without_download(config), parts.group, parts.splits.facts)
    if repr(rebuilt) != repr(parts.model):
        return False
    predictions = []
    try:
        place_on_device(rebuilt, config, device).load_state_dict(parts.model.state_dict())
        for model in (parts.model, rebuilt):
            for index in val.spread(_COMPARED_SAMPLES):
                seed_all("evaluation", index)
                batch = to_device(parts.task.collate([val[SeededIndex(index)]]), device)
                predictions.append(tensors_in(parts.validation.evaluator.predict(model, batch)))
        half = len(predictions) // 2
        torch.testing.assert_close(predictions[:half], predictions[half:])
    except (AssertionError, RuntimeError):
        return False
    return True
