"""Checksummed downloads. Nothing that fails its checksum stays in the cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .storage import claim, downloads_folder


def download(
    name: str, mirrors: Sequence[str], sha256: str, advice: str, cached_as: str = ""
) -> Path:
    """Fetch a file into the cache from the first mirror that delivers it whole, and return it.

    The checksum may be another algorithm's, as in `md5:..`. If all fail, the error gives `advice`.
    """
    import pooch

    pooch.get_logger().setLevel("WARNING")
    problems = []
    for mirror in mirrors:
        try:
            downloader: Any = pooch.HTTPDownloader(progressbar=True, timeout=30)
            folder = downloads_folder()
            path = pooch.retrieve(
                mirror + name, sha256, fname=cached_as or name, path=folder, downloader=downloader
            )
            claim(Path(path))
            return Path(path)
        except OSError as error:
            problems.append(f"{mirror}: {error}")
        except ValueError:
            problems.append(f"{mirror}: the checksum is wrong")
    raise ValueError(f"can't download {name} ({'; '.join(problems)}). {advice}")
