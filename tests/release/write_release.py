"""Writes tests/release/VERSION/: what a user of this release has stored, and its manual's examples.

Run it once a release, with the Python that has the release installed. CHECKOUT has its docs:

    PYTHONPATH=tests python tests/release/write_release.py CHECKOUT
"""

import json
import platform
import re
import shutil
import socket
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

from harness import Command, has_logged_step, result_of, wait_until
from PIL import Image

from expframe.data import draw_scene, generator

# Runs record their paths and their git repository, so they are written outside the checkout.
WORK = Path("/tmp/runs")
# The host's name goes into the names of event files, which checkpoints hold in turn.
# The harness's processes import this file, so they are blanked too.
platform.node = socket.gethostname = lambda: ""

SCRIPT = """import torch

DEFAULTS = ["experiment=demo_classification", "+script.options.rate=0.001"]


def run(settings):
    model = settings.build_model()
    settings.fit("coarse", model)
    optimizer = torch.optim.Adam(model.parameters(), settings.config.script.options["rate"])
    settings.fit("fine", model, optimizer, schedule=lambda at: 1 - at.share, epochs=1)
"""

# The models are tiny, and train just long enough for metrics that are not zero.
COMMON = "device=cpu train.threads=1 train.shards=2 log.pictures=0"
BACKBONE = "model.options.channels=[8,8,8,8] model.options.stem_width=8"
FEW = "dataset.train_samples=512 dataset.eval_samples=8"
CLASSIFIER = f"{COMMON} model.width=2 model.dropout=0.1 train.epochs=2 train.batch_size=16"
CLASSIFIER += " dataset.train_samples=256 dataset.eval_samples=64"
STATEFUL = f"{CLASSIFIER} optimizer=adam optimizer.lr=0.003 train.ema=0.9"
TASKS = {
    "classification": f"{CLASSIFIER} log.pictures=1",
    "detection": f"experiment=demo_detection {COMMON} {BACKBONE} {FEW} model.pyramid_width=16"
    " train.epochs=8 model.max_detections=5",
    "depth": f"experiment=demo_depth {COMMON} {BACKBONE} {FEW} model.width=8",
    "sparse": f"experiment=demo_sparse {COMMON} model.width=16 dataset.train_scenes=16"
    " dataset.eval_scenes=2",
    "dense": f"experiment=demo_dense {COMMON} {BACKBONE} {FEW} model.width=0.03 train.epochs=1",
}
RUNS = TASKS | {
    "quantized": f"{CLASSIFIER} quantize=qat quantize.epochs=1",
    "script": f"script mine/stages {CLASSIFIER}",
    "unbroken": STATEFUL,
    "killed": STATEFUL,
}
SWEEPS = {
    "sweep": f"-m {STATEFUL} seed=1,0",  # so its second job must end as `unbroken` does
    "study": f"-m {CLASSIFIER} hydra/sweeper=optuna hydra.sweeper.n_trials=2"
    " optimizer.lr=tag(log,interval(0.01,1))",
    "seeds": f"baseline baseline.json {CLASSIFIER} benchmark.seeds=3",
}
COMMANDS = {name: f"{words} hydra.run.dir={name}".split() for name, words in RUNS.items()}
for name, words in SWEEPS.items():
    COMMANDS[name] = f"{words} launch.jobs=1 hydra.sweep.dir={name}".split()
KILLED_JOBS = {"killed": "killed", "sweep": "sweep/1"}


def start(*words):
    print("expframe", *words, flush=True)
    environment = {"XDG_STATE_HOME": str(WORK / ".state"), "XDG_CACHE_HOME": str(WORK / ".cache")}
    return Command(words, WORK, environment)


def kill_in_second_epoch(command, run):
    """Once the log is ahead of the checkpoint, so that a resume must cut it back."""
    wait_until(lambda: has_logged_step(run, 20))
    command.kill_all()
    command.wait(status=None)
    assert result_of(run)["status"] == "running"


def write_work():
    (WORK / "experiments/mine").mkdir(parents=True)
    (WORK / "experiments/mine/stages.py").write_text(SCRIPT)
    scene = draw_scene(generator("picture", 0), size=104, shapes=3).image
    Image.fromarray(scene[:96, :96]).save(WORK / "a.png")
    Image.fromarray(scene[4:100, 8:]).save(WORK / "b.png")
    (WORK / "commands.json").write_text(json.dumps(COMMANDS))
    for name, words in COMMANDS.items():
        if name in KILLED_JOBS:
            kill_in_second_epoch(start(*words), WORK / KILLED_JOBS[name])
        else:
            start(*words).wait()
    for name in [*TASKS, "quantized", "script"]:
        start("predict", name, "a.png", "b.png", "--out", f"predictions/{name}").wait()
    for name in TASKS:
        start("export", name).wait()
    start("report", *TASKS, "quantized", "script", "study", "seeds", "--out", "report.csv").wait()
    start("new", "segments").wait()


def prune():
    """A stage keeps its newest checkpoint, but the matchers none: theirs are a megabyte each."""
    for name in ("sparse", "dense"):
        shutil.rmtree(WORK / name / "checkpoints")
    for folder in WORK.rglob("checkpoints"):
        files = sorted(folder.glob("*.pt"))
        newest = {file.name.partition("-")[0]: file for file in files}
        for file in set(files) - set(newest.values()):
            file.unlink()
    for picture in WORK.glob("predictions/*/*.prediction.png"):
        picture.unlink()


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def examples_of(checkout):
    pages = [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]
    block = r"(?:<!-- tested: \S+ -->\n)?```\w+\n.*?```\n"
    return "\n".join(b for page in pages for b in re.findall(block, page.read_text(), re.DOTALL))


if __name__ == "__main__":
    examples = examples_of(Path(sys.argv[1]))
    (target := Path(__file__).with_name(version("expframe"))).mkdir()
    (target / "examples.md").write_text(examples)
    WORK.mkdir()
    write_work()
    prune()
    with tarfile.open(target / "work.tar.xz", "w:xz", preset=9) as archive:
        for path in sorted(WORK.glob("[!.]*")):
            archive.add(path, path.name, filter=without_owner)
    shutil.rmtree(WORK)
