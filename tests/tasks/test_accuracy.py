"""The quick recipes' scores on the small real sets. `make accuracy-test` runs these."""

import csv
import shutil
import statistics
import time

import numpy as np
import pytest
from harness import EXPFRAME, outcome_of, result_of
from release.manuals import TODAY

pytestmark = pytest.mark.slow


@pytest.fixture
def score(start, tmp_path, real_data):
    def score(name, *words, on=None):
        began = time.monotonic()
        root = [f"dataset.root={real_data / on}"] if on else []
        start(*words, *root, f"hydra.run.dir={name}", launcher=[EXPFRAME]).wait(timeout=3600)
        metrics = result_of(tmp_path / name)["metrics"]
        told = ", ".join(f"{metric} {value:.3f}" for metric, value in metrics.items())
        print(f"{' '.join(words)}: {told} in {time.monotonic() - began:.0f} s")
        return metrics

    return score


CIFAR, PHOTOS = "classification/cifar10_subset", "matching/bsds500"


@pytest.mark.parametrize("ranks", [1, 2])
def test_cifar10_quick(score, ranks):
    recipe = ["experiment=cifar10_quick", f"ranks={ranks}"]
    runs = [score(f"seed{seed}", *recipe, f"seed={seed}", on=CIFAR) for seed in range(3)]
    assert statistics.mean(metrics["accuracy"] for metrics in runs) >= 0.79


def test_fine_tuning_beats_training_from_scratch(score):
    from_scratch = score("quick", "experiment=cifar10_quick", on=CIFAR)["accuracy"]
    assert score("tuned", "experiment=cifar10_finetune", on=CIFAR)["accuracy"] > from_scratch


