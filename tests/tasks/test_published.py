"""Authors' checkpoints give what the authors' code gives, or are refused."""

import numpy as np
import pytest
import torch
from harness import result_of
from kornia.feature import LightGlue as KorniaLightGlue
from kornia.feature import LoFTR
from seeded_weights import (
    IMAGE_CASES,
    KEYPOINT_CASES,
    features_of,
    image_of,
    recorded,
    sampled,
    weights_of,
)

import expframe
from expframe import InputError
from expframe.config.resolve import resolve
from expframe.distributed.group import Group
from expframe.tasks.sparse_matching.homographies import ShapePairs
from expframe.workflows.model import load_model
from expframe.workflows.weight_files import read_initial_weights

MATCHERS = ["lightglue_aliked", "lightglue_sift", "lightglue_superpoint", "sgmnet_sgm", "sgmnet_sg"]
GIVEN_FEATURES = ["dataset=hpatches", "dataset.features_file=any.h5", "task.features=rootsift"]
COCO = {"classes": list(map(str, range(80))), "num_classes": 80}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A model's file, named and wrapped as its authors' is."""
    folder = tmp_path_factory.mktemp("published")

    def published(model):
        kind = model.partition("_")[2]
        file = folder / (f"{kind}_lightglue.pth" if "lightglue" in model else f"{kind}_best.pth")
        if not file.exists():
            wrapper = {"sgm": "state_dict", "sg": "state_dict", "ssd300": "model"}.get(kind)
            weights = weights_of(model)
            torch.save({"step": 7, wrapper: weights} if wrapper else weights, file)
        return file

    return published


def load(file, *overrides, facts=None):
    words = ["dataset=shape_boxes" if facts else "dataset=shape_pairs", *overrides, "device=cpu"]
    config = resolve(expframe.compose(*words, f"init.weights={file}"), local_ranks=1)
    trained = load_model(config, Group(), facts or {}, read_initial_weights(config, Group()))
    trained.model.eval()
    return trained


def as_sample(views):
    return {"features0": views[0], "features1": views[1]}


@pytest.mark.parametrize("model", MATCHERS)
@torch.no_grad()
def test_a_matcher_gives_its_authors_output_alone_and_padded(published, model):
    trained, expected = load(published(model), f"model={model}", *GIVEN_FEATURES), recorded(model)
    width = trained.config.model["descriptor_size"]
    samples = {case: as_sample(features_of(case, width)) for case in KEYPOINT_CASES}
    batch = trained.task.collate(list(samples.values()))
    outputs, (partners, confidence) = trained.model(batch), trained.model.match(batch)
    for n, (case, ((rows, columns), _)) in enumerate(KEYPOINT_CASES.items()):
        found = outputs["log_assignment"][n][[*range(rows), -1]][:, [*range(columns), -1]]
        # Below this, SGMNet's probabilities are lost to rounding.
        pair = (sampled(found), expected[f"{case}_log_assignment"])
        error = abs(np.subtract(*np.clip(pair, -60, None))).max()
        print(f"{model}, {case}: {error:.1e}")
        assert error < 1e-3
        assert partners[n, :rows].tolist() == expected[f"{case}_partners"].tolist()
        assert (partners[n] >= 0).sum() > 30
        np.testing.assert_allclose(confidence[n, :rows], expected[f"{case}_confidence"], atol=1e-3)


@torch.no_grad()
def test_nvidias_ssd_gives_its_authors_output(published):
    model = load(published("nvidia_ssd300"), "model=nvidia_ssd300", facts=COCO).model
    expected, found = recorded("nvidia_ssd300"), {}
    for case in IMAGE_CASES:
        found |= {f"{case}_{key}": value[0] for key, value in model(image_of(case)).items()}
    boxes, scores = model.candidates(image_of("square"))
    found |= {"square_boxes": boxes[0] / 300, "square_scores": scores[0].T}
    for key in expected.keys() - {"names", "shapes"}:
        print(f"{key}: {(error := abs(sampled(found[key]) - expected[key]).max()):.1e}")
        assert error < 1e-4


@pytest.mark.parametrize("stops_early", [False, True])
@torch.no_grad()
def test_lightglue_matches_as_kornias_does(tmp_path, stops_early):
    weights = weights_of("lightglue_sift")
    weights["token_confidence.3.token.0.bias"] += 9 * stops_early
    torch.save(weights, file := tmp_path / "sift_lightglue.pth")
    peer = KorniaLightGlue(None, input_dim=128, add_scale_ori=True, width_confidence=-1).eval()
    peer.load_state_dict({name: weights[name] for name in dict(peer.named_parameters())}, False)
    trained, names = load(file, "model=lightglue_sift"), {"size": "image_size"}
    for case in KEYPOINT_CASES:
        views, names["orientations"] = features_of(case, 128), "oris"
        images = [{names.get(k, k): torch.tensor(v)[None] for k, v in x.items()} for x in views]
        expected = peer({"image0": images[0], "image1": images[1]})
        found = trained.predict(as_sample(views))
        assert expected["stop"] == (4 if stops_early else 9)
        assert len(found["matches"]) > 30
        assert torch.equal(found["matches"], expected["matches"][0])
        print(f"kornia, {case}: {(found['confidence'] - expected['scores'][0]).abs().max():.1e}")
        torch.testing.assert_close(found["confidence"], expected["scores"][0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("file", "overrides", "message"),
    [
        ("lightglue_aliked", ["model=lightglue", *GIVEN_FEATURES], "descriptor_start=false"),
        ("lightglue_aliked", ["model=lightglue"], "Use model=lightglue_aliked."),
        (
            "lightglue_aliked",
            ["model=sgm", *GIVEN_FEATURES],
            "is a Sgm. Use model=lightglue_aliked",
        ),
        ("lightglue_sift", ["model=lightglue_sift", "model.heads=2"], "model.heads=4"),
        ("lightglue_sift", ["model=lightglue_sift", "task.features=sift"], "features is sift"),
        (
            "lightglue_sift",
            ["model=lightglue_sift", "init.rename=[[posenc.Wr,angles]]"],
            "new names",
        ),
        ("lightglue_superpoint", ["model=lightglue_superpoint"], "dataset.features_file"),
        ("sgmnet_sgm", ["model=sgm"], "attention_radii=null.*Use model=sgmnet_sgm"),
        ("sgmnet_sgm", ["model=sgmnet_sgm", "model.reseed_before=[5]"], r"reseed_before=\[6\]"),
        ("sgmnet_sg", ["model=sgmnet_sg", "model.sinkhorn=balanced"], 'sinkhorn="sgmnet"'),
        ("sgmnet_sg", ["model=sgmnet_sg", "task.features=orb"], "for rootsift"),
    ],
)
def test_a_model_that_would_give_other_results_is_refused(published, file, overrides, message):
    with pytest.raises(InputError, match=message):
        load(published(file), *overrides)


def test_the_other_ssd_is_refused_and_prefixes_still_serve(published):
    file = published("nvidia_ssd300")
    with pytest.raises(InputError, match="Use model=nvidia_ssd300"):
        load(file, "model=ssd", "model.pretrained=false", facts=COCO)
    rename = "init.rename=[[feature_extractor.feature_extractor.0.,features.backbone.net.conv1.]]"
    fresh = "init.fresh=['*.bn*','*.layer*','features.extras','*_heads*']"
    model = load(file, "model=ssd300", "model.pretrained=false", rename, fresh, facts=COCO).model
    first = weights_of("nvidia_ssd300")["feature_extractor.feature_extractor.0.weight"]
    assert torch.equal(model.features.backbone.net.conv1.weight, first)


@pytest.mark.long
def test_a_run_of_published_weights_keeps_its_options(cli, tmp_path, published):
    data = ["dataset=shape_pairs", "dataset.eval_scenes=1", "log.pictures=0", "train.threads=1"]
    assert "init.weights" in cli("model=sgmnet_sg", *data, status=2)
    weights = f"init.weights={published('sgmnet_sg')}"
    assert "Converted" in cli("model=sgmnet_sg", weights, *data, "hydra.run.dir=run")
    assert result_of(tmp_path / "run")["reports"]["val"]["mean_matches"] > 0
    output = cli("model=superglue", "init.weights=run", *data, status=2)
    assert "was trained with model.descriptor_start=false" in output


@torch.no_grad()
def test_loftr_is_kornias_in_this_frameworks_pixels(tmp_path):
    torch.manual_seed(0)
    peer = LoFTR(None).eval()
    peer.coarse_matching.thr = 0
    weights = {f"matcher.{name}": tensor for name, tensor in peer.state_dict().items()}
    torch.save({"state_dict": weights}, file := tmp_path / "outdoor_ds.ckpt")
    words, sample = ["model=loftr", "model.pretrained=false"], ShapePairs("val", size=72)[0]
    found = load(file, *words, "model.min_confidence=0").predict(sample)
    keys = ("image0", "image1")
    expected = peer({k: torch.tensor(np.array(sample[k]))[None, None] / 255 for k in keys})
    assert len(found["matches"]) > 0
    for key in ("keypoints0", "keypoints1"):
        torch.testing.assert_close(found[key] + 0.5, expected[key])
    with pytest.raises(InputError, match=r"model\.variant=indoor_new"):
        load(file.rename(tmp_path / "indoor_ds_new.ckpt"), *words)
