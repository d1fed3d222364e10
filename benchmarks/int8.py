"""The depth network's int8 file against its float one, and where ONNX Runtime's time goes in each.

usage: int8.py [RUN]   (a quantised run; without one it calibrates nyu_quick's untrained network)
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

ROUNDS = 100


def quantised_run(folder: Path) -> Path:
    root = Path(os.environ["EXPFRAME_DATA"], "depth/nyu_small").resolve()
    words = ["experiment=nyu_quick", f"dataset.root={root}", "data.holdout=0.02", "quantize=ptq"]
    words += ["train.max_steps=2", "quantize.calibration_batches=2", f"hydra.run.dir={folder}"]
    subprocess.run([sys.executable, "-m", "expframe", *words], check=True, capture_output=True)
    return folder


def open_file(file: Path, profile: Path | None = None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_profiling, options.profile_file_prefix = bool(profile), str(profile)
    return onnxruntime.InferenceSession(file, options)


def milliseconds(session, image) -> float:
    began = time.perf_counter()
    session.run(None, {"image": image})
    return 1e3 * (time.perf_counter() - began)


with tempfile.TemporaryDirectory() as work:
    run = Path(sys.argv[1]) if sys.argv[1:] else quantised_run(Path(work, "run"))
    files = {"float": run / "float.onnx", "int8": run / "model.onnx"}
    sessions = [open_file(file) for file in files.values()]
    image = np.random.default_rng(0).random((1, *sessions[1].get_inputs()[0].shape[1:]), "float32")
    rounds = [[milliseconds(session, image) for session in sessions] for _ in range(ROUNDS)]
    slow, fast = map(statistics.median, zip(*rounds, strict=True))
    print(f"float {slow:.2f} ms, int8 {fast:.2f} ms: {slow / fast:.2f} times as fast")
    for name, file in files.items():
        session, by_operator = open_file(file, Path(work, name)), Counter()
        for _ in range(ROUNDS):
            milliseconds(session, image)
        for event in json.loads(Path(session.end_profiling()).read_text()):
            if event["name"].endswith("_kernel_time"):
                by_operator[event["args"]["op_name"]] += event["dur"] / 1e3 / ROUNDS
        print(f"{name}:", ", ".join(f"{op} {ms:.2f}" for op, ms in by_operator.most_common(7)))
