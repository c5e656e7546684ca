import re
import shlex
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.filterwarnings("ignore:the result has a higher loss")
@pytest.mark.parametrize(("page", "made"), [("averaging", "mean.pt"), ("plugins", "run-Sine")])
def test_the_examples_run(sewa, inline, monkeypatch, page, made):
    monkeypatch.syspath_prepend(Path.cwd())
    text = (ROOT / "docs" / f"{page}.md").read_text()
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if name := re.match(r"# (\w+\.py)\n", code):
            Path(name[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        else:
            for program, *words in map(shlex.split, code.splitlines()):
                if program == "python":
                    exec(Path(words[0]).read_text(), {"__name__": "__main__"})
                else:
                    sewa(*words)
    sys.modules.pop("train", None)
    assert list(Path().rglob(made))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
