"""No secret leaves its place, and shared files hold no path of this machine."""

import base64
import functools
import hashlib
import http.server
import json
import shutil
import signal
import subprocess
import tarfile
import threading

import pytest
import yaml
from file_makers import write_binary
from harness import TINY, from_manual, outcome_of, strike
from hypothesis import given
from hypothesis import strategies as st

import expframe
from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.config.identity import with_values
from expframe.redaction import redact, without_credentials

PASSWORD, TOKEN, SIGNATURE, TRACKED = (
    f"made-up-{kind}-93f1" for kind in ("pw", "key", "sig", "env")
)
BRIEF = ["device=cpu", "train.epochs=1", "train.threads=1", "log.pictures=0", "model=mlp"]


@pytest.fixture
def server(tmp_path_factory, unbroken):
    """Serves a small CIFAR archive and some weights, to those with the password or signature."""
    folder = tmp_path_factory.mktemp("served")
    with tarfile.open(archive := folder / "cifar.tar.gz", "w:gz") as tar:
        tar.add(batches := write_binary(folder), batches.name)
    shutil.copy(unbroken / "model.safetensors", folder / "w.safetensors")
    login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == f"Basic {login}" or SIGNATURE in self.path:
                super().do_GET()
            else:
                self.send_error(401)

        def log_message(self, *arguments):
            pass

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
        yield f"127.0.0.1:{running.server_port}", f"sha256:{checksum}"
        running.shutdown()


def holders(folder, *secrets):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [(p, s) for p in files for s in secrets if s.encode() in p.read_bytes()]


def commit_all(folder):
    git = "git -c user.name=test -c user.email=test@example.org"
    subprocess.run(
        f"git init -q; git add .; {git} commit -qm one", shell=True, cwd=folder, check=True
    )


@pytest.mark.long
def test_planted_secrets_reach_no_file(cli, tmp_path, server):
    host, checksum = server
    (tmp_path / ".env").write_text("KEY=old\n")
    (tmp_path / "mine.py").write_text(
        "class Signed:\n"
        "    def __init__(self, token, source, table):\n"
        "        assert token.endswith('93f1') and source.endswith('93f1')\n"
        "    def __call__(self, image):\n"
        "        return image\n"
    )
    commit_all(tmp_path)
    (tmp_path / ".env").write_text(f"KEY={TRACKED}\n")
    signed = "_target_:mine.Signed,token:${oc.env:TOKEN}"
    signed += f",source:'http://{host}/x?sig={SIGNATURE}',table:'{tmp_path}/table.csv'"
    pipeline = f"[{{{signed}}},{{_target_:torchvision.transforms.ToTensor}}]"
    recipe = [*BRIEF, "dataset=cifar10", "dataset.root=out/data", "dataset.download=true"]
    recipe += [f"dataset.url=http://me:${{oc.env:PW}}@{host}/cifar.tar.gz", "note=${dataset.url}"]
    recipe += [f"dataset.checksum={checksum}", f"transforms.eval={pipeline}"]
    trackers = ["callbacks=[mlflow,wandb]", "callbacks.wandb.mode=offline"]
    trackers += ["callbacks.mlflow.tracking_uri=sqlite:///out/mlflow.db"]
    (tmp_path / "out").mkdir()
    env = {"PW": PASSWORD, "TOKEN": TOKEN, "XDG_STATE_HOME": str(tmp_path / "out/state")}
    env |= {name: str(tmp_path / "out/home") for name in ("XDG_CACHE_HOME", "WANDB_CACHE_DIR")}
    run = functools.partial(cli, env=env)

    wrong = f"dataset.url=http://me:{TOKEN}@{host}/cifar.tar.gz"
    outputs = [run(*recipe, wrong, "hydra.run.dir=out/failed", status=2)]
    assert "401" in outputs[0]
    outputs.append(run("-m", *recipe, *trackers, "seed=0,1", "hydra.sweep.dir=out/sweep"))
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "optimizer.lr=interval(0,0.1)"]
    outputs.append(run("-m", *recipe, *search, "data.holdout=0.2", "hydra.sweep.dir=out/study"))
    outputs.append(run("baseline", "out/shared/baseline.json", "out/sweep"))
    for ending in ("html", "md", "csv", "tex"):
        outputs.append(run("report", tmp_path / "out", "--out", f"out/shared/report.{ending}"))
    export = ["export", "out/sweep/0", "--out", "out/shared/model.onnx"]
    assert "Pass transforms.eval.0.source=" in run(*export, status=2)
    outputs.append(run(*export, f"transforms.eval.0.source='http://{host}/x?sig={SIGNATURE}'"))

    secrets = (PASSWORD, TOKEN, SIGNATURE, TRACKED)
    assert not holders(tmp_path / "out", *secrets)
    assert not [secret for secret in secrets if secret in "".join(outputs)]
    assert not holders(tmp_path / "out/shared", str(tmp_path.parent), "site-packages")
    assert holders(tmp_path / "out/sweep/0/wandb", "${oc.env:TOKEN}")


