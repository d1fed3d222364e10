"""A sweep's job has the config that its overrides give alone."""

import pytest

from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.sweeps.manifest import expand_grid

RESOLVERS = """from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
OmegaConf.register_new_resolver("job_number", lambda: HydraConfig.get().job.num, replace=True)
"""


@pytest.mark.parametrize(
    "grid",
    [
        ["seed=1,2", "train.clip_norm=1.5,null,2", "note='of ${seed}'"],
        ["optimizer=sgd,adam", "optimizer.lr=0.1,0.2", "+optimizer.fused=true,false"],
        ["optimizer.lr=0.3", "note=a,'${seed}',b"],
        ["seed=1,2", "note='job ${hydra:job.num}'"],
        ["seed=1,2", "note='job ${job_number:}'"],
    ],
)
def test_each_job_is_as_if_composed_alone(tmp_path, grid):
    (tmp_path / "resolvers.py").write_text(RESOLVERS)
    catalog = Catalog([tmp_path])
    jobs = enumerate(Composer(catalog).expand_grid(grid))
    alone = [Composer(catalog).config(overrides, number) for number, overrides in jobs]
    assert [job.config for job in expand_grid(Composer(catalog), grid)] == alone
    assert len(set(map(str, alone))) == len(alone)
