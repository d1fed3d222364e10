"""Images with their depth maps, from shards."""

from dataclasses import dataclass
from typing import Any

from expframe.data.io.member import Member
from expframe.data.shards.dataset import ShardDataset
from expframe.data.shards.index import Summary
from expframe.data.shards.records import Record
from expframe.tasks.depth.depth_files import DepthFiles
from expframe.utils.digests import digest_of

_DEPTHS = ("depth", "depth_map", "depthmap", "npy", "pfm")


@dataclass(eq=False, kw_only=True)
class Shards(ShardDataset, DepthFiles):
    def _summarize(self, record: Record) -> Summary:
        pair: Any = self._pair(record)
        self._with_one_view(pair)
        return Summary(pair[0])

    def _read(self) -> None:
        self.fingerprint = digest_of(self.fingerprint, self.scale, self.focal_baseline)
        self._probe_units()

    def _pair_at(self, index: int) -> Any:
        return self._pair(self.record(index))

    def _pair(self, record: Record) -> tuple[Member, Member]:
        depth = record.find_file("label_field", self.label_field, _DEPTHS)
        return record.image(self.image_field, apart_from=depth), record.fields[depth]
