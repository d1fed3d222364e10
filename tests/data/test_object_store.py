"""Training on shards behind an S3 server, with a cache that holds a quarter of them."""

import functools
import http.server
import shutil
import signal
import threading
import time
from collections import Counter

import pytest
from harness import checkpoints_of, outcome_of, result_of, strike, wait_until
from object_store import ObjectStore
from shard_files import (
    ON_SHARDS,
    cached_mb,
    noise,
    size_in_mb,
    write_cifar,
    write_noise,
    write_shards,
)

WINDOW = ["sampler=shard_window", "sampler.window=3", "train.shards=4"]


@pytest.fixture
def store(monkeypatch, tmp_path):
    store = ObjectStore()
    for name, value in (store.environment | {"XDG_CACHE_HOME": tmp_path / "cache"}).items():
        monkeypatch.setenv(name, str(value))
    yield store
    store.stop()


@pytest.fixture
def recipe(store, tmp_path, request):
    """Twenty-four shards of one size, of which the cache holds six."""
    url = store.upload(write_noise(tmp_path / "data", 264, 22), f"bucket{id(request)}")
    quarter = size_in_mb(tmp_path / "data") / 4 + 1e-6
    return [*ON_SHARDS, *WINDOW, f"dataset.root={url}", f"data.shard_cache_mb={quarter}"]


@pytest.fixture
def expected(cli, recipe, tmp_path):
    cli(*recipe, "dataset.root=data", "hydra.run.dir=local")
    return outcome_of(tmp_path / "local")


def run_and_watch(start, store, tmp_path, name, words):
    """The most fetches of one shard in two epochs from a cold cache, and the cache's peak size."""
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    store.fetches.clear()
    command, peak = (
        start(*words, f"hydra.run.dir={name}", prelude="watchers:note_samples"),
        0,
    )
    while not command.has_ended():
        peak = max(peak, cached_mb(tmp_path / "cache/expframe/shards"))
        time.sleep(0.05)
    command.wait()
    return max(Counter(store.fetches).values()), peak


def times_read(tmp_path):
    """How many samples were read how often."""
    files = list(tmp_path.glob("samples-*"))
    counts = Counter(name for file in files for name in file.read_text().split())
    for file in files:
        file.unlink()
    return Counter(counts.values())


@pytest.mark.long
def test_a_store_gives_the_hash_of_a_disk(start, cli, store, recipe, expected, tmp_path):
    words = [*recipe, "ranks=2", "train.workers=1"]
    fetches, peak = run_and_watch(start, store, tmp_path, "run", words)
    assert outcome_of(tmp_path / "run") == expected
    assert result_of(tmp_path / "run")["data"] == result_of(tmp_path / "local")["data"]
    assert fetches == 3  # for the index, and once in each epoch
    assert peak <= size_in_mb(tmp_path / "data") / 4 + 1e-6

    full_shuffle = [word for word in recipe if not word.startswith("sampler")]
    assert "sampler=shard_window sampler.window=4" in cli(*full_shuffle, status=2)
    assert "There is no s3://nothing" in cli(*recipe, "dataset.root=s3://nothing", status=2)


@pytest.mark.long
def test_real_cifar_has_one_hash_however_it_is_read(start, cli, store, cifar_root, tmp_path):
    url = store.upload(write_cifar(cifar_root, tmp_path / "data"), "cifar")
    quarter = size_in_mb(tmp_path / "data") / 4
    recipe = [*ON_SHARDS, *WINDOW, f"dataset.root={url}", f"data.shard_cache_mb={quarter}"]
    recipe += ["model=resnet9", "model.width=4", "transforms.size=32", "train.batch_size=200"]
    for ranks, workers in [(1, 0), (2, 2), (4, 0)]:
        words = [*recipe, f"ranks={ranks}", f"train.workers={workers}"]
        fetches, peak = run_and_watch(start, store, tmp_path, str(ranks), words)
        read, hashed = times_read(tmp_path), outcome_of(tmp_path / str(ranks))["weights_sha256"]
        print(
            f"{ranks} ranks, {workers} workers: {hashed:.12}, at most {fetches} fetches,", end=" "
        )
        print(f"{peak:.2f} of {quarter:.2f} MB, samples by times read {dict(read)}")
        assert outcome_of(tmp_path / str(ranks)) == outcome_of(tmp_path / "1")
        assert fetches <= 3 and peak <= quarter
        assert read == {2: 5000 - 16, 2 + ranks: 16}  # each rank first looks at the channels of 16

    killed = [*recipe, "checkpoint.every_steps=4", "hydra.run.dir=killed"]
    cli(*killed, *strike(9, "kill_run"), "ranks=2", status=-9)
    shutil.rmtree(tmp_path / "cache/expframe/shards")  # as on another machine
    second = start("resume", "killed", "ranks=4", "train.workers=2")
    wait_until(lambda: "epoch 1/2" in second.output)
    second.kill_all()
    second.wait(-9)
    cli("resume", "killed", "ranks=1")
    assert outcome_of(tmp_path / "killed") == outcome_of(tmp_path / "1")


