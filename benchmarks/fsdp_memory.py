"""What each of four ranks holds of a ViT-Base, under DDP and under FSDP."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import torch.distributed as dist

import expframe

VIT = ["model=vit", "model.width=768", "model.depth=12", "model.heads=12", "model.patch_size=16"]
BRIEF = ["ranks=4", "train.threads=1", "train.batch_size=8", "train.max_steps=2", "log.pictures=0"]
BRIEF += ["dataset.eval_samples=8", "eval.at_start=false", "train.exact=false"]


class Peak(expframe.Callback):
    every_rank = True

    def on_step(self, context, losses) -> None:
        self._note("training")

    def on_end(self, context, result) -> None:
        self._note("saving")

    def _note(self, moment: str) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        Path(f"{moment}-{dist.get_rank()}").write_text(str(round(peak * 1024 / 1e6)))


if __name__ == "__main__":
    for layout in ("ddp", "fsdp"):
        with tempfile.TemporaryDirectory() as folder:
            words = [f"parallel={layout}", "+callbacks.peak._target_=fsdp_memory.Peak"]
            command = [sys.executable, "-m", "expframe", *VIT, *BRIEF, *words, "hydra.run.dir=run"]
            environment = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parent)}
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            result = json.loads(Path(folder, "run/result.json").read_text())
            held = result["bytes_held"] / 1e6
            print(f"{layout}: {result['parameters']:,} parameters, {held:.0f} MB held")
            for moment in ("training", "saving"):
                peaks = [Path(folder, f"{moment}-{rank}").read_text() for rank in range(4)]
                print(f"  peak after {moment}, by rank: {', '.join(peaks)} MB")
