"""What saving a checkpoint costs, in training steps of the same run."""

import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import expframe

MODELS = {
    "ResNet-9, width 16, SGD": ["model=resnet9", "model.width=16"],
    "ResNet-18 at 64 px, AdamW": ["model=timm", "transforms.size=64"],
}
STEPS, SAVE_EVERY = 40, 4


class Stopwatch(expframe.Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step(self, context: expframe.Context, losses: object) -> None:
        self.times.append(time.perf_counter())

    def on_end(self, context: expframe.Context, result: object) -> None:
        (context.folder / "times").write_text(" ".join(map(str, self.times)))


def measure(name: str, overrides: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=".") as folder:  # /tmp may be in memory
        expframe.run(
            *overrides,
            "dataset.train_samples=4096",
            "dataset.eval_samples=8",
            f"train.max_steps={STEPS}",
            f"checkpoint.every_steps={SAVE_EVERY}",
            "+callbacks.stopwatch._target_=checkpoint_cost.Stopwatch",
            f"hydra.run.dir={folder}",
        )
        times = map(float, Path(folder, "times").read_text().split())
        size = max(file.stat().st_size for file in Path(folder, "checkpoints").glob("*.pt"))
        first = min(Path(folder, "checkpoints").glob("*.pt")).stat().st_size
    gaps = {step: after - before for step, (before, after) in enumerate(pairwise(times), start=1)}
    plain = statistics.median(gap for step, gap in gaps.items() if step % SAVE_EVERY)
    saving = statistics.median(gap for step, gap in gaps.items() if not step % SAVE_EVERY) - plain
    print(
        f"{name}: {first / 1e6:.1f} MB ({size / 1e6:.1f} MB with the best weights), "
        f"{saving * 1e3:.0f} ms, {saving / plain:.2f} steps of batch 64"
    )


if __name__ == "__main__":
    for name, overrides in MODELS.items():
        measure(name, overrides)
