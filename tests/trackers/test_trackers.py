"""MLflow on SQLite files, and W&B offline."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import struct
import subprocess
from contextlib import closing

import pytest
from harness import (
    EXPFRAME,
    TINY,
    logged,
    outcome_of,
    result_of,
    strike,
    wait_until,
)
from release.manuals import for_each_wording

pytestmark = pytest.mark.long

MLFLOW = ["callbacks=[mlflow]", "callbacks.mlflow.tracking_uri=sqlite:///mlflow.db"]
BOTH = ["callbacks=[mlflow,wandb]", MLFLOW[1]]
PASSWORD = "made-up-password"


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_X_DISABLE_STATS", "true")


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient

        MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def database(empty_database, tmp_path):
    """A copy, since making the tables takes seconds."""
    return shutil.copy(empty_database, tmp_path / "mlflow.db")


def query(database, sql):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(sql).fetchall()


def statuses(database):
    return [status for (status,) in query(database, "SELECT status FROM runs")]


def mlflow_figures(database):
    return sorted(query(database, "SELECT step, key, value FROM metrics"))


def wandb_files(run):
    return sorted(run.glob("wandb/offline-run-*/*.wandb"), key=lambda file: file.stat().st_mtime_ns)


def wandb_records(file, kind):
    """The file is a LevelDB log: blocks of 32 KiB, with pieces of records behind 7-byte heads."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, pieces, records = file.read_bytes(), 7, b"", []
    while at < len(content):
        _, size, part = struct.unpack_from("<IHB", content, at)
        pieces += content[at + 7 : at + 7 + size]
        at += 7 + size
        if (left := -at % 2**15) < 7:
            at += left
        if part in (1, 4):  # a whole record, or its last piece
            records.append(Record.FromString(pieces))
            pieces = b""
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def wandb_exit_code(run):
    (record,) = wandb_records(wandb_files(run)[-1], "exit")
    return record.exit_code


def wandb_figures(run):
    figures = []
    for row in wandb_records(wandb_files(run)[-1], "history"):
        values = {item.key or item.nested_key[0]: item.value_json for item in row.item}
        figures += [(row.step.num, k, json.loads(v)) for k, v in values.items() if k[0] != "_"]
    return sorted(figures)


def expected_figures(run):
    """Every figure of metrics.jsonl, with its step counted through the stages."""
    figures, earlier = [], 0
    for name, stage in result_of(run)["stages"].items():
        for line in (line for line in logged(run) if line["stage"] == name):
            prefix = f"{name}/" if earlier and line["step"] == 0 else ""
            names = line.keys() - {"format", "stage", "step", "epoch", "time"}
            figures += [(earlier + line["step"], prefix + key, line[key]) for key in names]
        earlier += stage["steps"]
    return sorted(figures)


@for_each_wording("mlflow")
def test_a_resumed_run_is_one_run_in_mlflow(manual, cli, database, tmp_path):
    (example,) = manual.commands("mlflow")
    killed = [*TINY, "ranks=2", *strike(8, "kill_run"), "hydra.run.dir=run"]
    cli(*example, *killed, status=-signal.SIGKILL)
    cli("resume", (tmp_path / "run").rename(tmp_path / "moved"))
    assert statuses(database) == ["FINISHED"]
    assert mlflow_figures(database) == expected_figures(tmp_path / "moved")
    assert ("optimizer.lr", "0.2") in query(database, "SELECT key, value FROM params")
    assert ("mlflow.note.content", "hello") in query(database, "SELECT key, value FROM tags")


def test_a_resumed_run_keeps_its_wandb_id(cli, train):
    run = train("run", "callbacks=[wandb]", *strike(8, "kill_rank"), status=1)
    assert wandb_exit_code(run) == 1
    cli("resume", run)
    assert wandb_exit_code(run) == 0
    assert {file.name for file in wandb_files(run)} == {f"run-{result_of(run)['id']}.wandb"}
    assert wandb_figures(run) == [figure for figure in expected_figures(run) if figure[0] > 5]


