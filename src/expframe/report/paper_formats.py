"""A paper's table as LaTeX and as Markdown."""

import re
from itertools import accumulate
from pathlib import Path

from expframe.errors import InputError
from expframe.report.paper import PaperTable
from expframe.runs.markup import latex_text, markdown_text
from expframe.runs.overwriting import require_replaceable
from expframe.utils.files import read_text, write_atomically


def paper_as_latex(table: PaperTable) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    widths = [len(metrics) for _, metrics in table.benchmarks]
    spans = [
        rf"\multicolumn{{{len(m)}}}{{c}}{{{latex_text(title)}}}" for title, m in table.benchmarks
    ]
    starts = accumulate(widths, initial=2)
    rules = (rf"\cmidrule(lr){{{at}-{at + n - 1}}}" for at, n in zip(starts, widths, strict=False))
    titles = [latex_text(title) for _, metrics in table.benchmarks for title in metrics]
    lines = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", r"\centering"]
    lines += [
        rf"\caption{{{latex_text(table.caption)}}}",
        rf"\begin{{tabular}}{{l{'c' * len(titles)}}}",
    ]
    lines += [
        r"\toprule",
        line(["", *spans]),
        " ".join(rules),
        line(["Method", *titles]),
        r"\midrule",
    ]
    for name, figures in table.rows.items():
        texts = ((latex_text(figure.text), figure.is_best) for figure in figures)
        lines.append(line([latex_text(name), *(rf"\textbf{{{t}}}" if b else t for t, b in texts)]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def paper_as_markdown(table: PaperTable) -> str:
    titles = [f"{title} {metric}" for title, metrics in table.benchmarks for metric in metrics]
    rows = [["Method", *map(markdown_text, titles)], ["---", *["--:"] * len(titles)]]
    for name, figures in table.rows.items():
        rows.append(
            [markdown_text(name), *(f"**{f.text}**" if f.is_best else f.text for f in figures)]
        )
    lines = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([markdown_text(table.caption), "", *lines, ""])


_RENDERERS = {".md": paper_as_markdown, ".tex": paper_as_latex}
# Each pattern spans the whole file, so that a paper that holds such a table is not taken for one.
_PATTERNS = {
    ".md": r".*column is bold\.\n\n(\|.*\|\n)+",
    ".tex": r"% .*\n\\begin.table.\n.*\n.*column is bold\..\n((?!\\end.table).*\n)+\\end.table.\n",
}


def write_paper_table(table: PaperTable, path: Path, overwrite: bool) -> None:
    if (suffix := path.suffix.lower()) not in _RENDERERS:
        raise InputError(f"--out {path}: end the name of a paper's table with .md or .tex.")

    def is_table(file: Path) -> bool:
        return re.fullmatch(_PATTERNS[suffix], read_text(file)) is not None

    require_replaceable(path, "table", is_table, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, _RENDERERS[suffix](table).encode(errors="backslashreplace"))
