"""A table of text, and its forms: terminal, Markdown, HTML, LaTeX and CSV."""

import csv
import html
import io
import re
import shutil
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

LOG_WIDTH = 120  # where there is no terminal
GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa mu nu xi pi rho sigma tau upsilon "
    "phi chi psi omega"
)
LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "±": r"$\pm$",
    "×": r"$\times$",
    **{unicodedata.lookup(f"greek small letter {name}"): f"$\\{name}$" for name in GREEK.split()},
    "λ": r"$\lambda$",  # Unicode spells it "lamda"
    "*": "{*}",
    "\n": " ",
}
MINUS = re.compile(r"(?<!\w)-(?=\d)")  # LaTeX would set it as a hyphen


@dataclass(frozen=True)
class Entry:
    """One cell of a table."""

    text: str
    aside: str = ""  # what follows in brackets, such as the paper's number
    strong: bool = False
    link: str = ""  # where the text leads, in Markdown
    code: bool = False  # whether the text is a command, in Markdown

    @property
    def suffix(self) -> str:
        """The aside in its brackets, or nothing."""
        return f" ({self.aside})" if self.aside else ""

    def rich(self, stacked: bool) -> Text:
        """The cell for a terminal. `stacked` puts the aside on a line of its own."""
        suffix = self.suffix.replace(" ", "\n", 1) if stacked else self.suffix
        return Text.assemble((self.text, "bold" if self.strong else ""), (suffix, "dim"))

    def width(self, stacked: bool) -> int:
        """The columns that the cell takes in a terminal."""
        return max(cell_len(line) for line in self.rich(stacked).plain.split("\n"))

    def markdown(self) -> str:
        """The cell in Markdown."""
        text = markdown_text(self.text)
        if self.code and self.text:
            text = markdown_code(self.text).replace("|", r"\|")
        if self.link:
            text = f"[{text}]({self.link})"
        if self.strong:
            text = f"**{text}**"
        return text + markdown_text(self.suffix)

    def latex(self) -> str:
        """The cell in LaTeX."""
        text = latex_text(self.text)
        if self.strong:
            text = rf"\textbf{{{text}}}"
        return text + latex_text(self.suffix)


@dataclass(frozen=True)
class Sheet:
    """A finished table, which knows nothing of records."""

    name: str  # the end of its files' names
    title: str
    caption: str
    header: list[str]
    rows: list[list[Entry]]
    text_columns: int = 1  # these are aligned left, and the rest hold numbers
    numbers: list[dict[str, Any]] = field(default_factory=list)  # the rows for CSV and W&B

    def show(self, wrap: bool = False) -> None:
        """Print the table. One that is too wide continues below, or with `wrap` wraps its words."""
        console = plain_console()
        console.print(f"\n{self.title}", style="bold")
        side_by_side = self._blocks(console.width, stacked=False)
        stacked = len(self._blocks(console.width, stacked=True)) < len(side_by_side)
        blocks = [range(len(self.header))] if wrap else self._blocks(console.width, stacked)
        for columns in blocks:
            console.print("", self._rich_table(columns, stacked))
        console.print(f"\n{self.caption}", style="dim")

    def _rich_table(self, columns: Sequence[int], stacked: bool) -> Table:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
        for column in columns:
            side = "left" if column < self.text_columns else "right"
            table.add_column(Text(self.header[column]), justify=side, overflow="fold")
        for row in self.rows:
            table.add_row(*(row[column].rich(stacked) for column in columns))
        return table

    def _blocks(self, width: int, stacked: bool) -> list[list[int]]:
        """The columns, in groups that fit the width. Each group starts with the text columns."""
        widths = []
        for column, heading in enumerate(self.header):
            cells = [row[column].width(stacked) for row in self.rows]
            widths.append(2 + max([cell_len(heading), *cells]))
        blocks = [list(range(self.text_columns))]
        for column in range(self.text_columns, len(widths)):
            has_numbers = len(blocks[-1]) > self.text_columns
            if has_numbers and sum(widths[i] for i in blocks[-1]) + widths[column] > width:
                blocks.append(list(range(self.text_columns)))
            blocks[-1].append(column)
        return blocks

    def markdown(self) -> str:
        """The table and its caption in Markdown."""
        rows = [[entry.markdown() for entry in row] for row in self.rows]
        table = markdown_table(list(map(markdown_text, self.header)), rows, self.text_columns)
        return f"{table}\n\n{markdown_text(self.caption)}".rstrip() + "\n"

    def latex(self, label: str) -> str:
        """The table as a LaTeX float. One that is too wide shrinks to the line."""
        columns = "l" * self.text_columns + "r" * (len(self.header) - self.text_columns)
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table}\centering\small",
            rf"\caption{{{latex_text(f'{self.title}. {self.caption}')}}}",
            rf"\label{{tab:{re.sub(r'[^A-Za-z0-9.]+', '-', label)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}\toprule",
            " & ".join(map(latex_text, self.header)) + r" \\ \midrule",
            *map(self._latex_row, self.rows),
            r"\bottomrule\end{tabular}}\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def _latex_row(self, row: list[Entry]) -> str:
        cells = [entry.latex() for entry in row]
        numbers = [MINUS.sub("$-$", cell) for cell in cells[self.text_columns :]]
        return " & ".join(cells[: self.text_columns] + numbers) + r" \\"

    @property
    def number_columns(self) -> list[str]:
        """The names in `numbers`, in the order in which they first appear."""
        return list(dict.fromkeys(name for row in self.numbers for name in row))

    def csv(self) -> str:
        """The table's `numbers` as CSV."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        columns = self.number_columns
        writer.writerow(map(_no_formula, columns))
        for row in self.numbers:
            writer.writerow(_no_formula(row.get(name)) for name in columns)
        return text.getvalue()


def plain_console() -> Console:
    """A console as wide as the terminal, which prints text as it is."""
    width = shutil.get_terminal_size((LOG_WIDTH, 0)).columns
    return Console(markup=False, highlight=False, width=width)


def markdown_table(header: list[str], rows: list[list[str]], text_columns: int = 1) -> str:
    """A table of cells that are in Markdown already."""
    rules = ["---" if column < text_columns else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rules, *rows))


def markdown_text(text: str) -> str:
    """Escape a text, so that Markdown shows it as it is, on one line."""
    text = html.escape(text.replace("\n", " "), quote=False)
    return re.sub(r"([\\`*|$~]|(?<![^\W_])_|_(?![^\W_])|\](?=\())", r"\\\1", text)


def markdown_code(text: str) -> str:
    """A text as code in Markdown, on one line. Backticks in it can't end the code early."""
    text = text.replace("\n", " ")
    if "`" not in text:
        return f"`{text}`"
    fence = "`" * (text.count("`") + 1)
    return f"{fence} {text} {fence}"


def latex_text(text: str) -> str:
    """Escape a text, so that LaTeX shows it as it is."""
    return text.translate(str.maketrans(LATEX))


def _no_formula(value: Any) -> Any:
    """Keep a spreadsheet from running a text as a formula."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value
