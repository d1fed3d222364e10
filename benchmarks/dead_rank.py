"""How long the command lives on after one of its four ranks is killed or suspended."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

TIMEOUT = 10


def measure(strike: signal.Signals) -> None:
    with tempfile.TemporaryDirectory() as folder:
        words = ["ranks=4", "train.epochs=999", f"launch.timeout={TIMEOUT}", "log.every_steps=1"]
        command = [sys.executable, "-m", "expframe", *words, f"hydra.run.dir={folder}"]
        run = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        metrics = Path(folder, "metrics.jsonl")
        while run.poll() is None and not (metrics.exists() and '"step": 3' in metrics.read_text()):
            time.sleep(0.05)
        psutil.Process(run.pid).children()[2].send_signal(strike)
        struck = time.monotonic()
        told = run.communicate()[1].partition("error: ")[2].splitlines()[0]
        seconds = time.monotonic() - struck
    print(f"{strike.name}: exit {run.returncode} after {seconds:.1f} s. {told}")


if __name__ == "__main__":
    measure(signal.SIGKILL)
    measure(signal.SIGSTOP)
