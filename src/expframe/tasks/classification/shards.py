"""Images with their classes, from shards."""

from dataclasses import dataclass

import numpy as np

from expframe import Sample
from expframe.data.io.decoding import open_image
from expframe.data.shards.classes import ShardsWithClasses, written_class
from expframe.data.shards.index import Summary
from expframe.data.shards.records import Record

_LABELS = ("cls", "label", "labels", "class", "label.txt", "json.label", "json.cls", "json.class")


@dataclass(eq=False, kw_only=True)
class Shards(ShardsWithClasses):
    def _summarize(self, record: Record) -> Summary:
        image, path = (
            record.image(self.image_field),
            record.find("label_field", self.label_field, _LABELS),
        )
        return Summary(
            image, [written_class(record, path, record.get(path))], record.class_names.get(path)
        )

    def _read(self) -> None:
        super()._read()
        by_shard = (
            np.array([self._label_of[text] for text in index.facts.written], np.int32)[
                index.first_classes
            ]
            for index in self._indexes
        )
        self.labels = np.concatenate(list(by_shard))

    def __getitem__(self, index: int) -> Sample:
        image = self.record(index).image(self.image_field)
        return {"image": open_image(image), "label": int(self.labels[index])}
