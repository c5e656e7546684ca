"""Checksummed downloads. Nothing that fails its checksum stays in the cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .storage import claim, downloads_folder


def download(
    name: str, mirrors: Sequence[str], sha256: str, advice: str, cached_as: str = ""
) -> Path:
    """Fetch a file into the cache, unless it is there.

    Args:
        name: The file's name on each mirror.
        mirrors: URLs of folders, tried in turn until one delivers the file whole.
        sha256: Its checksum, or that of another algorithm as in `md5:..`.
        advice: What the error tells the user to do if no mirror delivers.
        cached_as: Its name in the cache, if that isn't `name`.

    Returns:
        The cached file.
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
