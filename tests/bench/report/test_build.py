import csv
import shutil
from pathlib import Path

import pytest
from scipy import stats

from sewa.bench import load_results
from sewa.tasks.base import DataInfo
from sewa.tasks.storage import cache_folder

TABLE = "reproduce table2 --scale smoke --seeds 3 --tasks hopper-medium --out out"
FOLDER = Path("out/table2")
PAGE = FOLDER / "smoke-builtin-v2.md"


@pytest.fixture(scope="module")
def first_report(tmp_path_factory):
    return tmp_path_factory.mktemp("report") / "out"


@pytest.fixture
def reported(sewa, inline, first_report):
    """A run's records and report in out/, with no cache. Only the first test has to run it."""
    if first_report.exists():
        shutil.copytree(first_report, "out")
        return
    sewa(TABLE)
    sewa("report out")
    shutil.rmtree(cache_folder())
    shutil.copytree("out", first_report)


def table(name):
    with (FOLDER / f"smoke-builtin-v2-{name}.csv").open() as file:
        return list(csv.DictReader(file))


def returns_of(method):
    return load_results("out").query("method == @method").sort_values("seed")["return"]


def test_a_table_holds_the_mean_of_the_records_and_the_papers_number(reported):
    (means,) = table("return")
    assert float(means["SeWA"]) == pytest.approx(returns_of("sewa").mean())
    assert float(means["SeWA (paper)"]) == pytest.approx(1361, abs=1)


def test_a_paired_table_holds_the_interval_of_a_paired_t_test(reported):
    (paired,) = table("return-paired")
    low, high = stats.ttest_rel(returns_of("sewa"), returns_of("lawa")).confidence_interval()
    assert float(paired["LAWA (95% half-width)"]) == pytest.approx((high - low) / 2, rel=1e-3)


def test_every_file_comes_back_from_the_records_alone(sewa, reported):
    made = {path: path.read_bytes() for path in FOLDER.glob("smoke*")}
    assert {path.suffix for path in made} == {".md", ".csv", ".tex", ".png", ".pdf"}
    for path in made:
        path.unlink()
    sewa("report out")
    assert {path: path.read_bytes() for path in made} == made


def test_the_html_report_needs_no_network(reported):
    text, _, _ = Path("out/report.html").read_text().partition("<img")
    assert "http" not in text


def test_a_second_report_rewrites_nothing(sewa, reported):
    written = {path: path.stat().st_mtime_ns for path in FOLDER.glob("smoke*")}
    sewa("report out")
    assert {path: path.stat().st_mtime_ns for path in written} == written


def test_the_check_passes_a_fresh_report(sewa, reported):
    sewa("report out --check")


def test_the_check_names_a_page_without_records(sewa, reported):
    orphan = shutil.copy(PAGE, FOLDER / "smoke-builtin-v0.md")
    assert orphan.name in sewa("report out --check", fails=True).err


def test_the_check_names_an_edited_page(sewa, reported):
    PAGE.write_text(PAGE.read_text().replace("not run", "supported"))
    assert PAGE.name in sewa("report out --check", fails=True).err


def test_the_check_names_a_figure_whose_records_changed(sewa, reported):
    path = FOLDER / "records.jsonl"
    path.write_text(path.read_text().replace('"return":', '"return":1', 1))
    assert "differences-return.png" in sewa("report out --check", fails=True).err


def test_a_run_that_adds_a_data_set_leaves_no_page_under_the_old_name(sewa, inline, monkeypatch):
    def named(task):
        return DataInfo(task.corpus.name, task.corpus.name, "generated", "made up")

    monkeypatch.setattr("sewa.tasks.supervised.Supervised.describe_data", named)
    quick = "reproduce slrla --scale smoke --seeds 1 --methods sgd --out out --tasks"
    sewa(quick, "cifar10-wrn")
    (page,) = Path("out/slrla").glob("*.md")
    notes = page.with_name(f"{page.stem}-notes.txt")
    notes.write_text("mine")
    sewa(quick, "cifar100-wrn")
    assert list(page.parent.glob("*.md")) == [page.with_stem("smoke-cifar10-cifar100")]
    left = {path for path in page.parent.glob("smoke*") if "cifar100" not in path.name}
    assert left == {notes}


def test_a_folder_that_holds_only_the_confirmation_gets_a_report(sewa):
    committed = Path(__file__).parents[3] / "results/confirm-first"
    shutil.copytree(committed, "out/confirm", ignore=shutil.ignore_patterns("paper-*"))
    sewa("report out")
    assert "`make confirm`" in Path("out/README.md").read_text()
    sewa("report out --check")


@pytest.mark.parametrize("name", ["README.md", "appendix.md", "report.html", "headline.png"])
def test_a_report_replaces_no_file_of_the_users(sewa, name):
    shutil.copytree(Path(__file__).parents[3] / "results/table2", "out/table2")
    Path("out", name).write_text("mine")
    assert "wasn't written by `sewa report`" in sewa("report out", fails=True).err
    assert Path("out", name).read_text() == "mine"
