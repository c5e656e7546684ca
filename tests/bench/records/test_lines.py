import gzip
from pathlib import Path

import pytest

from sewa.bench import load_results
from sewa.bench.records.folder import RecordFolder

pytestmark = pytest.mark.usefixtures("no_figures")
RUN = "run twins-convex --scale smoke --methods sgd --out out --seeds"
FOLDER = Path("out/run-twins-convex")


@pytest.fixture
def gzipped(sewa, inline):
    sewa(RUN, "2")
    before = load_results("out")
    RecordFolder(FOLDER).compress()
    inline.clear()
    return before


def test_gzipped_records_open_like_plain_ones(gzipped):
    assert not list(FOLDER.glob("*.jsonl"))
    assert load_results("out").equals(gzipped)


def test_a_run_carries_on_from_gzipped_records_and_leaves_them_gzipped(sewa, inline, gzipped):
    sewa(RUN, "3")
    assert [job.seed for job in inline] == [2]
    assert not list(FOLDER.glob("*.jsonl"))
    assert len(gzip.decompress((FOLDER / "records.jsonl.gz").read_bytes()).splitlines()) == 3


def test_a_record_in_both_forms_counts_once(gzipped):
    content = gzip.decompress((FOLDER / "records.jsonl.gz").read_bytes())
    (FOLDER / "records.jsonl").write_bytes(content)
    assert load_results("out").equals(gzipped)


def test_a_cut_gzip_file_is_named_and_left_alone(sewa, gzipped):
    path = FOLDER / "records.jsonl.gz"
    cut = path.read_bytes()[:-20]
    path.write_bytes(cut)
    assert "records.jsonl.gz is damaged" in sewa(RUN, "3", fails=True).err
    assert path.read_bytes() == cut


def test_records_that_were_saved_on_windows_open(sewa, inline):
    sewa(RUN, "2")
    before = load_results("out")
    path = FOLDER / "records.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    sewa(RUN, "2")
    assert load_results("out").equals(before)


def test_a_cut_line_is_named_and_left_alone(sewa, inline):
    sewa(RUN, "2")
    path = FOLDER / "records.jsonl"
    cut = path.read_bytes()[:-20]
    path.write_bytes(cut)
    assert "line 2" in sewa(RUN, "3", fails=True).err
    assert path.read_bytes() == cut
