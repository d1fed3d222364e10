"""A run of two stages in one process, as a Python experiment would make it."""

import sys
from pathlib import Path

import expframe
from expframe.engine.experiment import assemble
from expframe.engine.loop import fit
from expframe.engine.optimizers import build_optimizer
from expframe.engine.ranks import Ranks
from expframe.engine.schedules import Cosine
from expframe.engine.weights import copy_weights, weights_sha256
from expframe.runs.folder import RunFolder

config, folder = expframe.compose(*sys.argv[2:]), RunFolder(Path(sys.argv[1]))
folder.path.mkdir(exist_ok=True)
run, objective = assemble(config, folder, Ranks())
for name in ("first", "second"):
    optimizer = build_optimizer(config, objective.parameters_by_name())
    fit(name, objective, run.data.train, optimizer, Cosine(), run)
print(weights_sha256(copy_weights(objective.model)))
