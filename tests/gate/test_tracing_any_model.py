"""The trace is on in every run, so it must leave any model as it would be without."""

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import expframe
from expframe.engine.summaries import summarize_prediction
from expframe.gate.diff import find_parting, read_sides
from expframe.gate.fixed_weights import Evaluation, evaluation_fault
from expframe.runs.folder import RunFolder
from expframe.runs.trace import TraceWriter, read_trace


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(16, 16), nn.Linear(16, 2)

    def forward(self, values):
        return self.head(self.features(values))

    def features(self, values):
        return self.body(values)


class Merging(Plain):
    """As loralib's layers do."""

    def train(self, mode=True):
        if mode != self.training:
            self.body.weight.data += -1 / 3 if mode else 1 / 3
        return super().train(mode)


class Caching(Plain):
    """As timm's LeViT does."""

    cache = None

    def train(self, mode=True):
        self.cache = None if mode else self.cache
        return super().train(mode)

    def features(self, values):
        if not self.training and self.cache is None:
            self.cache = self.body.weight.detach().clone()
        return values @ (self.body.weight if self.training else self.cache).T


class Expanded(Plain):
    def __init__(self):
        super().__init__()
        self.register_buffer("positions", torch.arange(16.0).expand(4, -1), persistent=False)
        self.body = torch.nn.utils.weight_norm(self.body)  # which has no deep copy


class NotYet(Plain):
    steps = 0

    def features(self, values):
        self.steps += self.training
        assert self.training or self.steps > 4
        return self.body(values)


class FrozenEncoder(Plain):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(
            8, 2, activation="gelu", batch_first=True, norm_first=True
        )
        self.encoder = layer.requires_grad_(False)

    def features(self, values):
        padding = torch.tensor([False, True]).expand(len(values), -1)
        with torch.no_grad():
            encoded = self.encoder.eval()(values.view(-1, 2, 8), src_key_padding_mask=padding)
        return self.body(encoded.flatten(1))


class Detached(Plain):
    def features(self, values):
        return self.body(values).detach()


def fit(folder, kind, *overrides):
    torch.manual_seed(0)
    values = torch.randn(96, 16)
    sets = (TensorDataset(part, (part[:, 0] > 0).long()) for part in values.split(48))
    words = ["train.epochs=2", "train.batch_size=8", "train.threads=1", "eval.at_start=false"]
    return expframe.fit(kind(), *sets, *words, "device=cpu", *overrides, f"hydra.run.dir={folder}")


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("kind", [Merging, Caching, Expanded, NotYet, FrozenEncoder])
def test_the_trace_changes_neither_weights_nor_scores(tmp_path, kind):
    traced, plain = fit(tmp_path / "a", kind), fit(tmp_path / "b", kind, "log.trace=false")
    assert [traced[key] == plain[key] for key in ("weights_sha256", "history")] == [True, True]


def test_a_moving_average_is_not_scored_with_a_stale_cache(tmp_path):
    words = ["train.ema=0.5", "optimizer.lr=0.1"]
    early = fit(tmp_path / "a", Caching, *words, "eval.at_start=true")
    late = fit(tmp_path / "b", Caching, *words, "eval.every_epochs=2")
    assert early["metrics"] == late["metrics"]
    assert late["metrics"]["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("kind", "overrides", "finding"),
    [
        (Detached, [], "step 1, the gradients: only one of the two has any for 'body.weight'"),
        (NotYet, [], "the evaluation after step 1, the predictions: they end in an error"),
        (Plain, ["eval.batch_size=1"], "The final weights are identical"),
    ],
)
def test_diff_names_what_is_missing(tmp_path, kind, overrides, finding):
    fit(tmp_path / "a", Plain)
    fit(tmp_path / "b", kind, *overrides)
    assert finding in find_parting(*read_sides([tmp_path / "a", tmp_path / "b"])).sentences[-1]


@pytest.mark.parametrize(
    ("change", "is_fault"),
    [
        (lambda maps: maps.flip(-1), True),
        (lambda maps: maps.flip(-2), True),
        (lambda maps: maps.flip(1), True),
        (lambda maps: maps * 1.0005, True),
        (lambda maps: torch.cat([maps[:-1], maps[-1:] * 1.01]), True),
        (lambda maps: maps * (1 + 1e-6 * torch.randn_like(maps)), False),
    ],
)
def test_a_changed_map_is_told_from_rounding(tmp_path, change, is_fault):
    def evaluation(maps):
        writer = TraceWriter(folder := RunFolder(tmp_path), 1e-4, exact=True, enabled=True)
        writer.put_predictions(map(summarize_prediction, maps))
        writer.flush()
        return Evaluation(read_trace(folder).predictions, {}, 1e-4)

    torch.manual_seed(0)
    maps = nn.functional.interpolate(torch.randn(20, 2, 3, 4), (48, 64), mode="bilinear")
    fault = evaluation_fault(evaluation(maps), evaluation(change(maps)), None, rounds_alike=True)
    assert bool(fault) == is_fault
