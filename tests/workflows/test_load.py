"""`expframe.load`, and `predict` on videos."""

import gc
import json
import os
import random
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from harness import TINY, TINY_DENSE, TINY_DEPTH, TINY_DETECTION, TINY_SPARSE, Command, result_of
from PIL import Image

import expframe
import expframe.tasks
from expframe.data.pixels import image_keys, pixels_of
from expframe.engine.evaluator import seeded

RECIPES = {
    "classification": TINY,
    "detection": [*TINY_DETECTION, "train.epochs=3"],
    "depth": [*TINY_DEPTH, "transforms=depth", "transforms.size=[32,48]"],
    "sparse": [*TINY_SPARSE, "model=nearest_neighbour", "train.epochs=0"],
    "dense": TINY_DENSE,
}


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    parent = tmp_path_factory.mktemp("loaded")

    def run_of(task):
        if not (parent / task).exists():
            Command([*RECIPES[task], f"hydra.run.dir={task}"], parent).wait()
        return parent / task

    return run_of


def write_video(path, frames=5):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 48))
    texture = cv2.resize(np.random.default_rng(0).integers(0, 255, (12, 16, 3), np.uint8), (64, 48))
    for number in range(frames):
        writer.write(np.roll(texture, number, axis=1))
    writer.release()


def frames_of(path):
    capture = cv2.VideoCapture(str(path))
    return [frame for _ in range(100) if (frame := capture.read()[1]) is not None]


def lines_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("task", RECIPES)
def test_predicting_the_validation_files_gives_the_runs_metrics(run_of, tmp_path, task):
    run, records = expframe.load(run_of(task)), []
    dataset = expframe.build_dataset(expframe.compose(*RECIPES[task]), "val")
    for index in seeded(range(len(dataset))):
        sample = dataset.read_untransformed(index)
        files = [tmp_path / f"{key}.png" for key in image_keys(sample)]
        for file in files:
            Image.fromarray(pixels_of(sample[file.stem]).squeeze()).save(file)
        records.append(run.task.measure((prediction := run.predict(*files)).output, sample))
    assert run.task.summarize(records) == pytest.approx(run.result["metrics"], rel=1e-4)
    assert prediction._repr_png_().startswith(b"\x89PNG")
    json.dumps(prediction.data)


def test_every_form_of_an_image_gives_one_answer_in_its_own_pixels(run_of, tmp_path):
    run = expframe.load(run_of("depth"))
    pixels = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)
    (image := Image.fromarray(pixels)).save(file := tmp_path / "a.png")
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    first, *others = run.predict([file, str(file), image, image.convert("RGBA"), pixels, tensor])
    assert first.output["depth"].shape == (70, 90)
    assert all(torch.equal(other.output["depth"], first.output["depth"]) for other in others)
    assert torch.allclose(run.predict(pixels / 255).output["depth"], first.output["depth"], 0.02)
    for wrong in (pixels * 1.0, tensor.numpy(), pixels[None], tmp_path / "b.png", None):
        with pytest.raises(expframe.InputError):
            run.predict(wrong)


def test_loading_changes_nothing_global(unbroken):
    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist()
        settings = torch.get_num_threads(), cv2.getNumThreads(), torch.is_grad_enabled()
        of_torch = torch.get_rng_state().tolist(), torch.are_deterministic_algorithms_enabled()
        of_python = list(sys.path), gc.get_threshold(), gc.get_freeze_count()
        return generators, settings, of_torch, of_python, dict(os.environ), Path.cwd()

    before = state()
    run = expframe.load(unbroken, "train.threads=2", device="cpu")
    assert run.predict(np.zeros((9, 9, 3), np.uint8)).data["class"] in run.classes
    assert state() == before
    assert [row["epoch"] for row in run.history if "accuracy" in row][-2:] == [1, 2]
    assert run.history[-1]["accuracy"] == result_of(unbroken)["metrics"]["accuracy"]
    assert run.config.train.epochs == 2


def test_a_strangers_code_is_not_run(cli, unbroken, tmp_path):
    config = shutil.copytree(unbroken, tmp_path / "run") / "config.yaml"
    target = expframe.compose(*TINY).model["_target_"]
    config.write_text(config.read_text().replace(target, "os.getcwd"))
    with pytest.raises(expframe.InputError, match="trust"):
        expframe.load(tmp_path / "run")
    assert "--trust" in cli("analyze", "run", status=2)


