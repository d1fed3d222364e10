"""A config's data set and sampler, for a training loop of the user's own."""

import torch
import torch.distributed

from expframe.config.paths import require_roots
from expframe.config.schema import Config
from expframe.data.dataset import SplitDataset
from expframe.data.io.paths import Split
from expframe.data.order import RankSampler
from expframe.data.transforms import Normalize
from expframe.errors import InputError, suggest
from expframe.utils.seeding import host_generators_preserved
from expframe.workflows.datasets import build_order, build_split, read_facts, with_image_facts
from expframe.workflows.model import build_weightless, with_normalization_of


def build_dataset(config: Config, split: Split = "train") -> SplitDataset:
    """One split with its transforms, as a map-style data set of dicts."""
    if split not in (names := ("train", "val", "test")):
        raise InputError(f"There is no split {split!r}. {suggest(split, names)}")
    require_roots(config)
    dataset = build_split(config, split)
    with host_generators_preserved():
        facts = with_image_facts(config, {}, dataset, known=None)
        if (
            split != "train"
            and "range" in facts.get("images", {})
            and config.transforms.range == "auto"
        ):
            facts = with_image_facts(config, {}, build_split(config, "train"), known=None)
        normalizes = any(isinstance(step, Normalize) for step in dataset.pipeline.steps)
        if normalizes and "pretrained" in config.model:
            facts = {**read_facts(config, dataset.sources[0].dataset), **facts}
            facts = with_normalization_of(build_weightless(config, facts), facts)
    dataset.pipeline.set_format(facts)
    return dataset


def build_sampler(
    config: Config,
    dataset: SplitDataset,
    *,
    rank: int | None = None,
    ranks: int | None = None,
    drop_last: bool = False,
) -> RankSampler:
    """This rank's share of each epoch, by default within torch's process group.

    No sample is repeated as padding, so shares may differ by one unless `drop_last` is set.
    Call `set_epoch` before each epoch.
    """
    is_distributed = torch.distributed.is_initialized()
    if rank is None:
        rank = torch.distributed.get_rank() if is_distributed else 0
    if ranks is None:
        ranks = torch.distributed.get_world_size() if is_distributed else 1
    if not 0 <= rank < ranks:
        raise InputError(f"There is no rank {rank} among {ranks}. Pass both rank and ranks.")
    order = build_order(config, dataset, config.train.batch_size)
    return RankSampler(order, rank, ranks, drop_last)
