"""Why detections are wrong, and how much AP50 each cause costs (TIDE: Bolya et al., ECCV 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from expframe.tasks.detection.metrics import Array, Record, coco_metrics

RIGHT, IGNORED = "right", "ignored"
ERROR_TYPES = {
    "class": "on an object, with the wrong class",
    "place": "of the right class, with an IoU from 0.1 to 0.5",
    "both": "of the wrong class and badly placed",
    "duplicate": "on an object that a better detection has",
    "background": "with an IoU under 0.1 with every object",
    "missed": "an object that no detection is near",
}
_FOREGROUND_IOU, _BACKGROUND_IOU = 0.5, 0.1
_OF_OBJECTS = ("boxes", "labels", "areas", "crowd", "difficult")


@dataclass(frozen=True)
class Judgement:
    kinds: Array  # of each detection: RIGHT, IGNORED, or a type of error
    objects: Array  # the one that each is meant for, or -1
    counts: Array  # whether each object is scored, as no crowd or difficult one is

    @property
    def missed(self) -> Array:
        return self.counts & ~np.isin(np.arange(len(self.counts)), self.objects)


def judge(record: Record) -> Judgement:
    """Detections take objects from the best score down, as in COCO's evaluation."""
    counts, ious = ~(record.crowd | record.difficult), _ious(record)
    is_alike = record.predicted_labels[:, None] == record.labels
    # A last column of zeros stands for "no object".
    own, other, ignored = (
        np.pad(ious * mask, ((0, 0), (0, 1)))
        for mask in (is_alike & counts, ~is_alike & counts, is_alike & ~counts)
    )
    kinds, objects = np.full(len(ious), "both", object), np.full(len(ious), -1)
    is_free = np.ones(own.shape[1], bool)
    for n in np.argsort(-record.predicted_scores, kind="stable"):
        if (free := own[n] * is_free).max() >= _FOREGROUND_IOU:
            kinds[n], objects[n] = RIGHT, free.argmax()
            is_free[objects[n]] = False
        elif ignored[n].max() >= _FOREGROUND_IOU:
            kinds[n] = IGNORED
        elif _BACKGROUND_IOU <= own[n].max() < _FOREGROUND_IOU:
            kinds[n], objects[n] = "place", own[n].argmax()
        elif other[n].max() >= _FOREGROUND_IOU:
            kinds[n], objects[n] = "class", other[n].argmax()
        elif own[n].max() >= _FOREGROUND_IOU:
            kinds[n] = "duplicate"
        elif other[n].max() < _BACKGROUND_IOU:
            kinds[n] = "background"
    return Judgement(kinds, objects, counts)


def ap_lost(
    records: Sequence[Record], judgements: Sequence[Judgement], classes: Sequence[str]
) -> dict[str, float | None]:
    """By how much AP50 would rise if one type of error alone were mended. None if no object would
    be left to score."""
    before, lost = coco_metrics(records, classes)[0]["ap50"], dict[str, float | None]()
    for kind in ERROR_TYPES:
        mended = [_mended(*pair, kind) for pair in zip(records, judgements, strict=True)]
        has_objects = any((~(record.crowd | record.difficult)).any() for record in mended)
        lost[kind] = coco_metrics(mended, classes)[0]["ap50"] - before if has_objects else None
    return lost


def _mended(record: Record, judgement: Judgement, kind: str) -> Record:
    """The best detection that is meant for a free object gets its box and class. Others go."""
    if kind == "missed":
        return replace(
            record, **{key: getattr(record, key)[~judgement.missed] for key in _OF_OBJECTS}
        )
    boxes, labels = record.predicted_boxes.copy(), record.predicted_labels.copy()
    is_kept, taken = judgement.kinds != kind, {-1, *judgement.objects[judgement.kinds == RIGHT]}
    for n in np.argsort(-record.predicted_scores, kind="stable"):
        if not is_kept[n] and (meant := judgement.objects[n]) not in taken:
            boxes[n], labels[n], is_kept[n] = record.boxes[meant], record.labels[meant], True
            taken.add(meant)
    return replace(
        record,
        predicted_boxes=boxes[is_kept],
        predicted_labels=labels[is_kept],
        predicted_scores=record.predicted_scores[is_kept],
    )


def _ious(record: Record) -> Array:
    """(detections, objects). With a crowd, it is the share of the detection that lies inside."""
    found, true = record.predicted_boxes[:, None], record.boxes[None]
    low = np.maximum(found[..., :2], true[..., :2])
    high = np.minimum(found[..., :2] + found[..., 2:], true[..., :2] + true[..., 2:])
    shared, area = (high - low).clip(min=0).prod(axis=2), found[..., 2:].prod(axis=2)
    union = np.where(record.crowd, area, area + true[..., 2:].prod(axis=2) - shared)
    return np.asarray(shared / union.clip(min=1e-12))
