"""A table of text, and its forms: terminal, Markdown, HTML, LaTeX and CSV."""

import csv
import html
import io
import re
import shutil
from dataclasses import dataclass, field
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

LOG_WIDTH = 120  # where there is no terminal
LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
    **{"±": r"$\pm$", "×": r"$\times$", "*": "{*}", "\n": " "},
}


@dataclass(frozen=True)
class Entry:
    text: str
    aside: str = ""  # the paper's number, shown in brackets
    strong: bool = False
    link: str = ""

    @property
    def suffix(self) -> str:
        return f" ({self.aside})" if self.aside else ""

    def rich(self, stacked: bool) -> Text:
        """`stacked` puts the aside on a line of its own."""
        suffix = self.suffix.replace(" ", "\n", 1) if stacked else self.suffix
        return Text.assemble((self.text, "bold" * self.strong), (suffix, "dim"))


@dataclass(frozen=True)
class Sheet:
    name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[Entry]]
    text_columns: int = 1  # the rest are aligned right
    numbers: list[dict[str, Any]] = field(default_factory=list)  # the rows, for CSV and W&B

    def show(self, wrap: bool = False) -> None:
        """Numbers are never cut: too wide a table is continued below. `wrap` is for words."""
        console = Console(markup=False, highlight=False, width=terminal_width())
        console.print(f"\n{self.title}", style="bold")
        stacked = len(self._blocks(console.width)) > len(self._blocks(console.width, True))
        for columns in [range(len(self.header))] if wrap else self._blocks(console.width, stacked):
            table = Table(
                box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False
            )
            for i in columns:
                side = "left" if i < self.text_columns else "right"
                table.add_column(Text(self.header[i]), justify=side, overflow="fold")
            for row in self.rows:
                own = [row[i] for i in columns]
                table.add_row(*(entry.rich(stacked) for entry in own))
            console.print("", table)
        console.print(f"\n{self.caption}", style="dim")

    def _blocks(self, width: int, stacked: bool = False) -> list[list[int]]:
        def size(entry: Entry) -> int:
            return max(map(cell_len, entry.rich(stacked).plain.split("\n")))

        sizes = [
            2 + max([cell_len(head), *(size(row[i]) for row in self.rows)])
            for i, head in enumerate(self.header)
        ]
        start = list(range(self.text_columns))
        blocks = [start]
        for i in range(self.text_columns, len(sizes)):
            if blocks[-1] != start and sum(sizes[j] for j in [*blocks[-1], i]) > width:
                blocks.append(start)
            blocks[-1] = [*blocks[-1], i]
        return blocks

    def markdown(self) -> str:
        def cell(entry: Entry) -> str:
            text = markdown_text(entry.text)
            text = f"[{text}]({entry.link})" if entry.link else text
            return (f"**{text}**" if entry.strong else text) + markdown_text(entry.suffix)

        rules = ["---" if i < self.text_columns else "--:" for i in range(len(self.header))]
        lines = [map(markdown_text, self.header), rules, *(map(cell, row) for row in self.rows)]
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"{table}\n\n{markdown_text(self.caption)}".rstrip() + "\n"

    def html(self) -> str:
        def cell(tag: str, column: int, entry: Entry) -> str:
            text = html.escape(entry.text)
            text = f'<a href="{html.escape(entry.link)}">{text}</a>' if entry.link else text
            text = f"<b>{text}</b>" if entry.strong else text
            aside = f"<small>{html.escape(entry.suffix)}</small>" if entry.aside else ""
            kind = "n" if column >= self.text_columns else ""
            kind = entry.text if entry.text in ("supported", "fails", "contradicted") else kind
            return f"<{tag}{f' class={kind}' if kind else ''}>{text}{aside}</{tag}>"

        lines = [("th", [Entry(text) for text in self.header]), *(("td", r) for r in self.rows)]
        body = "\n".join(
            f"<tr>{''.join(cell(tag, i, entry) for i, entry in enumerate(row))}</tr>"
            for tag, row in lines
        )
        caption = f"<p class=caption>{html.escape(self.caption)}</p>"
        return f"<div class=scroll><table>\n{body}\n</table></div>\n{caption}"

    def html_section(self, opened: bool) -> str:
        heading = f"<summary>{html.escape(self.title)}</summary>"
        return f"<details{' open' * opened}>{heading}{self.html()}</details>"

    def latex(self, label: str = "") -> str:
        """Too wide a table shrinks to the line."""

        def cell(entry: Entry) -> str:
            text = latex_text(entry.text)
            return (rf"\textbf{{{text}}}" if entry.strong else text) + latex_text(entry.suffix)

        columns = "l" * self.text_columns + "r" * (len(self.header) - self.text_columns)
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table}\centering\small",
            rf"\caption{{{latex_text(f'{self.title}. {self.caption}')}}}",
            rf"\label{{tab:{re.sub(r'[^A-Za-z0-9.]+', '-', label or self.name)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}\toprule",
            " & ".join(map(latex_text, self.header)) + r" \\ \midrule",
            *(" & ".join(map(cell, row)) + r" \\" for row in self.rows),
            r"\bottomrule\end{tabular}}\end{table}",
        ]
        return "\n".join(lines) + "\n"

    @property
    def number_columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.numbers for name in row))

    def csv(self) -> str:
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        columns = self.number_columns
        for row in [columns, *([row.get(name) for name in columns] for row in self.numbers)]:
            writer.writerow(map(_no_formula, row))
        return text.getvalue()


def terminal_width() -> int:
    return shutil.get_terminal_size((LOG_WIDTH, 0)).columns


def markdown_text(text: str) -> str:
    text = html.escape(text.replace("\n", " "), quote=False)
    return re.sub(r"([\\`*|$~]|(?<![^\W_])_|_(?![^\W_])|\](?=\())", r"\\\1", text)


def latex_text(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def _no_formula(value: Any) -> Any:
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value
