from pathlib import Path

from sewa.bench.report.front.web import report
from sewa.bench.report.sheet import Entry, Sheet

TEXT = r"=<b>a_b|50%&\x"
SHEET = Sheet("", TEXT, TEXT, [TEXT], [[Entry(TEXT)]], numbers=[{"name": TEXT, "x": -1.0}])


def test_users_text_is_no_tag_in_html():
    hostile = Sheet("", "", "![a](b.png) <script>", ["[a](b)"], [[Entry(TEXT)]])
    page = report(Path(), {Path("appendix.md"): hostile.markdown()})
    assert "<td>=&lt;b&gt;a_b|50%&amp;\\x</td>" in page
    assert "[a](b)" in page and "![a](b.png) &lt;script&gt;" in page


def test_users_text_is_no_tag_and_no_column_in_markdown():
    assert "<b>" not in SHEET.markdown()
    assert r"\|" in SHEET.markdown()


def test_only_numbers_get_a_minus_sign_in_latex():
    row = [Entry("run -1"), Entry("-1.5", aside="-2", strong=True), Entry("1e-05")]
    latex = Sheet("", "", "", ["a", "b", "c"], [row]).latex("label")
    assert r"run -1 & \textbf{$-$1.5} ($-$2) & 1e-05 \\" in latex


def test_users_text_is_no_command_in_latex():
    assert r"a\_b\textbar{}50\%\&\textbackslash{}x" in SHEET.latex("label")


def test_users_text_is_no_formula_in_csv():
    assert SHEET.csv().splitlines()[1] == f"'{TEXT},-1.0"
