"""An evaluation's records, when they are too large for memory."""

import pytest
from harness import result_of

MASKS = """
import torch, expframe

class Scenes:
    def __init__(self, split):
        self.split = split
    def __len__(self):
        return 40
    def __getitem__(self, index):
        return {"image": torch.full([1], index + 0.5 * (self.split == "val")), "label": index}

class Masks(expframe.Task):
    metrics = {"in_order": "higher", "is_list": "lower"}
    def measure(self, prediction, sample):
        return {"mask": torch.full([SIDE, SIDE], sample["label"], dtype=torch.int32)}
    def summarize(self, records):
        numbers = [int(record["mask"][-1, -1]) for record in records]
        in_order = numbers == list(range(40)) and records[-1]["mask"][0, 0] == 39
        return {"in_order": in_order, "is_list": isinstance(records, list)}
    def metric_inputs(self, prediction, sample):
        mask = self.measure(prediction, sample)["mask"]
        return (mask % 2, mask % 4 == 1) if sample["label"] >= 8 else None
"""


@pytest.mark.parametrize(("side", "ranks"), [(4, 3), (600, 1), (600, 3)])
def test_records_keep_their_order_on_disk_and_over_ranks(cli, tmp_path, side, ranks):
    (tmp_path / "mine.py").write_text(MASKS.replace("SIDE", str(side)))
    own = ["task=custom", "task._target_=mine.Masks", "dataset._target_=mine.Scenes"]
    model = ["model._target_=torch.nn.Identity", "train.epochs=0", "eval.batch_size=3"]
    metric = "+metrics.iou._target_=torchmetrics.classification.BinaryJaccardIndex"
    cli(*own, *model, metric, f"ranks={ranks}", "train.threads=1", "hydra.run.dir=run")
    assert result_of(tmp_path / "run")["metrics"] == {
        "in_order": 1,
        "is_list": side == 4,
        "iou": 0.5,
    }


def test_a_summary_that_needs_a_list_is_told_what_to_do(cli, tmp_path):
    code = MASKS.replace("SIDE", "600").replace("numbers = [", "torch.stack(records); numbers = [")
    (tmp_path / "mine.py").write_text(code)
    own = ["task=custom", "task._target_=mine.Masks", "dataset._target_=mine.Scenes"]
    output = cli(*own, "model._target_=torch.nn.Identity", "train.epochs=0", status=2)
    assert "call list(records)" in output
