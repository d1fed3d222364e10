"""Whether memory stays flat over 20,000 steps, with evaluation, logging and checkpoints on."""

import json
import tempfile
from pathlib import Path

import psutil

import expframe

STEPS, SETTLED = 20_000, 2_000


class Gauge(expframe.Callback):
    def __init__(self) -> None:
        self.megabytes: dict[int, float] = {}

    def on_step(self, context: expframe.Context, losses: object) -> None:
        if context.step % SETTLED == 0:
            supervisor = psutil.Process().parent()
            processes = [supervisor, *supervisor.children(recursive=True)]
            # Unshared memory: what the fork shares, such as torch's code, would hide a leak.
            self.megabytes[context.step] = sum(p.memory_full_info().uss for p in processes) / 1e6

    def on_end(self, context: expframe.Context, result: object) -> None:
        (context.folder / "memory.json").write_text(json.dumps(self.megabytes))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        expframe.run(
            *("model=mlp", "model.hidden=[16]", "model.dropout=0.1", "train.ema=0.99"),
            *("ranks=2", "train.workers=1", "train.batch_size=4", "dataset.train_samples=2000"),
            *("dataset.eval_samples=64", "train.epochs=null", f"train.max_steps={STEPS}"),
            "+callbacks.gauge._target_=memory.Gauge",
            f"hydra.run.dir={folder}",
        )
        megabytes = json.loads(Path(folder, "memory.json").read_text())
    for step, size in megabytes.items():
        print(f"step {step:>6}: {size:.1f} MB")
    print(f"last / first: {megabytes[str(STEPS)] / megabytes[str(SETTLED)]:.3f}")
