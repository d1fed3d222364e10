"""Each type of a detector's errors, against its closed form under COCO's 101 points of recall."""

import numpy as np
import pytest

from expframe.tasks.detection.analysis import analyze_records
from expframe.tasks.detection.error_types import ERROR_TYPES, ap_lost, judge
from expframe.tasks.detection.metrics import Record

OBJECTS = [(0, 0), (100, 0), (200, 0)]  # left and class, of squares of 10 pixels
FOUND = [(0, 0, 0.9), (100, 0, 0.8), (200, 0, 0.7)]
MISTAKES = {
    "background": ([], [(500, 0, 1)], 1 / 4),
    "duplicate": ([], [(1, 0, 0.85)], 67 / 101 / 4),
    "missed": ([(300, 0)], [], 25 / 101),
    "class": ([(300, 0)], [(300, 1, 1)], 25 / 101),
    "place": ([(300, 0)], [(305, 0, 1)], 1 - 76 / 101 * 3 / 4),
    "both": ([(300, 1)], [(300, 1, 1), (305, 0, 1)], 1 / 8),
}


def record_of(objects, found):
    def boxes(rows):
        return np.array([[row[0], 0, 10, 10] for row in rows], float)

    labels, none = np.array([row[1] for row in objects]), np.zeros(len(objects), bool)
    truth = boxes(objects), labels, np.full(len(objects), 100.0), none, none
    columns = (np.array([row[n] for row in found]) for n in (1, 2))
    return Record(None, None, (600, 10), *truth, boxes(found), *columns)


@pytest.mark.parametrize("kind", ERROR_TYPES)
def test_a_known_mistake_costs_its_closed_form_and_no_other_type_does(kind):
    objects, found, cost = MISTAKES[kind]
    record = record_of(OBJECTS + objects, FOUND + found)
    expected = dict.fromkeys(ERROR_TYPES, 0) | {kind: cost}
    assert ap_lost([record], [judge(record)], ["a", "b"]) == pytest.approx(expected, abs=1e-9)


def test_the_threshold_to_deploy_has_the_best_f1():
    record = record_of(OBJECTS, [*FOUND, (500, 0, 0.75), (520, 0, 0.3), (540, 0, 0.2)])
    findings = analyze_records([record], ["a", "b"], 0.4)
    assert findings.sections[0].rows[0][-3:] == [0.7, 3 / 4, 1]
    assert findings.columns == {"errors": [1], "objects": [3], "found": [3], "false": [1]}