@pytest.mark.long
def test_a_transports_own_retries_leave_the_generators_alone(cli, store, recipe, tmp_path):
    """botocore draws its pauses from Python's global generator."""
    (tmp_path / "mine.py").write_text(
        "import random, time\n"
        "def dim(image):\n"
        "    time.sleep(0.01)\n"
        "    return image.point([int(n * random.random()) for n in range(256)] * 3)\n"
    )
    steps = "[{_target_:mine.dim,_partial_:true},{_target_:expframe.data.transforms.Normalize}]"
    words = [*recipe, f"transforms.train={steps}", "train.max_steps=16"]
    cli(*words, "hydra.run.dir=calm")
    store.fetches.clear()
    store.is_busy = True
    cli(*words, "hydra.run.dir=busy")
    assert len(store.fetches) > len(set(store.fetches))
    assert outcome_of(tmp_path / "busy") == outcome_of(tmp_path / "calm")


def lose_store_after(step, start, store, words, tmp_path, at_once=True):
    quick = {"AWS_MAX_ATTEMPTS": "1"} if at_once else {}  # without botocore's own tries
    command = start(*words, *strike(step, "await_go"), "hydra.run.dir=run", env=quick)
    wait_until(lambda: (tmp_path / "run/struck").exists() or command.has_ended())
    store.stop()
    (tmp_path / "run/go").touch()
    return command


@pytest.mark.long
def test_a_store_that_is_away_for_ten_seconds(start, store, recipe, expected, tmp_path):
    command = lose_store_after(6, start, store, [*recipe, "ranks=2"], tmp_path, at_once=False)
    time.sleep(10)
    assert not command.has_ended()
    store.start()
    command.wait()
    assert outcome_of(tmp_path / "run") == expected


@pytest.mark.long
@pytest.mark.parametrize(("step", "split"), [(6, "train"), (32, "val")])
def test_a_store_that_is_gone(start, cli, store, recipe, expected, tmp_path, step, split):
    """An epoch has 33 steps. After the last, the other rank would fetch for the evaluation."""
    words = [*recipe, "ranks=2", "train.workers=1", "data.retries=1"]
    output = lose_store_after(step, start, store, words, tmp_path).wait(1).output
    assert f"/{split}/0" in output.rpartition("Cannot read the shard s3://")[2]
    assert "in 2 tries" in output and "Traceback" not in output
    saved = int(output.partition("Saved after step ")[2].split()[0])
    assert saved >= step and str(saved) in checkpoints_of(tmp_path / "run")[-1].name
    store.start()
    cli("resume", "run", "ranks=1")
    assert outcome_of(tmp_path / "run") == expected


def test_a_signal_ends_the_wait_for_a_store(start, store, recipe, tmp_path):
    command = lose_store_after(6, start, store, [*recipe, "ranks=2"], tmp_path)
    wait_until(lambda: "Trying again" in command.output)
    command.processes()[0].send_signal(signal.SIGTERM)
    assert "Saved after step" in command.wait(143).output
    store.start()


def test_a_shard_that_was_replaced_stops_a_resume(cli, store, recipe, tmp_path):
    cli(*recipe, *strike(6, "interrupt"), "hydra.run.dir=run", status=130)
    write_shards(tmp_path / "new/train", noise(12, 5), 1)
    store.upload(tmp_path / "new", recipe[-2].partition("//")[2])
    output = cli("resume", "run", status=2)
    assert "Indexing: 1 shards" in output and "The data (train) is not what" in output


def test_a_web_server_with_and_without_a_listing(cli, recipe, expected, tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "data")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"dataset.root=http://127.0.0.1:{server.server_port}"
        cli(*recipe, root, "dataset.val_shards='val/{000..001}.tar'", "hydra.run.dir=run")
        server.shutdown()
    assert outcome_of(tmp_path / "run") == expected