@pytest.mark.parametrize("task", RECIPES)
def test_a_video_gives_a_video_and_a_line_a_frame(cli, run_of, tmp_path, task):
    write_video(tmp_path / "clip.avi")
    cli("predict", run_of(task), "clip.avi", "--out", "out")
    (film,), (lines,) = (list(tmp_path.glob(f"out/clip*.{end}")) for end in ("mp4", "jsonl"))
    count = 4 if task in ("sparse", "dense") else 5
    assert [(row["frame"], row["seconds"]) for row in lines_of(lines)] == [
        (number, number / 10) for number in range(count)
    ]
    assert len(frames_of(film)) == count


def test_a_damaged_video_is_named_and_the_rest_is_kept(cli, unbroken, tmp_path):
    write_video(tmp_path / "whole.avi", 40)
    content = (tmp_path / "whole.avi").read_bytes()
    (tmp_path / "cut.avi").write_bytes(content[: len(content) // 2])
    (tmp_path / "text.mp4").write_text("no video")
    words = ["cut.avi", "text.mp4", "whole.avi", "--out", "out"]
    output = cli("predict", unbroken, *words, status=2)
    assert "cut.avi ends after" in output
    assert "Cannot read the video text.mp4" in output
    assert len(lines_of(next(tmp_path.glob("out/whole*.jsonl")))) == 40


def test_a_threshold_holds_for_what_is_written_and_drawn(cli, run_of, tmp_path):
    Image.new("RGB", (300, 300), "gray").save(file := tmp_path / "a.png")
    run = expframe.load(run_of("detection"))
    scores = [found["score"] for found in run.predict(file).data["objects"]]
    assert scores[1] < run.task.min_drawn_score
    assert run.predict(file, threshold=1).picture.getcolors() == [(300 * 300, (128, 128, 128))]
    cli("predict", run_of("detection"), "a.png", "--out", "out", "--threshold", str(scores[1]))
    (row,) = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    assert [found["score"] for found in row["objects"]] == [s for s in scores if s >= scores[1]]
    assert len(Image.open(next(tmp_path.glob("out/*.png"))).getcolors(10**5)) > 1
    with pytest.raises(expframe.InputError, match="from 0 to 1"):
        run.predict(file, threshold=50)
    words = ["a.png", "--out", "depth", "--threshold", "0.5"]
    assert "threshold" in cli("predict", run_of("depth"), *words, status=2)


@pytest.mark.parametrize("size", [(1, 1), (1, 3000)])
def test_a_tiny_target_gets_a_picture_of_a_sane_size(size):
    task, images = expframe.tasks.DenseMatching(), map(Image.new, ["RGB"] * 2, [size, (400, 300)])
    sample = dict(zip(("image0", "image1"), images, strict=True))
    picture = task.draw({"flow": torch.zeros(2, *size[::-1])}, sample)
    assert max(picture.size) <= 4096


def test_a_large_flow_is_drawn_where_it_points():
    source = np.zeros((1500, 4200, 3), np.uint8)
    source[600:900, 3000:3300] = 255
    flow = torch.tensor([2400.0, 300.0])[:, None, None].expand(2, 1500, 4200)
    sample = {"image0": Image.new("RGB", (4200, 1500)), "image1": Image.fromarray(source)}
    picture = np.asarray(expframe.tasks.DenseMatching().draw({"flow": flow}, sample))
    width = picture.shape[1] // 3
    rows, columns = np.nonzero(picture[16 : len(picture) // 2, 2 * width :, 0] > 128)
    centre = np.array([columns.mean(), rows.mean()]) * 4200 / width
    assert centre == pytest.approx([750, 450], abs=5)


def test_a_huge_pair_is_matched_smaller_and_answered_in_its_own_pixels(cli, tmp_path):
    coarse = np.random.default_rng(0).integers(0, 256, (130, 160, 3), np.uint8)
    photo = cv2.resize(coarse, (6400, 5200), interpolation=cv2.INTER_CUBIC)
    cv2.imwrite(str(tmp_path / "a.jpg"), photo[:4500, :6000])
    cv2.imwrite(str(tmp_path / "b.jpg"), photo[700:, 400:])
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:5000])
    words = ["model=nearest_neighbour", "train.epochs=0", "dataset.eval_scenes=2"]
    cli("dataset=shape_pairs", *words, "hydra.run.dir=run")
    output = cli("predict", "run", "a.jpg", "cut.jpg", "a.jpg", "b.jpg", "--out", "out", status=2)
    assert "cut.jpg" in output
    (row,) = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    first, second = (np.array(row[f"keypoints{n}"])[np.array(row["matches"])[:, n]] for n in (0, 1))
    assert np.median(first - second, axis=0) == pytest.approx([400, 700], abs=1)
    assert first[:, 0].max() > 5500
