"""Runs short recipes with a commit and with the working tree, and compares what they record.

make same-bits REF=COMMIT [ARGS="ema killed"]
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))
from harness import Command, has_logged_step, logged, result_of, wait_until  # noqa: E402

COMMON = "device=cpu train.threads=1 train.shards=2 train.epochs=2 log.every_steps=1"
FEW = "dataset.train_samples=40 dataset.eval_samples=6 train.batch_size=8"
# With dropout, and a last batch that is smaller than the others.
TINY = "model.width=4 model.dropout=0.2 dataset.train_samples=110 dataset.eval_samples=31"
TINY += " train.batch_size=24"
CASES = {
    "classification": "dataset.train_samples=200 dataset.eval_samples=64 ranks=2",
    "detection": f"experiment=demo_detection {FEW}",
    "depth": f"experiment=demo_depth {FEW}",
    "sparse": "experiment=demo_sparse dataset.train_scenes=8 dataset.eval_scenes=2",
    "dense": f"experiment=demo_dense {FEW}",
    "ema": f"{TINY} train.ema=0.9 optimizer=adamw train.clip_norm=1 task.mixup=0.2",
    "fp16": f"{TINY} train.precision=fp16",
    "fsdp": f"{TINY} model=vit model.width=16 model.depth=2 parallel=fsdp ranks=2",
    "ptq": f"{TINY} quantize=ptq quantize.calibration_batches=4",
    "qat": f"{TINY} quantize=qat",
    "script": f"script classification/distil {TINY}",
    "killed": f"{TINY} train.ema=0.9 optimizer=adam dataset.train_samples=800",
}
KILL_STEP = 40  # in the second of two epochs of 34 steps
VARYING_KEYS = {"id", "folder", "time", "seconds", "samples_per_second", "latency_seconds"}

# An editable install could stand in for any of these without a word.
PRINT_SOURCES = """import importlib.metadata, expframe.conf, expframe.experiments
print(expframe.__file__, expframe.conf.__file__, expframe.experiments.__file__, sep="\\n")
print(importlib.metadata.distribution("expframe").locate_file(""))"""


RELEASE = "a9abb6d"


def git(*words):
    return subprocess.check_output(["git", *words], cwd=ROOT)


def install(commit, site):
    with tempfile.TemporaryDirectory() as source:
        subprocess.run(["tar", "-x", "-C", source], input=git("archive", commit), check=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", site, source], check=True)


def require_sources_under(folder, environment):
    command = [sys.executable, "-P", "-c", PRINT_SOURCES]
    sources = subprocess.check_output(command, env=os.environ | environment, text=True)
    for source in sources.splitlines():
        if not Path(source).is_relative_to(folder):
            sys.exit(f"expframe should come from {folder}, and comes from {source}.")


def start(words, folder, environment):
    environment = environment | {"XDG_STATE_HOME": str(folder / "state")}
    return Command(words, folder, environment, [sys.executable, "-m", "expframe"])


def flatten(value, key):
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict) or not value:
        yield key, json.dumps(value)  # as text, so that a NaN equals itself
        return
    for name, item in value.items():
        if name not in VARYING_KEYS:
            yield from flatten(item, f"{key}.{name}")


def records_of(run):
    """The log comes first, since its first difference tells at which step two runs parted."""
    return dict([*flatten(logged(run), "metrics.jsonl"), *flatten(result_of(run), "result.json")])


def reference_runs(name, words, cache, environment):
    """A folder with the commit's `run`, and for the case `killed` also a run of that name."""
    # The bits also depend on the libraries, so the cache does too.
    libraries = map(version, ["numpy", "opencv-python-headless", "pillow", "timm", "torch"])
    digest = hashlib.sha256(" ".join([*words, *libraries]).encode()).hexdigest()
    cached = cache / f"{name}-{digest[:12]}"
    if cached.exists():
        return cached
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "runs")).mkdir()
        start([*words, "hydra.run.dir=run"], folder, environment).wait()
        if name == "killed":
            command = start([*words, "hydra.run.dir=killed"], folder, environment)
            wait_until(lambda: has_logged_step(folder / "killed", KILL_STEP))
            command.kill_all()
            command.wait(status=None)
            assert result_of(folder / "killed")["status"] == "running", "The kill came too late."
        shutil.move(folder, cached)
    return cached


def compare(name, cache, environment):
    """The commit's hash, and the first difference from its records or None."""
    words = f"{CASES[name]} {COMMON}".split()
    reference = reference_runs(name, words, cache, environment)
    weights_hash = result_of(reference / "run")["weights_sha256"]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if name == "killed":
            shutil.copytree(reference / "killed", folder / "run")
            command = start(["resume", "run"], folder, {})
        else:
            command = start([*words, "hydra.run.dir=run"], folder, {})
        if command.wait(status=None).status != 0:
            return weights_hash, f"exit status {command.status}\n{command.output}"
        if name == "killed" and "Resuming after step" not in command.output:
            return weights_hash, "the run began again from its first step"
        before, after = records_of(reference / "run"), records_of(folder / "run")
    for key in before | after:
        if before.get(key) != after.get(key):
            return weights_hash, f"{key}: {before.get(key, 'absent')} -> {after.get(key, 'absent')}"
    return weights_hash, None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ref", help="the commit to compare with")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}. Choose from {', '.join(CASES)}.")
    commit = git("rev-parse", "--verify", f"{arguments.ref}^{{commit}}").decode().strip()
    cache = ROOT / "build/same-bits" / commit
    if not (site := cache / "site").exists():
        install(commit, site)
    environment = {"PYTHONPATH": str(site)}
    require_sources_under(site, environment)
    require_sources_under(ROOT, {"PYTHONPATH": ""})

    print(f"{'case':16}{'weights at ' + commit[:7]:20}first difference")
    failed = False
    for name in arguments.cases or CASES:
        weights_hash, difference = compare(name, cache, environment)
        print(f"{name:16}{weights_hash[:16]:20}{difference or 'none'}", flush=True)
        failed |= difference is not None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
