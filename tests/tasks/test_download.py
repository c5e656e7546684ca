import hashlib

import pytest

from sewa.tasks.download import download
from sewa.tasks.storage import cache_folder

CONTENT = b"data" * 1000
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


@pytest.mark.parametrize(
    ("mode", "content", "cause"),
    [("forbidden/", CONTENT, "403"), ("cut/", CONTENT, "Incomplete"), ("", b"other", "checksum")],
    ids=["forbidden", "cut", "swapped"],
)
def test_a_bad_download_is_named_and_leaves_nothing(server, mode, content, cause):
    folder, url = server
    (folder / "file").write_bytes(content)
    with pytest.raises(ValueError, match=f"can't download file.*{cause}.*Do this"):
        download("file", [url + mode], CHECKSUM, "Do this.")
    assert not list(cache_folder().glob("downloads/*"))


def test_the_next_mirror_is_tried_and_the_file_is_kept(server):
    folder, url = server
    (folder / "file").write_bytes(CONTENT)
    assert download("file", [url + "cut/", url], CHECKSUM, "").read_bytes() == CONTENT
    assert download("file", [url + "forbidden/"], CHECKSUM, "").read_bytes() == CONTENT