def test_a_probe_on_dinov2_and_the_labels_that_it_doubts(score, cli, tmp_path, cifar_root):
    assert score("run", "experiment=cifar10_dinov2", on=CIFAR)["accuracy"] >= 0.93
    swapped = shutil.copytree(cifar_root, tmp_path / "swapped", copy_function=shutil.copyfile)
    rows = np.fromfile(file := next(swapped.rglob("test_batch.bin")), np.uint8).reshape(-1, 3073)
    planted = (rng := np.random.default_rng(0)).choice(len(rows), len(rows) // 20, replace=False)
    rows[planted, 0] = (rows[planted, 0] + rng.integers(1, 10, len(planted))) % 10
    rows.tofile(file)
    cli("analyze", "run", "dataset.root=swapped")
    table = csv.DictReader((tmp_path / "run/analysis.csv").read_text().splitlines())
    suspects = [number for number, row in enumerate(table) if row["suspect label"]]
    print(f"{(found := len({*suspects} & {*planted}))} of {len(suspects)} suspects were planted")
    assert (len(suspects), found >= 40) == (50, True)


def test_depth_on_dinov2(score):
    metrics = score("run", "experiment=nyu_dinov2", on="depth/nyu_small")
    assert metrics["abs_rel"] <= 0.135
    assert metrics["delta1"] >= 0.82


def test_detr_as_published_and_on_a_new_class(score):
    words = ["model=hf_detector", "model.name=facebook/detr-resnet-50", "train.epochs=0"]
    metrics = score("coco", *words, "dataset=coco", on="detection/tiny_coco")
    assert (metrics["ap"], metrics["ap50"]) == pytest.approx((0.466, 0.661), abs=0.003)
    assert score("raccoon", "experiment=raccoon_detr", on="detection/raccoon")["ap50"] >= 0.9


def test_lightglue_beats_nearest_neighbours_on_aliked(score, real_data):
    weights = f"task.features_weights={real_data / 'weights/aliked/aliked-n16.pth'}"
    score("run", "experiment=lightglue_aliked_quick", weights, on=PHOTOS)
    mutual = ["model=nearest_neighbour", "model.ratio=null", "task.features=aliked", weights]
    learned, classical = (
        score(words[0][:4], *words, "dataset=hpatches", on="matching/oxford_affine")["f1"]
        for words in (["eval", "run"], mutual)
    )
    assert learned > classical


def test_bccd_quick(score):
    metrics = score("run", "experiment=bccd_quick", on="detection/bccd")
    assert metrics["ap50"] >= 0.89
    assert metrics["ap"] >= 0.55


def test_ssd300_learns_eight_images_by_heart(score, tmp_path, real_data):
    rows = (real_data / "detection/raccoon/data/train_labels.csv").read_text().splitlines()
    names = list(dict.fromkeys(row.split(",")[0] for row in rows))[:9]  # the first is the header's
    (tmp_path / "eight.csv").write_text("\n".join(r for r in rows if r.split(",")[0] in names))
    words = ["model=ssd300", "model.backbone=resnet18", "dataset=box_csv", "train.batch_size=4"]
    words += ["dataset.train_file=eight.csv", "dataset.val_file=eight.csv"]
    words += ["transforms=boxes_flipped", "eval.every_epochs=10", "checkpoint.every_epochs=null"]
    assert score("run", *words, on="detection/raccoon")["ap50"] > 0.9


def test_nyu_quick(score):
    metrics = score("run", "experiment=nyu_quick", on="depth/nyu_small")
    assert metrics["abs_rel"] <= 0.18
    assert metrics["delta1"] >= 0.70


@pytest.mark.parametrize(
    ("recipe", "data"),
    [
        ("cifar10", CIFAR),
        ("bccd", "detection/bccd"),
        ("nyu", "depth/nyu_small"),
        ("glunet", PHOTOS),
    ],
)
def test_a_shortened_recipe_has_one_hash(cli, tmp_path, real_data, recipe, data):
    words = [f"experiment={recipe}_quick", f"dataset.root={real_data / data}", "train.max_steps=4"]
    words += ["train.shards=2", "train.threads=1", "data.holdout=0.03", "log.pictures=0"]
    settings = [(ranks, workers) for ranks in (1, 2) for workers in (0, 2)]
    for ranks, workers in settings:
        cli(
            *words, f"ranks={ranks}", f"train.workers={workers}", f"hydra.run.dir={ranks}-{workers}"
        )
        assert outcome_of(tmp_path / f"{ranks}-{workers}") == outcome_of(tmp_path / "1-0")


def test_kitti_overfit(score):
    assert score("run", "experiment=kitti_overfit", on="depth/kitti_depth")["abs_rel"] < 0.1


def test_sgm_quick_beats_the_ratio_test(score):
    score("sgm", "experiment=sgm_quick", on=PHOTOS)
    for dataset, folder, metric, margin in [
        ("hpatches", "oxford_affine", "f1", 0),
        ("pose_pairs", "strecha", "pose_auc10", 0.02),
    ]:
        learned, classical = (
            score(f"{words[0][:4]}-{folder}", *words, f"dataset={dataset}", on=f"matching/{folder}")
            for words in (["eval", "sgm"], ["model=nearest_neighbour"])
        )
        assert learned[metric] > classical[metric] - margin


@pytest.mark.parametrize(("model", "metric"), [("sgm", "f1"), ("pdcnet", "aepe")])
def test_posed_images_teach_what_warps_do_not(score, tmp_path, model, metric):
    score("warps", f"experiment={model}_quick", on=PHOTOS)
    words = [f"experiment={model}_posed_quick", "init.weights=warps", "train.shards=2"]
    for ranks in (1, 2):
        score(f"on{ranks}", *words, f"ranks={ranks}", "train.threads=1", on="matching/redkitchen")
    assert outcome_of(tmp_path / "on1") == outcome_of(tmp_path / "on2")
    result = result_of(tmp_path / "on1")
    gain = result["metrics"][metric] - result["initial_metrics"][metric]
    assert gain > 0 if metric == "f1" else gain < 0


@pytest.mark.parametrize("model", ["superglue", "lightglue"])
def test_the_other_matchers_beat_mutual_nearest_neighbours(score, model):
    score("run", "experiment=sgm_quick", f"model={model}", "train.epochs=1", on=PHOTOS)
    learned, classical = (
        score(words[0][:4], *words, "dataset=hpatches", on="matching/oxford_affine")["f1"]
        for words in (["eval", "run"], ["model=nearest_neighbour", "model.ratio=null"])
    )
    assert learned > classical


@pytest.mark.parametrize("model", ["glunet", "pdcnet"])
def test_the_dense_recipes_beat_dis(score, model):
    recipe = f"experiment={model}_quick"
    learned, dis = score("run", recipe, on=PHOTOS), score("dis", recipe, "model=dis", on=PHOTOS)
    assert learned["aepe"] <= dis["aepe"] / 4
    if model == "pdcnet":
        assert learned["aepe_confident_half"] <= learned["aepe"] / 2
    learned, dis = (
        score(words[0][:4], *words, "dataset=hpatches_flow", on="matching/hpatches")["aepe"]
        for words in (["eval", "run"], ["model=dis"])
    )
    assert learned < dis


@pytest.mark.parametrize(
    ("recipe", "data", "metric", "allowed", "more"),
    [
        ("cifar10_quick", CIFAR, "accuracy", 0.01, ["ranks=2"]),
        ("nyu_quick", "depth/nyu_small", "abs_rel", 0.01, ["quantize.epochs=3"]),
        ("bccd_quick", "detection/bccd", "ap50", 0.02, ["quantize.epochs=4"]),
    ],
)
def test_the_shipped_file_keeps_the_score(score, tmp_path, recipe, data, metric, allowed, more):
    words = [f"experiment={recipe}", "quantize=qat", f"train.monitor={metric}", *more]
    score("run", *words, f"quantize.max_drop={allowed}", on=data)
    result = result_of(tmp_path / "run")
    simulated, own = result["stages"]["quantized"]["metrics"][metric], result["quantization"]
    for metrics in (result["metrics"], own["unoptimized_metrics"]):
        assert metrics[metric] == pytest.approx(simulated, abs=0.005)
    assert own["bytes"]["onnx"] <= 0.3 * own["bytes"]["float"]


def test_qat_beats_calibration_at_four_bits(score):
    score("float", "experiment=cifar10_quick", on=CIFAR)
    words = ["eval", "float", "quantize.weight_bits=4", "quantize.scheme=pact2"]
    calibrated = score("ptq", *words, "quantize=ptq")["accuracy"]
    assert (
        score("qat", *words, "quantize=qat", "quantize.epochs=10")["accuracy"] > calibrated + 0.03
    )


def test_unlabelled_images_beat_500_labels_alone(score, tmp_path):
    TODAY.save(tmp_path, "fixmatch.py", "conf/experiment/fixmatch.yaml")
    alone = ["loss.pseudo_labels=null", "~unlabelled"]
    for seed in range(3):
        words = ["experiment=fixmatch", f"seed={seed}", "train.threads=1"]
        with_them = score(f"with{seed}", *words, on=CIFAR)["accuracy"]
        assert with_them > score(f"without{seed}", *words, *alone, on=CIFAR)["accuracy"]
