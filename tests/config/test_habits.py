"""What users of Hydra expect."""

import hydra
import pytest
import yaml
from harness import TINY, result_of
from release.manuals import TODAY

import expframe


@pytest.fixture
def compose(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compose(*overrides, **files):
        for name, text in files.items():
            (file := tmp_path / "conf" / f"{name.replace('__', '/')}.yaml").parent.mkdir(
                parents=True, exist_ok=True
            )
            file.write_text(text)
        return expframe.compose(*overrides)

    return compose


def test_the_manuals_config_folder(cli, tmp_path, make_photos):
    TODAY.save(tmp_path, "conf/config.yaml", "conf/resolvers.py")
    (words,), photos = TODAY.commands("habits"), make_photos()
    callback = (
        "+callbacks.a={_target_:measures.WritesToFolder,file:'${hydra:runtime.output_dir}/seed'}"
    )
    cli(*words, callback, "hydra.sweep.dir=jobs")
    for job in "01":
        config = yaml.safe_load((tmp_path / "jobs" / job / "config.yaml").read_text())
        assert (config["dataset"]["root"], config["train"]["batch_size"]) == (str(photos), 16)
        assert "paths" not in config
        assert result_of(tmp_path / "jobs" / job)["note"] == f"job {job}"
        assert (tmp_path / "jobs" / job / "seed").read_text() == job
    assert "seeds" in (report := cli("report", "jobs")) and "callbacks" not in report


@pytest.mark.parametrize(
    "words",
    [
        ["+paths.data=/x", "note=${paths.data}"],
        ["+data.dir=/x", "note=${data.dir}"],
        ["+a.b=/x", "+a.c=${.b}", "note=${oc.select:a.c,no}"],
        ["+which=one", "+roots={one:/x,two:/y}", "note='${roots.${which}}'"],
    ],
)
def test_a_key_of_ones_own_is_accepted_when_it_is_used(compose, words):
    assert compose(*words).note == "/x"


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["+paths.data=/x"], "Unknown key 'paths.data'"),
        (["+paths.data=/x", "+paths.dta=/y", "note=${paths.data}"], "Did you mean 'paths.data'"),
        (["+train.epoch=3", "+script.options.a=${train}"], "Unknown key 'train.epoch'"),
        (["note=${thrice:3}"], "conf/resolvers.py"),
        (["init.weights=${hydra:runtime.output_dir}/a"], "before the run's folder is made"),
    ],
)
def test_a_typo_is_still_caught(compose, words, told):
    with pytest.raises(expframe.InputError, match=told):
        compose(*words)


def test_a_key_may_serve_a_choice_that_is_not_picked(compose):
    files = {"config": "paths:\n  other: ???\n", "dataset__other": "root: ${paths.other}\n"}
    assert compose(**files).dataset["task"] == "classification"
    with pytest.raises(expframe.InputError, match="no interpolation here uses it"):
        compose("paths.other=/typed")
    with pytest.raises(expframe.InputError, match=r"Unknown key 'paths\.other'"):
        compose(config="paths: {other: /x}", dataset__other="# root: ${paths.other}\n")


def test_ones_own_config_beats_the_model_and_loses_to_the_experiment(compose):
    own = "defaults:\n  - _self_\n  - model: mlp\n  - override /optimizer: adam\n  - site: home\n"
    files = {
        "config": f"{own}train: {{epochs: 7}}\nnote: ${{site.name}}",
        "site__home": "name: at home",
    }
    config = compose(**files)
    assert config.model["_target_"].endswith("MLP")
    assert (config.optimizer["_target_"], config.note) == ("torch.optim.Adam", "at home")
    assert compose("model=resnet9").train.epochs == 7
    config = compose("experiment=demo_depth", "optimizer=sgd")
    assert (config.task["name"], config.train.epochs) == ("depth", 3)
    assert config.optimizer["_target_"] == "torch.optim.SGD"
    last = "defaults:\n  - experiment: demo_depth\n  - _self_\ntrain: {epochs: 7}"
    assert (compose(config=last).task["name"], compose().train.epochs) == ("depth", 7)


def test_a_hydra_programs_folder_is_not_read(compose):
    with pytest.raises(expframe.InputError, match=r"conf/config\.yaml"):
        compose(config="database: postgres")
    with hydra.initialize(version_base=None):
        assert compose().task["name"] == "classification"


def test_a_stored_runs_verbs_run_nothing_from_a_strangers_folder(cli, tmp_path, unbroken):
    (tmp_path / "conf/dataset").mkdir(parents=True)
    (tmp_path / "conf/resolvers.py").write_text("open('ran', 'w')")
    (tmp_path / "conf/dataset/shapes.yaml").write_text("_target_: os.mkdir\npath: ran")
    (tmp_path / "conf/expframe_stored.yaml").write_text("broken: [")
    cli("list")
    cli("--help")
    cli("eval", unbroken)
    cli("fork", unbroken, "train.epochs=3", "train.max_steps=11")
    assert "add --trust" in cli("eval", unbroken, "dataset=shapes", status=2)
    assert not (tmp_path / "ran").exists()
    (tmp_path / "conf/expframe_stored.yaml").unlink()
    cli("eval", unbroken, "--trust")
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=4"], "-m launch.jobs=4"),
        (
            [
                "hydra/launcher=submitit_slurm",
                "hydra.launcher.partition=gpu",
                "hydra.launcher.tasks_per_node=4",
            ],
            "-m hydra/launcher=slurm hydra.launcher.partition=gpu\nFor tasks_per_node, set ranks",
        ),
    ],
)
def test_hydras_launchers_are_answered(cli, words, told):
    assert told in cli("-m", *TINY, *words, status=2)
