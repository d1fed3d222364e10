"""What a task tells the core. A task knows nothing of ranks, devices or the run folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from types import MappingProxyType
from typing import Any, Literal

from PIL.Image import Image
from torch import Tensor, nn
from torch.utils.data import default_collate

from expframe.errors import InputError
from expframe.interfaces.findings import Findings
from expframe.interfaces.published import PublishedWeights
from expframe.utils.tensors import map_tensors

Sample = dict[str, Any]
Batch = dict[str, Any]
Term = Callable[..., Tensor]
"""From (output, batch, step) to a value a sample. It may name `model` and `moving_average` too."""
Terms = Callable[[Any, Batch, int], dict[str, Tensor]]
"""The config's `loss`: from (output, batch, step) to each term's weighted values."""


@dataclass(frozen=True)
class ExportSpec:
    """The part of a model that goes from tensors to tensors, and so can be exported."""

    inputs: Mapping[str, Tensor]
    """By name, taken from a batch. The first axis is the batch's."""
    outputs: Sequence[str] = ()
    """Their names, unless the method returns a dict."""
    method: str = "forward"
    """The task's `predict` must reach the network through this method."""
    takes_dict: bool = False
    """Whether it takes the inputs as one dict."""
    free_axes: Mapping[int, str] = field(default_factory=dict)
    """More axes of all inputs whose size may vary, with their names."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """What a user of the file must know, as JSON values."""
    not_quantizable: str | None = None
    """Why not. Otherwise `forward` must take the one input, which is a batch of images."""
    free_size: bool = False
    """Whether to try to leave the images' height and width free. They stay fixed if that fails."""


def entry_of(sample: Sample, key: str) -> Any:
    if key not in sample:
        raise InputError(
            f"A sample has {', '.join(map(repr, sample))}, and no '{key}'. Let the data set give "
            "(x, y) pairs or dicts with 'image' and 'label', or write a task that reads its keys."
        )
    return sample[key]


class Task:
    """Built once, from the config's `task` keys and the facts that its constructor names. As it is,
    it trains on the config's terms and is scored by the config's metrics. Override what differs."""

    metrics: Mapping[str, Literal["higher", "lower"]] = MappingProxyType({})
    """What `summarize` gives: each name and its better direction. The first is monitored."""
    has_spatial_labels: bool = False
    """Whether labels belong to places in the image. If so, a torchvision transform that would move
    the pixels alone is refused."""
    images_per_sample: int = 1
    """For videos and arrays. One is a sample's `image`, and more are `image0`, `image1`, ..."""

    @staticmethod
    def read_facts(dataset: Any) -> dict[str, Any]:
        """What the task and the model must know about the data, such as its classes, as JSON
        values. They are stored with the weights, so that `predict` needs no data set."""
        return {}

    def check_sample(self, sample: Sample) -> None:
        """Raise `InputError` if a sample, before any transform, is not fit for this task."""

    def classes_in(self, sample: Sample) -> Sequence[str]:
        """For `check`, which counts them: the class of a sample, or of each of its objects."""
        return []

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """Joins samples into a batch, by default as torch's `default_collate` does."""
        batch: Batch = default_collate(list(samples))
        return batch

    def loss(self, model: nn.Module, batch: Batch, step: int, terms: Terms) -> dict[str, Tensor]:
        """Named terms, each with one value a sample, or a single value if it pools the batch."""
        return terms(model(entry_of(batch, "image")), batch, step)

    def default_terms(self) -> Mapping[str, Term]:
        """The loss of a config that has no terms."""
        return {}

    def predict(self, model: nn.Module, batch: Batch) -> Sequence[Any]:
        """One prediction a sample."""
        output = model(entry_of(batch, "image"))
        if not isinstance(output, Tensor):
            raise InputError(
                f"The model gives a {type(output).__name__}, and no tensor. Give your task a "
                "predict(model, batch) that returns one prediction a sample."
            )
        return (output.float() if output.is_floating_point() else output).unbind()

    def measure(self, prediction: Any, sample: Sample) -> Any:
        """A small record of how good one prediction is."""
        return {}

    def summarize(self, records: Sequence[Any]) -> dict[str, float]:
        """The metrics, from every sample's record in the data set's order. By default a record has
        a number for each metric, and their means are taken."""
        if not all(isinstance(r, Mapping) and r.keys() >= self.metrics.keys() for r in records):
            raise InputError(
                f"{type(self).__name__} names the metrics {', '.join(self.metrics)}. Let its "
                "measure() return a dict of them, or give it a summarize(records)."
            )
        names = [*self.metrics, *(records[0] if records else ())]
        return {name: fmean(float(record[name]) for record in records) for name in names}

    def metric_inputs(self, prediction: Any, sample: Sample) -> tuple[Any, Any] | None:
        """What the config's metrics compare for one sample: the prediction and the truth. None
        leaves the sample out."""
        return prediction, entry_of(sample, "label")

    def draw(self, prediction: Any | None, sample: Sample) -> Image | None:
        """A picture of a sample, with the prediction if there is one."""
        return None

    def final_report(self, records: Sequence[Any], folder: Path) -> dict[str, Any]:
        """What the metrics do not say about the run's final weights, such as the protocol, as JSON
        values for result.json. Larger files go into `folder`, which the task must make."""
        return {}

    def examine(self, prediction: Any, sample: Sample) -> Any:
        """What `analyze` needs to know of one sample, beyond its record."""
        return None

    def analyze(self, records: Sequence[Any], details: Sequence[Any]) -> Findings:
        """For `expframe analyze`, from what `measure` and `examine` gave for each sample."""
        return Findings()

    def recognise_weights(
        self, weights: Mapping[str, Tensor], file_name: str
    ) -> PublishedWeights | None:
        """For `init.weights`: converts a file that a paper's own code wrote."""
        return None

    def read_inputs(self, paths: Sequence[Path]) -> Mapping[str, Sample]:
        """For `predict`: samples without labels, by name. The mapping may read them lazily."""
        raise InputError(f"{type(self).__name__} has no read_inputs(), which predict needs.")

    def write_predictions(self, predictions: Mapping[str, Any], folder: Path) -> None:
        """For `predict`: store the predictions, named as by `read_inputs`, as data."""
        raise InputError(f"{type(self).__name__} has no write_predictions(), which predict needs.")

    def as_row(self, prediction: Any) -> dict[str, Any]:
        """A prediction as JSON values, for a frame of a video or a notebook."""
        return {"output": map_tensors(prediction, Tensor.tolist)}

    def in_input_pixels(self, prediction: Any) -> Any:
        """For `expframe.load`, if `predict` answers at the model's own size."""
        return prediction

    def thresholded(self, prediction: Any, threshold: float) -> Any:
        """For `predict --threshold`: only the parts that score at least so much."""
        raise NotImplementedError

    def export_spec(self, model: nn.Module, batch: Batch) -> ExportSpec:
        """For `export` and `quantize`."""
        raise InputError(f"{type(self).__name__} has no export_spec(), which ONNX export needs.")
