"""The analysis page of 50,000 samples, a list of 1,000 runs, and `predict` on large inputs."""

import shutil
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import sync_playwright
from timing import run

BRIEF = ["train.max_steps=20", "eval.at_start=false", "log.pictures=0"]


def expframe(*words: object) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:  # empty, or keypoints would not be detected
        return run("-m", "expframe", *words, variables={"XDG_CACHE_HOME": cache})


def page_of_many_samples(trained: Path) -> None:
    seconds = expframe("analyze", trained, "dataset.eval_samples=50000")["seconds"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.monotonic()
        page.goto((file := trained / "analysis.html").as_uri())
        page.wait_for_selector("figure img")
        opened, listed = time.monotonic() - began, page.inner_text("#count")
    size = file.stat().st_size / 1e6
    print(f"Page of {listed}: {size:.1f} MB, made in {seconds:.0f} s, open in {opened:.2f} s")


def many_runs(trained: Path, parent: Path) -> None:
    unread = shutil.ignore_patterns("checkpoints", "*.safetensors", "analysis.*")
    for number in range(1000):
        shutil.copytree(trained, parent / f"{number // 20}/{number}", ignore=unread)
    print(f"1,000 runs: {expframe('runs', parent)['seconds']:.2f} s")


def videos(trained: Path, folder: Path, photo: np.ndarray) -> None:
    peaks = {}
    for frames in (300, 3000):
        file, codec = folder / f"{frames}.mp4", cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(str(file), codec, 25, (640, 480))
        for number in range(frames):
            writer.write(photo[number : number + 480, :640].copy())
        writer.release()
        peaks[frames] = expframe("predict", trained, file, "--out", "out")["largest"]
    print(
        f"Video: {peaks[300]:.0f} MB for 300 frames, {peaks[3000] / peaks[300]:.3f} times for 3,000"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        coarse = np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8)
        cv2.imwrite(str(large := folder / "large.jpg"), photo := cv2.resize(coarse, (10000, 10000)))
        for task in ("classification", "detection", "depth", "sparse", "dense"):
            expframe(f"experiment=demo_{task}", *BRIEF, f"hydra.run.dir={folder / task}")
            files = [large] * (2 if task in ("sparse", "dense") else 1)
            peak = expframe("predict", folder / task, *files, "--out", "out")["largest"]
            print(f"100 megapixels, {task}: {peak:.0f} MB", flush=True)
        many_runs(folder / "classification", folder / "many")
        videos(folder / "detection", folder, photo)
        page_of_many_samples(folder / "classification")
