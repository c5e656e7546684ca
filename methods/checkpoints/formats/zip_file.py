"""Zip archives of torch files, such as the agents of stable-baselines3."""

import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO

from ...core.pool import require_disk
from .archives import Archive
from .base import Contents, Format, parsing, require_count_fits, require_header_fits
from .torch_file import TorchFile, open_archive

NOTES = ("data",)  # members whose text a trainer's file may want


class ZipOfTorchFiles(Format):
    """Each member that `torch.save` wrote appears under its name, without the ending."""

    suffixes = (".zip",)

    def recognises(self, path: Path) -> bool:
        if not super().recognises(path):
            return False
        try:
            with parsing(path), zipfile.ZipFile(path) as archive:
                return not any(name.endswith("/data.pkl") for name in archive.namelist())
        except (ValueError, FileNotFoundError):  # it is damaged, or yet to be written
            return True

    def open(self, path: Path) -> Contents:
        with parsing(path), zipfile.ZipFile(path) as archive:
            require_count_fits(path, len(archive.infolist()))
            is_compressed = any(member.compress_type for member in archive.infolist())
            copy = _uncompressed_copy(archive) if is_compressed else None
        plain = Path(copy.name) if copy else path

        tree = {}
        metadata = {}
        with parsing(path), plain.open("rb") as file:
            archive = Archive(file, (0, plain.stat().st_size))
            for member in archive.zip.infolist():
                if member.filename.endswith(TorchFile.suffixes):
                    regions = [archive.region_of(member), archive.region]
                    name = member.filename.rpartition(".")[0]
                    tree[name] = open_archive(plain, file, regions).tree
                elif member.filename in NOTES:
                    require_header_fits(path, member.file_size)
                    metadata[member.filename] = archive.read(member).decode()
        return Contents(tree, metadata, resource=copy)


def _uncompressed_copy(archive: zipfile.ZipFile) -> IO[bytes]:
    """A temporary file, in which the tensors can be read piece by piece."""
    members = archive.infolist()
    require_disk(Path(tempfile.gettempdir()), sum(member.file_size for member in members))
    copy = tempfile.NamedTemporaryFile(suffix=".zip")  # noqa: SIM115
    with zipfile.ZipFile(copy, "w") as plain:
        for member in members:
            entry = zipfile.ZipInfo(member.filename, member.date_time)
            entry.file_size = member.file_size
            with archive.open(member) as source, plain.open(entry, "w") as target:
                shutil.copyfileobj(source, target)
    copy.flush()
    return copy
