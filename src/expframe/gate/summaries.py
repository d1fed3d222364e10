"""A verdict as rows and sentences, and as files for CI: JUnit XML and Markdown."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree import ElementTree

from expframe.runs.markup import markdown_table, markdown_text, shown
from expframe.runs.result import Comparison, Verdict
from expframe.utils.files import write_atomically

COLUMNS = ["epoch", "name", "expected", "measured", "limit", "detects a drop of", "verdict"]


def rows_of(verdict: Verdict, with_curves: bool) -> list[list[str]]:
    """Every figure of the judged epoch and, with the curves, the tested ones at earlier epochs."""
    comparisons = verdict["comparisons"]
    tested = {c["name"] for c in comparisons if c["limit"] is not None and with_curves}
    return [
        list(map(shown, (c["epoch"] or None, c["name"], *_numbers(c), _outcome(c))))
        for c in comparisons
        if c["epoch"] == comparisons[-1]["epoch"] or c["name"] in tested or not c["passed"]
    ]


def sentences_of(verdict: Verdict) -> Iterator[str]:
    yield f"The rule is {verdict['rule']}."
    for key, (old, new) in verdict["changed"].items():
        yield f"Changed since the baseline: {key}: {old} -> {new}"
    yield from verdict["notes"]


def write_summaries(folder: Path, outcomes: Mapping[str, Verdict | str]) -> None:
    """By name, each run's verdict, or the error that kept it from having one."""
    sections = (_markdown(name, outcome) for name, outcome in outcomes.items())
    write_atomically(folder / "gate.md", "\n".join(sections))
    suites = ElementTree.Element("testsuites")
    suites.extend(_suite(name, outcome) for name, outcome in outcomes.items())
    ElementTree.indent(suites)
    text = ElementTree.tostring(suites, "unicode")
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]", "?", text)  # XML cannot hold these
    write_atomically(folder / "gate.xml", f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n')


def _numbers(c: Comparison) -> tuple[float | None, ...]:
    return c["expected"], c["measured"], c["limit"], c["detectable"]


def _outcome(c: Comparison) -> str:
    if not c["passed"]:
        return "FAILED"
    return "better" if c["improved"] else "passed" if c["limit"] is not None else ""


def _markdown(name: str, outcome: Verdict | str) -> str:
    if isinstance(outcome, str):
        return f"### {markdown_text(name)}: no verdict\n\n{markdown_text(outcome)}\n"
    points = [*outcome["failures"], *sentences_of(outcome)]
    return "\n".join(
        [
            f"### {markdown_text(name)}: the gate {'passed' if outcome['passed'] else 'FAILED'}\n",
            markdown_table(COLUMNS, rows_of(outcome, with_curves=False)),
            *(f"- {markdown_text(point)}" for point in points),
            "",
        ]
    )


def _suite(name: str, outcome: Verdict | str) -> ElementTree.Element:
    """One test a gate, as it has one rate of false alarms."""
    failed = not isinstance(outcome, str) and not outcome["passed"]
    counts = {"failures": str(int(failed)), "errors": str(int(isinstance(outcome, str)))}
    suite = ElementTree.Element("testsuite", counts, name=name, tests="1")
    case = ElementTree.SubElement(suite, "testcase", classname="expframe.gate", name=name)
    if isinstance(outcome, str):
        ElementTree.SubElement(case, "error", message=outcome.partition("\n")[0]).text = outcome
        return suite
    if failed:
        ElementTree.SubElement(case, "failure", message="; ".join(outcome["failures"]))
    rows = ["\t".join(row) for row in [COLUMNS, *rows_of(outcome, with_curves=False)]]
    ElementTree.SubElement(case, "system-out").text = "\n".join([*rows, *sentences_of(outcome)])
    return suite
