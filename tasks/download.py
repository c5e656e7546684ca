"""Checksummed downloads. Nothing that fails its checksum stays in the cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pooch

from .storage import cache_folder


def download(name: str, mirrors: Sequence[str], sha256: str, advice: str) -> Path:
    """The cached file `name`, from the first mirror that delivers it whole."""
    pooch.get_logger().setLevel("WARNING")
    problems = []
    for mirror in mirrors:
        try:
            downloader: Any = pooch.HTTPDownloader(progressbar=True, timeout=30)
            folder = cache_folder() / "downloads"
            return Path(pooch.retrieve(mirror + name, sha256, name, folder, downloader=downloader))
        except OSError as error:
            problems.append(f"{mirror}: {error}")
        except ValueError:
            problems.append(f"{mirror}: the checksum is wrong")
    raise ValueError(f"can't download {name} ({'; '.join(problems)}). {advice}")
