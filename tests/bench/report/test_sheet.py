from sewa.bench.report.sheet import Entry, Sheet

TEXT = r"=<b>a_b|50%&\x"
SHEET = Sheet("", TEXT, TEXT, [TEXT], [[Entry(TEXT)]], numbers=[{"name": TEXT, "x": -1.0}])


def test_users_text_is_no_tag_in_html():
    assert "<b>" not in SHEET.html()


def test_users_text_is_no_tag_and_no_column_in_markdown():
    assert "<b>" not in SHEET.markdown()
    assert r"\|" in SHEET.markdown()


def test_users_text_is_no_command_in_latex():
    assert r"a\_b\textbar{}50\%\&\textbackslash{}x" in SHEET.latex("label")


def test_users_text_is_no_formula_in_csv():
    assert SHEET.csv().splitlines()[1] == f"'{TEXT},-1.0"
