"""Models of transformers give what that library gives."""

import json
import shutil
import socket

import numpy as np
import pytest
import torch
from harness import EXPFRAME, outcome_of, result_of
from hub_models import run_plainly
from PIL import Image

from expframe import InputError
from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.data import draw_scene, generator
from expframe.models.backbone import Backbone
from expframe.tasks.classification.hub import HubClassifier
from expframe.tasks.detection.hub import HubDetector
from expframe.utils.files import sha256_of
from expframe.workflows.load import FinishedRun, load_published

PHOTO = Image.fromarray(draw_scene(generator(0), 90, shapes=5).image).crop((0, 0, 90, 70))
BRIEF = ["device=cpu", "train.threads=1", "log.pictures=1"]
FEW = ["dataset.train_samples=4", "dataset.eval_samples=2", "train.epochs=1", "train.batch_size=2"]


def predict(kind, folder, *overrides):
    words = [f"model=hf_{kind}", f"model.name={folder}", *BRIEF[:2], *overrides]
    return load_published(Composer(Catalog()), words).predict({"image": PHOTO, "frame": PHOTO.size})


def test_predict_needs_no_run(cli, tmp_path, hub_model):
    PHOTO.save(tmp_path / "a.png")
    cli(
        "predict",
        "model=hf_classifier",
        f"model.name={hub_model('dinov2')}",
        "a.png",
        "--out",
        "out",
    )
    (row,) = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    expected = (
        run_plainly(hub_model("dinov2"), "ImageClassification", PHOTO)[0].logits[0].softmax(0)
    )
    names = ["fox", "N/A", "Dog, Canis lupus", "cat", "dog_sled"]
    assert [row["top5"][name] for name in names] == pytest.approx(expected.tolist(), abs=1e-5)
    words = ["predict", "model=superglue", "a.png", "a.png", "--out", "out"]
    assert "would predict with random weights" in cli(*words, status=2)


@pytest.mark.parametrize("name", ["detr", "rt_detr", "d_fine"])
def test_a_detector_finds_what_the_library_finds(hub_model, name):
    output, processor = run_plainly(hub_model(name), "ObjectDetection", PHOTO)
    (expected,) = processor.post_process_object_detection(output, 0, [PHOTO.size[::-1]])
    found, order = predict("detector", hub_model(name)), (-expected["scores"]).argsort(stable=True)
    assert len(order) == 12
    for key, tolerance in {"scores": 1e-5, "boxes": 1e-3, "labels": 0}.items():
        torch.testing.assert_close(found[key], expected[key][order], atol=tolerance, rtol=0)


def test_depth_is_the_librarys_and_relative_depth_is_never_taken_for_metres(hub_model):
    expected = run_plainly(hub_model("depth_anything"), "DepthEstimation", PHOTO)[0].predicted_depth
    assert expected.std() > 0.003
    found = predict("depth", hub_model("depth_anything"))["depth"]
    torch.testing.assert_close(found, expected[0], atol=1e-4, rtol=0)
    with pytest.raises(InputError, match=r"Add task\.align=disparity"):
        predict("depth", hub_model("relative"))
    disparity = run_plainly(hub_model("relative"), "DepthEstimation", PHOTO)[0].predicted_depth
    found = predict("depth", hub_model("relative"), "task.align=disparity")["depth"]
    torch.testing.assert_close(1 / found, disparity[0], atol=2e-3, rtol=0)


@torch.no_grad()
def test_classes_are_matched_by_name_and_only_the_others_start_afresh(hub_model):
    name, images = str(hub_model("dinov2")), torch.rand(2, 3, 28, 28)
    whole = HubClassifier(name).eval()(images)
    known = HubClassifier(name, ["cat", "dog", "Dog sled", "vixen"], {"vixen": "fox"}).eval()
    torch.testing.assert_close(known(images), whole[:, [3, 2, 4, 0]])
    assert not known.afresh
    as_many = HubClassifier(name, ["a", "b", "c", "d", "fox"]).eval()
    assert as_many.afresh == ["the head's rows for a, b, c, d"]
    torch.testing.assert_close(as_many(images)[:, 4], whole[:, 0])
    assert not torch.isclose(as_many(images)[:, :4], whole[:, :4]).any()
    with pytest.raises(InputError, match="Did you mean 'fox'"):
        HubClassifier(name, ["vixen"], {"vixen": "foxx"})


@torch.no_grad()
def test_a_detector_passes_over_the_classes_that_the_data_lacks(hub_model):
    name, images = str(hub_model("rt_detr")), torch.rand(1, 3, 96, 96)
    ((whole,), (part,)) = (
        HubDetector(name, c).eval().detect(images) for c in (None, ["cat", "fox"])
    )
    is_kept = (whole["labels"] == 3) | (whole["labels"] == 0)
    assert 0 < is_kept.sum() < 12
    assert torch.equal(part["scores"], whole["scores"][is_kept])
    assert torch.equal(part["labels"], (whole["labels"][is_kept] == 0).long())


