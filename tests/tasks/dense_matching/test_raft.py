"""RAFT and the rendered data sets, against torchvision."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import TINY_DENSE, outcome_of
from PIL import Image
from torchvision.models.optical_flow import raft_large

from expframe import InputError
from expframe.tasks.dense_matching.losses import Iterations
from expframe.tasks.dense_matching.rendered import FlyingChairs, FlyingThings3D, Sintel
from expframe.tasks.dense_matching.warps import ShapeFlow

RAFT = ["model=raft", "model.pretrained=false", "model.iterations=2", "model.eval_iterations=3"]


@torch.no_grad()
def test_predict_gives_torchvisions_flow_at_any_size(cli, tmp_path):
    torch.manual_seed(0)
    peer, sample, images = raft_large().eval(), ShapeFlow("val", size=160)[0], []
    torch.save(peer.state_dict(), tmp_path / "raft.pth")
    for side in (0, 1):
        (image := sample[f"image{side}"].crop((0, 0, 157, 131))).save(tmp_path / f"{side}.png")
        pixels = torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255
        images.append(F.pad(2 * pixels - 1, (1, 2, 2, 3), "replicate"))
    words = ["dataset=shape_flow", "dataset.eval_samples=1", "train.epochs=0", "train.threads=1"]
    cli(*RAFT, *words, "device=cpu", "init.weights=raft.pth", "hydra.run.dir=run")
    cli("predict", "run", "0.png", "1.png", "--out", "flows")
    found = cv2.readOpticalFlow(str(tmp_path / "flows/0-1.flow.flo"))
    expected = peer(*images, 3)[-1][0, :, 2:-3, 1:-2].permute(1, 2, 0).numpy()
    print(f"difference {abs(found - expected).max():.1e}, of up to {abs(expected).max():.1f} px")
    assert abs(found - expected).max() < 1e-5 < abs(expected).max() / 1e4


@pytest.mark.long
def test_raft_trains_on_warps_to_one_hash_on_two_ranks(cli, tmp_path, make_photos):
    words = [word for word in TINY_DENSE if not word.startswith(("dataset.", "experiment"))]
    words += [*RAFT, "model.size=small", "dataset=warps", "dataset.size=128", "train.shards=2"]
    words += [f"dataset.root={make_photos(train=2, val=1)}", "train.ema=0.9", "train.max_steps=3"]
    cli(*words, "hydra.run.dir=one")
    cli(*words, "ranks=2", "hydra.run.dir=two")
    assert outcome_of(tmp_path / "one") == outcome_of(tmp_path / "two")


def test_the_loss_decays_over_iterations_and_skips_unknown_and_long_flow():
    truth = torch.tensor([[1.0, 500, 7, 1], [0, 0, 0, 0]]).view(1, 2, 1, 4)
    batch = {"flow": truth, "valid": torch.tensor([[[True, True, False, True]]])}
    loss = Iterations()([truth + 4, truth - 2, truth + 1], batch, 0)
    assert loss.tolist() == pytest.approx([(0.64 * 4 + 0.8 * 2 + 1) / 2])


def write(file, number):
    """An image of that grey, or a flow of (number, the row)."""
    file.parent.mkdir(parents=True, exist_ok=True)
    flow = np.dstack([np.full((6, 8), number), np.indices((6, 8))[0], np.zeros((6, 8))])
    if file.suffix == ".flo":
        cv2.writeOpticalFlow(str(file), flow[..., :2].astype(np.float32))
    elif file.suffix == ".pfm":
        cv2.imwrite(str(file), flow[..., ::-1].astype(np.float32))
    else:
        Image.new("RGB", (8, 6), (number,) * 3).save(file)


def numbers_in(dataset):
    samples = [dataset[index] for index in range(len(dataset))]
    assert all(sample["flow"][1, :, 0].tolist() == [*range(6)] for sample in samples)
    greys = [[s[key].getpixel((0, 0))[0] for key in ("image0", "image1")] for s in samples]
    return [(*grey, int(s["flow"][0, 0, 0])) for grey, s in zip(greys, samples, strict=True)]


def test_sintel_is_read_and_a_missing_frame_shifts_nothing(tmp_path):
    training = tmp_path / "MPI-Sintel-complete/training"
    for scene, start in {"cave_2": 10, "alley_1": 0}.items():
        for n in (1, 2, 3):
            write(training / f"clean/{scene}/frame_{n:04}.png", start + n)
        for n in (1, 2):
            write(training / f"flow/{scene}/frame_{n:04}.flo", start + n)
    sintel = Sintel(training.parent, "val")
    assert numbers_in(sintel) == [(1, 2, 1), (2, 3, 2), (11, 12, 11), (12, 13, 12)]
    assert sintel.holdout_groups == ["alley", "alley", "cave", "cave"]
    (training / "clean/cave_2/frame_0001.png").unlink()
    with pytest.raises(InputError, match="lacks files of Sintel"):
        Sintel(training.parent)
    (training / "flow/cave_2/frame_0002.flo").unlink()
    with pytest.raises(InputError, match=r"missing or extra near .*cave_2/frame_0002\.png"):
        Sintel(training.parent)


def test_flying_chairs_is_split_by_its_list(tmp_path):
    for n in (1, 2, 3):
        for name, number in {"img1.ppm": n, "img2.ppm": 10 + n, "flow.flo": n}.items():
            write(tmp_path / f"FlyingChairs/data/{n:05}_{name}", number)
    (tmp_path / "FlyingChairs/FlyingChairs_train_val.txt").write_text("1\n2\n1\n")
    assert numbers_in(FlyingChairs(tmp_path, "train")) == [(1, 11, 1), (3, 13, 3)]
    assert numbers_in(FlyingChairs(tmp_path / "FlyingChairs", "val")) == [(2, 12, 2)]
    for file in tmp_path.glob("*/data/00001_*"):
        file.unlink()
    with pytest.raises(InputError, match="lacks pair 1"):
        FlyingChairs(tmp_path, "train")


def test_flying_things_has_both_directions(tmp_path):
    for n in (6, 7):
        write(tmp_path / f"frames_cleanpass/TEST/A/0000/left/{n:04}.png", n)
        for way, start in {"Future": 0, "Past": 10}.items():
            folder = tmp_path / f"optical_flow/TEST/A/0000/into_{way.lower()}/left"
            write(folder / f"OpticalFlowInto{way}_{n:04}_L.pfm", start + n)
    assert numbers_in(things := FlyingThings3D(tmp_path, "val")) == [(6, 7, 6), (7, 6, 17)]
    assert things.is_test_split
