import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import api_page
import pytest
import simulate_compare

from sewa.bench.report.studies import load

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.filterwarnings("ignore:the result has a higher loss")
@pytest.mark.parametrize(
    ("page", "made"),
    [
        ("averaging", "mean.pt"),
        ("optimizers", "slow.pt"),
        ("plugins", "run-Sine"),
        ("studies", "lawa.safetensors"),
    ],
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


def test_the_api_page_is_what_the_docstrings_give():
    assert api_page.PAGE.read_text() == api_page.page(), "run scripts/api_page.py"


def test_every_public_function_explains_each_of_its_arguments():
    for objects in api_page.public_objects().values():
        for function in filter(inspect.isfunction, objects.values()):
            for name in inspect.signature(function).parameters:
                assert f"{name}: " in function.__doc__, (function.__name__, name)


def test_the_table_of_the_simulation_is_that_of_its_records():
    records = load(simulate_compare.RECORDS)
    assert simulate_compare.table(records) in (ROOT / "docs/averaging.md").read_text()


@pytest.mark.parametrize("case", ["regression, converged", "classifier, constant rate"])
def test_the_records_of_the_simulation_are_what_the_code_gives(case):
    recorded = load(simulate_compare.RECORDS)[case][:3]
    for seed, run in enumerate(recorded):
        again = simulate_compare.simulate(simulate_compare.CASES[case], seed)
        assert again == pytest.approx(run, abs=1e-3)


def test_the_output_in_the_readme_is_that_of_a_record():
    printed = load(ROOT / "results/compare/resnet18.json")["printed"]
    assert printed[-1] in " ".join((ROOT / "README.md").read_text().split())


def test_the_page_on_running_averages_is_that_of_its_records(tmp_path):
    folder = shutil.copytree(ROOT / "results/running", tmp_path / "running")
    subprocess.run([sys.executable, ROOT / "scripts/running_study", "--out", folder], check=True)
    assert (folder / "README.md").read_text() == (ROOT / "results/running/README.md").read_text()