def test_a_new_database_survives_a_kill_and_two_jobs(cli, start, tmp_path):
    killed = start(*TINY, *MLFLOW, "hydra.run.dir=run")
    wait_until(lambda: any(tmp_path.glob(".mlflow.db.partial/*-journal")))
    killed.kill_all()
    assert not (tmp_path / "mlflow.db").exists()
    output = cli("-m", *TINY, *MLFLOW, "seed=0,1", "launch.jobs=2", "hydra.sweep.dir=sweep")
    assert "MLflow failed" not in output + cli("resume", "run")
    assert statuses(tmp_path / "mlflow.db") == ["FINISHED"] * 3
    assert query(tmp_path / "mlflow.db", "SELECT count(*) FROM metrics WHERE key='loss'") == [(30,)]
    assert not (tmp_path / ".mlflow.db.partial").exists()


@pytest.mark.parametrize("kind", ["text", "sqlite"])
def test_a_foreign_file_is_not_made_a_database(cli, tmp_path, kind):
    path = tmp_path / "mlflow.db"
    if kind == "text":
        path.write_text("my notes")
    else:
        query(path, "CREATE TABLE experiments (name)")
    before = path.read_bytes()
    assert cli(*TINY, *MLFLOW, "hydra.run.dir=run").count("is not an MLflow database") == 1
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("mlflow", "wandb", "status"),
    [
        ("create_run", "init", []),
        ("log_batch", "log", ["FINISHED"]),
        ("set_terminated", "finish", ["RUNNING"]),
    ],
)
def test_a_trackers_error_is_one_warning(cli, database, unbroken, tmp_path, mlflow, wandb, status):
    broken = [
        f"+callbacks.{name}={{_target_:broken_trackers.{name},method:{method}}}"
        for name, method in {"mlflow": mlflow, "wandb": wandb}.items()
    ]
    output = cli(*TINY, "train.shards=4", *broken, "hydra.run.dir=run")
    assert (output.count("MLflow failed"), output.count("WandB failed")) == (1, 1)
    assert "a.invalid/ is down" in output
    assert PASSWORD not in output
    assert outcome_of(tmp_path / "run") == outcome_of(unbroken)
    assert statuses(database) == status


def test_a_silent_server_does_not_stall_the_run(cli, unbroken, tmp_path):
    words = [*TINY, "train.shards=4", "callbacks=[mlflow,wandb]", "launch.timeout=20"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        env = {"MLFLOW_TRACKING_URI": f"http://me:{PASSWORD}@{address}", "WANDB_MODE": "online"}
        env |= {"WANDB_BASE_URL": f"http://{address}", "WANDB_API_KEY": "0" * 40}
        output = cli(*words, "hydra.run.dir=run", env=env)
    assert output.count("no answer within 4 s") == 2
    assert outcome_of(tmp_path / "run") == outcome_of(unbroken)
    assert files_with_password(tmp_path / "run") == []


@pytest.mark.parametrize("tracker", ["mlflow", "wandb"])
def test_a_missing_package_is_refused(cli, tmp_path, tracker):
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / f"{tracker}.py").write_text("raise ImportError")
    words = [*TINY, f"callbacks=[{tracker}]"]
    output = cli(*words, status=2, launcher=[EXPFRAME], env={"PYTHONPATH": "hidden"})
    assert output.count(f"Install expframe's '{tracker}' extra") == 1


@pytest.mark.parametrize(
    "fault",
    [
        [*strike(7, "fail", rank=1), "ranks=2"],
        strike(7, "spoil_weights"),
        pytest.param([*strike(7, "hang"), "launch.timeout=20"], marks=pytest.mark.long),
    ],
    ids=["exception", "nan", "stall"],
)
def test_a_failed_run_is_marked_failed(train, database, fault):
    run = train("run", *BOTH, *fault, status=1)
    assert (statuses(database), wandb_exit_code(run)) == (["FAILED"], 1)


def test_a_run_fails_only_after_its_restarts_and_a_resume_revives_it(start, database, tmp_path):
    def fault(name, step, action):
        node = f"_target_:faults.Strike,step:{step},action:{action},rank:0,marker:{name}"
        return f"+callbacks.{name}={{{node}}}"

    faults = [fault("a", 2, "kill_rank"), fault("b", 7, "kill_rank"), fault("c", 9, "await_go")]
    aborts = "+callbacks.aborts._target_=faults.FailingAbort"
    first = start(*TINY, *MLFLOW, aborts, *faults, "launch.restarts=1", "hydra.run.dir=run").wait(1)
    assert statuses(database) == ["FAILED"]
    assert first.output.count("In on_abort") == 1
    assert "RuntimeError: failed with 5 steps saved" in first.output
    assert "killed by SIGKILL" in result_of(tmp_path / "run")["error"]

    second = start("resume", "run")
    wait_until((tmp_path / "run/c").exists)
    assert statuses(database) == ["RUNNING"]
    (tmp_path / "run/go").touch()
    second.wait()
    assert statuses(database) == ["FINISHED"]