def test_a_model_is_scored_as_published_or_not_at_all(cli, tmp_path, hub_model, make_photos):
    words = ["model=hf_classifier", f"model.name={hub_model('dinov2')}", *BRIEF, "train.epochs=0"]
    photos = make_photos(train=1, val=2)
    cli(*words, "dataset=image_folder", f"dataset.root={photos}", "hydra.run.dir=run")
    (record,) = result_of(tmp_path / "run")["hub_models"].values()
    assert record["sha256"] == {
        "model.safetensors": sha256_of(hub_model("dinov2/model.safetensors"))
    }
    assert "these would be random: the head's rows for" in cli(*words, status=2)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("d_fine", ["model=hf_detector", "dataset=shape_boxes"]),
        ("depth_anything", ["model=hf_depth", "dataset=shape_depth", "finetune=probe"]),
    ],
)
def test_a_hub_model_trains_to_one_hash(cli, tmp_path, hub_model, name, words):
    words = [*words, f"model.name={hub_model(name)}", *BRIEF, *FEW, "train.shards=2"]
    cli(*words, "hydra.run.dir=one")
    cli(*words, "ranks=2", "data.cache_mb=0", "hydra.run.dir=two")
    assert outcome_of(tmp_path / "one") == outcome_of(tmp_path / "two")


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("dinov2", ["model=hf_classifier", "finetune=lora"]),
        pytest.param("detr", ["model=hf_detector", "dataset=shape_boxes"], marks=pytest.mark.slow),
        pytest.param(
            "depth_anything", ["model=hf_depth", "dataset=shape_depth"], marks=pytest.mark.slow
        ),
    ],
)
def test_a_hub_model_goes_to_onnx(cli, hub_model, name, words):
    cli(*words, f"model.name={hub_model(name)}", *BRIEF, *FEW, "hydra.run.dir=run")
    assert "matches the model in ONNX Runtime" in cli("export", "run")


@torch.no_grad()
def test_a_hub_backbone_gives_the_librarys_tokens_at_another_size(hub_model):
    from transformers import AutoModel

    images, plain = torch.rand(1, 3, 70, 98), AutoModel.from_pretrained(hub_model("dinov2"))
    mean, std = torch.tensor([[0.2, 0.4, 0.6], [0.5, 0.3, 1]])[..., None, None]
    name = f"transformers:{hub_model('dinov2')}"
    first, last = Backbone(name, True, [16, 32], native=True).eval()(images)
    expected = plain((images - mean) / std, output_hidden_states=True)
    for found, tokens in [(first, plain.layernorm(expected.hidden_states[2])), (last, expected[0])]:
        torch.testing.assert_close(found.flatten(2).mT, tokens[:, 1:], atol=1e-4, rtol=0)
    shapes = [maps.shape[2:] for maps in Backbone(name, True, [8, 16, 32])(images)]
    assert shapes == [(9, 13), (5, 7), (3, 4)]


def test_a_models_own_code_is_never_run(cli, tmp_path, hub_model):
    folder = shutil.copytree(hub_model("dinov2"), tmp_path / "strangers")
    (folder / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "code.Config", "AutoModelForImageClassification": "code.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    assert "needs code of its own" in cli("model=hf_classifier", "model.name=strangers", status=2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow  # the hub's client tries again for half a minute
def test_without_the_hub_it_says_what_to_do(cli, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
        }
        output = cli("model=hf_classifier", launcher=[EXPFRAME], env=env, status=2)
    assert "hf download OWNER/MODEL --local-dir DIR" in output


@pytest.mark.long
def test_a_run_keeps_to_the_revision_that_it_began_with(cli, tmp_path):
    assert "Check the name" in cli("model=hf_classifier", "model.name=no/such/name", status=2)
    words = ["model=hf_classifier", "finetune=probe", "transforms.size=28", *BRIEF, *FEW]
    assert "Afresh:   classifier" in cli(*words, "hydra.run.dir=run")
    revision = result_of(tmp_path / "run")["hub_models"]["facebook/dinov2-small"]["revision"]
    trained = FinishedRun(tmp_path / "run", [], Catalog(), False, "predict").load_model()
    names = {trained.config.model["name"], trained.config.transforms.eval[0]["name"]}
    assert names == {f"facebook/dinov2-small@{revision}"}
    assert len(revision) == 40
    assert np.isclose(trained.predict({"image": PHOTO}).sum(), 1)