def test_a_stored_run_keeps_the_reference_and_notices_another_value(cli, tmp_path, make_photos):
    make_photos("secret-place/photos")
    make_photos("other/photos", seed=1)
    words = [*BRIEF, "dataset=image_folder", "dataset.root=${oc.env:DATA}/photos"]
    words += ["train.monitor=${oc.env:METRIC}", "hydra.run.dir=run"]
    env = {"DATA": str(tmp_path / "secret-place"), "METRIC": "accuracy"}
    cli(*words, env=env)
    stored = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert stored["dataset"]["root"] == "${oc.env:DATA}/photos"
    assert not holders(tmp_path / "run", "secret-place")

    assert "not trained again" in cli(*words, env=env)
    assert "train.monitor" in cli(*words, env=env | {"METRIC": "top5"}, status=2)
    other = env | {"DATA": str(tmp_path / "other")}
    assert "now gives another value" in cli("eval", "run", env=other, status=2)
    cli("eval", "run", "dataset.root=other/photos", env=other)
    cli("eval", "run", "hydra.run.dir=scored", env=env)
    assert not holders(tmp_path / "scored", "secret-place")

    cli("resume", "run")
    cli("report", "run")
    cli("predict", "run", "other/photos/val/cat/0.png", "--out", "predictions")
    assert "Set DATA, or pass dataset.root=" in cli("eval", "run", env={"METRIC": "top5"}, status=2)


def test_a_url_that_is_needed_again_is_asked_for_by_its_key(cli, tmp_path, server):
    url = f"http://{server[0]}/w.safetensors?sig={SIGNATURE}"
    words = [*TINY, f"init.weights='{url}'", *strike(7, "kill_run")]
    cli(*words, "hydra.run.dir=late", status=-signal.SIGKILL)
    cli("resume", "late")  # its checkpoint has the weights

    cli(*words, "callbacks.fault.step=1", "hydra.run.dir=early", status=-signal.SIGKILL)
    assert "Pass init.weights=" in cli("resume", "early", status=2)
    cli("resume", "early", f"init.weights='{url}'")
    assert outcome_of(tmp_path / "early") == outcome_of(tmp_path / "late")
    other = f"init.weights='{url}&version=2'"
    assert "init.weights" in cli(*words, other, "hydra.run.dir=late", status=2)
    assert not holders(tmp_path, SIGNATURE)


def test_a_sweep_knows_its_jobs_by_values_that_it_does_not_store(cli, tmp_path):
    words = [
        "-m",
        *TINY,
        "train.max_steps=1",
        "train.monitor=${oc.env:METRIC}",
        "hydra.sweep.dir=s",
    ]
    for metric, jobs in [("accuracy", 1), ("accuracy", 1), ("top5", 2)]:
        cli(*words, env={"METRIC": metric})
        assert len(json.loads((tmp_path / "s/sweep.json").read_text())["jobs"]) == jobs


def test_the_diff_has_only_the_code_and_configs_that_were_loaded(cli, tmp_path):
    files = {"mine.py": from_manual("mine.py"), "unused.py": "", ".env": ""}
    files |= {f"conf/model/{name}.yaml": "_target_: mine.Linear\n" for name in ("linear", "spare")}
    (tmp_path / "conf/model").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    commit_all(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}# edited {name} http://me:{PASSWORD}@host/\n")
    cli("--config-dir", "conf", *TINY[4:], "model=linear", "train.max_steps=1", "hydra.run.dir=run")
    (start,) = json.loads((tmp_path / "run/provenance.json").read_text())["starts"]
    assert len(start["git"]["commit"]) == 40
    diff = (tmp_path / "run" / start["git"]["diff"]).read_text()
    edited = {name for name in files if f"+# edited {name}" in diff}
    assert edited == {"mine.py", "conf/model/linear.yaml"}
    assert PASSWORD not in diff


def test_a_strangers_config_cannot_send_a_variable_away(cli, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "theirs")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["init"]["weights"] = "http://127.0.0.1:9/${oc.env:TOKEN}"
    config["withheld"] = {"init.weights": "0" * 16}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    assert "add --trust" in cli("resume", run, env={"TOKEN": TOKEN}, status=2)


@pytest.mark.parametrize("backslashes", range(4))
def test_stored_text_never_becomes_an_interpolation(monkeypatch, backslashes):
    monkeypatch.setenv("TOKEN", TOKEN)
    text = "\\" * backslashes + "${oc.env:TOKEN}"
    stored = with_values(expframe.compose(), {"note": text})
    assert Composer.from_stored(Catalog(), stored, []).config([]).note == text


@pytest.mark.long
def test_python_gets_the_values_and_the_folder_does_not(monkeypatch, tmp_path):
    monkeypatch.setenv("AUTH", f"{{user: me, key: {TOKEN}}}")
    words = ["script.name=classification/distil", "+script.options.a='${oc.decode:${oc.env:AUTH}}'"]
    assert expframe.compose(*words).script.options["a"]["key"] == TOKEN
    expframe.run(*words, *TINY, "train.max_steps=1", f"hydra.run.dir={tmp_path}")
    assert not holders(tmp_path, TOKEN)


@given(
    st.text("abcXY19-_.~%!$&*+,;=:/@", min_size=1), st.sampled_from(["", "/", "/a/b.tar#sha256=1"])
)
def test_no_password_survives_in_a_url(password, path):
    text = f"See 'https://me:x{password}@host:8080{path}' now"
    assert redact(text) == f"See 'https://***@host:8080{path}' now"


@pytest.mark.parametrize(
    ("url", "stored"),
    [
        ("https://token@host/a?x=1&y=2#sha256=00", "https://***@host/a?***#sha256=00"),
        ("https://me:${oc.env:PW}@host/a?sig=${oc.env:SIG}", None),
        ("https://host/a?sig=${oc.env:SIG}&key=1", "https://host/a?***"),
        ("http://host:8080/@team/model.pt", None),
        ("sqlite:///runs/mlflow.db", None),
    ],
)
def test_a_url_keeps_all_but_its_user_and_query(url, stored):
    assert without_credentials(url) == (stored or url)