@pytest.mark.parametrize("is_urgent", [False, True])
def test_a_stopped_run_is_marked(start, database, tmp_path, is_urgent):
    command = start(*TINY, *BOTH, *strike(3, "await_go"), "hydra.run.dir=run")
    wait_until((tmp_path / "run/struck").exists)
    os.kill(command.pid, signal.SIGINT)
    wait_until(lambda: "Stopping after this step" in command.output)
    if is_urgent:
        os.kill(command.pid, signal.SIGINT)
    else:
        (tmp_path / "run/go").touch()
    command.wait(128 + signal.SIGINT)
    assert (statuses(database), wandb_exit_code(tmp_path / "run")) == (["KILLED"], 1)


@pytest.mark.parametrize("mode", ["ptq", "qat"])
def test_the_onnx_files_figures_reach_both_trackers(cli, database, make_photos, tmp_path, mode):
    make_photos()
    shutil.copytree(make_photos("other", seed=1) / "val", tmp_path / "photos/test")
    words = ["dataset=image_folder", "dataset.root=photos", "model=mlp", "train.batch_size=8"]
    cli(*words, "train.epochs=1", "data.test=true", f"quantize={mode}", *BOTH, "hydra.run.dir=run")
    run = tmp_path / "run"
    assert mlflow_figures(database) == wandb_figures(run) == expected_figures(run)
    latest = {name: value for _, name, value in mlflow_figures(database)}
    for name in ("accuracy", "test/accuracy"):
        assert latest[f"onnx/{name}"] == result_of(run)["metrics"][name]


def test_every_stage_of_a_script_reaches_both_trackers(cli, database, tmp_path):
    (tmp_path / "experiments/mine").mkdir(parents=True)
    (tmp_path / "experiments/mine/two.py").write_text(
        "def run(settings):\n"
        "    for name in ('first', 'second'):\n"
        "        settings.fit(name, settings.build_model(), epochs=1)\n"
    )
    cli("script", "mine/two", *TINY, "eval.at_start=true", *BOTH, "hydra.run.dir=run")
    run = tmp_path / "run"
    assert mlflow_figures(database) == wandb_figures(run) == expected_figures(run)
    assert (5, "second/accuracy") in [figure[:2] for figure in mlflow_figures(database)]


def files_with_password(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if PASSWORD.encode() in path.read_bytes()]


def test_wandb_collects_no_password(cli, tmp_path):
    url = f"https://me:{PASSWORD}@example.invalid/x?key={PASSWORD}"
    (tmp_path / ".env").write_text("PW=\n")
    identity = ["-c", "user.name=me", "-c", "user.email=me@example.invalid"]
    for words in ["init"], ["remote", "add", "origin", url], ["add", ".env"], ["commit", "-m", "."]:
        subprocess.run(["git", *identity, *words], cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / ".env").write_text(f"PW={PASSWORD}\n")
    (tmp_path / "loud.py").write_text(
        "import os, expframe\n"
        "class Loud(expframe.Callback):\n"
        "    def on_step(self, context, losses):\n"
        "        print(os.environ['PW'])\n"
    )
    # The second note replaces the first, which is then only on the command line.
    words = [*TINY, f"note='{url}'", "note=plain", "callbacks=[wandb]", "hydra.run.dir=run"]
    words += ["+callbacks.loud._target_=loud.Loud"]
    env = {"PW": PASSWORD, "WANDB_API_KEY": PASSWORD, "WANDB_SAVE_CODE": "true"}
    cli(*words, *strike(7, "fail"), status=1, env=env, launcher=[EXPFRAME])
    cli(*words, *strike(7, "fail"), env=env, launcher=[EXPFRAME])
    assert wandb_figures(tmp_path / "run")
    assert files_with_password(tmp_path / "run/wandb") == []
