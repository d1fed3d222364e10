"""A verdict as rows and sentences, and as files for CI: JUnit XML and Markdown."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree import ElementTree

from expframe.runs.markup import format_cell, markdown_list, markdown_table, markdown_text
from expframe.runs.result import Comparison, Verdict
from expframe.utils.files import write_atomically
from expframe.utils.nested import describe_change

COLUMNS = ["epoch", "name", "expected", "measured", "limit", "detects a drop of", "verdict"]


def verdict_rows(verdict: Verdict, with_curves: bool) -> list[list[str]]:
    """Every metric of the judged epoch and, `with_curves`, the tested ones of earlier epochs."""
    comparisons = verdict["comparisons"]
    tested = {c["name"] for c in comparisons if c["limit"] is not None and with_curves}
    return [
        _row(c)
        for c in comparisons
        if c["epoch"] == comparisons[-1]["epoch"] or c["name"] in tested or not c["passed"]
    ]


def verdict_notes(verdict: Verdict) -> Iterator[str]:
    yield f"The rule is {verdict['rule']}."
    if len(seeds := verdict["seeds"]) > 1:
        yield f"The figures are means over the seeds {', '.join(map(str, seeds))}."
    for key, (old, new) in verdict["changed"].items():
        yield f"Changed since the baseline: {describe_change(key, old, new)}"
    yield from verdict["notes"]


def write_summaries(folder: Path, outcomes: Mapping[str, Verdict | str]) -> None:
    """`outcomes` has each run's verdict, or the error that kept it from having one, by name."""
    sections = (_markdown(name, outcome) for name, outcome in outcomes.items())
    write_atomically(folder / "gate.md", "\n".join(sections))
    suites = ElementTree.Element("testsuites")
    suites.extend(_suite(name, outcome) for name, outcome in outcomes.items())
    ElementTree.indent(suites)
    text = ElementTree.tostring(suites, "unicode")
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]", "?", text)  # XML cannot hold these
    write_atomically(folder / "gate.xml", f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n')


def outcome_of(c: Comparison) -> str:
    if not c["passed"]:
        return "in doubt" if c.get("in_doubt") else "too noisy" if c.get("too_noisy") else "FAILED"
    return "better" if c["improved"] else "passed" if c["limit"] is not None else ""


def _row(c: Comparison) -> list[str]:
    numbers = c["expected"], c["measured"], c["limit"], c["detectable"]
    cells = c["epoch"] or None, c["name"], *numbers, outcome_of(c)
    return list(map(format_cell, cells))


def _markdown(name: str, outcome: Verdict | str) -> str:
    if isinstance(outcome, str):
        return f"### {markdown_text(name)}: no verdict\n\n{markdown_text(outcome)}\n"
    heading = f"### {markdown_text(name)}: the gate {'passed' if outcome['passed'] else 'FAILED'}"
    rows = verdict_rows(outcome, with_curves=False)
    table = f"{markdown_table(COLUMNS, rows)}\n" if rows else ""
    return f"{heading}\n\n{table}{markdown_list([*outcome['failures'], *verdict_notes(outcome)])}"


def _suite(name: str, outcome: Verdict | str) -> ElementTree.Element:
    """A gate is one JUnit test, since the false alarm rate is for the gate as a whole."""
    failed = not isinstance(outcome, str) and not outcome["passed"]
    counts = {"failures": str(int(failed)), "errors": str(int(isinstance(outcome, str)))}
    suite = ElementTree.Element("testsuite", counts, name=name, tests="1")
    case = ElementTree.SubElement(suite, "testcase", classname="expframe.gate", name=name)
    if isinstance(outcome, str):
        ElementTree.SubElement(case, "error", message=outcome.partition("\n")[0]).text = outcome
        return suite
    if failed:
        ElementTree.SubElement(case, "failure", message="; ".join(outcome["failures"]))
    rows = ["\t".join(row) for row in [COLUMNS, *verdict_rows(outcome, with_curves=False)]]
    ElementTree.SubElement(case, "system-out").text = "\n".join([*rows, *verdict_notes(outcome)])
    return suite
