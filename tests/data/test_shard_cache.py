"""The cache's budget, while many fetch at once."""

import gzip
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from shard_files import cached_mb

from expframe.data.shards.cache import FOLDER_VARIABLE, ShardCache
from expframe.data.shards.formats import Tar
from expframe.data.shards.store import look_up

PACKED = gzip.compress(random.Random(0).randbytes(1000))


@pytest.fixture
def fetch_ahead(tmp_path, monkeypatch):
    """Fetches a shard of 1,000 bytes, which does not compress, and gives the cache's size."""
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    cache = ShardCache(budget=6000)

    def fetch_ahead(number, kind=None, scheme=""):
        (path := tmp_path / f"{number}.tar.gz").write_bytes(PACKED)
        shard = look_up(f"{scheme}{path}").with_copy_size(1000)
        if pin := cache.fetch(shard, kind or Tar(), is_needed=False):
            pin.release()
        return cached_mb(cache.folder)

    return fetch_ahead


def test_a_copy_is_counted_while_it_gets_its_final_name(fetch_ahead):
    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(fetch_ahead, range(3000))) == 0.006


def test_a_compressed_download_is_counted_beside_its_copy(fetch_ahead):
    sizes = []

    class Watched(Tar):
        def unpack(self, name, source, copy):
            super().unpack(name, source, copy)
            copy.flush()
            sizes.append(cached_mb(source.parent))

    for number in range(8):
        fetch_ahead(number, Watched(), "file://")
    assert 0.005 < max(sizes) <= 0.006
