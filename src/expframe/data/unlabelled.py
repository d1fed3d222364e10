"""A second stream of images without labels, which joins each batch in several views."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from expframe.data.batches import BatchSource, GlobalBatch
from expframe.data.dataset import SeededIndex, SplitDataset
from expframe.data.io.decoding import open_image
from expframe.data.io.images import list_images
from expframe.data.loader import Loader, Request
from expframe.data.order import BatchPlan, EpochOrder
from expframe.data.pixels import ByteImageTask, stack_images
from expframe.data.samplers import Sampler
from expframe.data.shards.needs import is_fetched, require_room_in_cache
from expframe.errors import InputError
from expframe.interfaces.task import Batch, Sample
from expframe.utils.seeding import derive_seed


class Images:
    """Every image under a folder."""

    def __init__(self, root: str) -> None:
        self.files = list_images(Path(root))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Sample:
        return {"image": open_image(self.files[index])}

    def describe(self, index: int) -> str:
        return str(self.files[index])

    def files_of(self, index: int) -> list[Path]:
        return [self.files[index]]


class _ImagesAlone(ByteImageTask):
    """Its batches leave out whatever labels the samples have."""

    def collate_bytes(self, samples: Sequence[Sample]) -> Batch:
        if "image" not in samples[0]:
            raise InputError(f"An unlabelled sample needs an 'image', and has {list(samples[0])}.")
        if isinstance(images := stack_images([sample["image"] for sample in samples]), list):
            raise InputError("Unlabelled images differ in size. Resize them in unlabelled.views.")
        return {"image": images}


class WithUnlabelled:
    """Each labelled sample brings `ratio` unlabelled ones into its micro-batch. So a term's mean
    over them weighs all alike, however the batch is cut."""

    def __init__(
        self,
        labelled: BatchSource,
        plan: BatchPlan,
        views: Mapping[str, SplitDataset],
        ratio: int,
        sampler: Sampler,
        seed: int,
        loader: Loader,
    ) -> None:
        self._plan, self._views, self._ratio, self._loader = plan, views, ratio, loader
        self._labelled, self.describe_sample = labelled, labelled.describe_sample
        self.steps_per_epoch, self.shards = labelled.steps_per_epoch, labelled.shards
        images = next(iter(views.values()))
        self.is_fetched = labelled.is_fetched or is_fetched(images)
        passes = ratio * plan.epoch_length / len(images)
        self._order = EpochOrder(images, sampler, derive_seed(seed, "unlabelled"), passes)
        require_room_in_cache(images, lambda: self._order.indices(0))
        self._collate = _ImagesAlone().collate

    def load(self, start: int, stop: int, shards: range) -> Generator[GlobalBatch, None, None]:
        with ExitStack() as stack:
            streams = {}
            for name, view in self._views.items():
                requests = self._requests(name, range(start, stop), shards)
                loaded = self._loader.load(view, self._collate, requests)
                streams[name] = stack.enter_context(closing(loaded))
            for batch in stack.enter_context(closing(self._labelled.load(start, stop, shards))):
                by_view = {name: next(stream) for name, stream in streams.items()}
                joined = []
                for n, micro_batch in enumerate(batch.micro_batches):
                    views = {name: parts[n].batch["image"] for name, parts in by_view.items()}
                    joined.append(
                        replace(micro_batch, batch={**micro_batch.batch, "unlabelled": views})
                    )
                yield replace(batch, micro_batches=joined)

    def _requests(self, view: str, steps: range, shards: range) -> Iterator[Request]:
        """The same samples for every view, each with a seed of that view."""
        order, ratio = self._order, self._ratio
        for step in steps:
            epoch, batch = divmod(step, self.steps_per_epoch)
            if step == steps.start or batch == 0:
                indices = order.indices(epoch)
            positions = self._plan.batch_positions(step)
            batch_slice = range(ratio * positions.start, ratio * positions.stop)
            seeded = order.seeded_indices(epoch, indices, batch_slice)
            reseeded = [SeededIndex(index, derive_seed(index.seed, view)) for index in seeded]
            yield [
                [index for n, index in enumerate(reseeded) if n // ratio % self.shards == shard]
                for shard in shards
            ]
