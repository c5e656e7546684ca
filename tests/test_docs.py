import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.filterwarnings("ignore:the result has a higher loss")
@pytest.mark.parametrize(
    ("page", "made"),
    [("averaging", "mean.pt"), ("plugins", "run-Sine"), ("studies", "lawa.safetensors")],
)
def test_the_examples_run(follow, no_figures, page, made):
    follow(ROOT / "docs" / f"{page}.md")
    assert list(Path().rglob(made))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
