"""The typed record, its folder, which records belong together, and their verdicts."""

from .folder import RecordFolder
from .record import FORMAT, HEADER, IDENTITY, Record, identity

__all__ = ["FORMAT", "HEADER", "IDENTITY", "Record", "RecordFolder", "identity"]
