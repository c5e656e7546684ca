import zipfile
from pathlib import Path

import pytest
import torch
from saved import state, write

from sewa.methods import average

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")


def test_a_file_that_was_saved_without_checksums_is_read():
    torch.serialization.set_crc32_options(False)
    try:
        write("run/{}.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    average("run", "all", output="mean.pt")
    assert torch.load("mean.pt") == state(3)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_torch_files_within_a_zip_are_averaged(compression):
    for step in (1, 5):
        with zipfile.ZipFile(f"{step}.zip", "w", compression) as archive:
            archive.writestr("notes.txt", f"step {step}")
            with archive.open("policy.pth", "w") as member:
                torch.save(state(step), member)
    average(["1.zip", "5.zip"], "all", output="mean.zip")
    with zipfile.ZipFile("mean.zip") as archive:
        assert (archive.testzip(), archive.read("notes.txt")) == (None, b"step 5")
        assert torch.load(archive.extract("policy.pth")) == state(3)


def test_a_zip_that_claims_several_disks_is_refused_by_name():
    locator = b"PK\x06\x07" + b"\x02" * 16
    Path("agent.zip").write_bytes(locator + b"PK\x05\x06" + bytes(18))
    with pytest.raises(ValueError, match=r"agent\.zip is damaged"):
        average(["agent.zip"], "all")
