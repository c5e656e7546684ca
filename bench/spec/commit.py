"""The commit that this code is from. setup.py runs this file too, so it imports nothing of ours."""

import subprocess
from functools import cache
from pathlib import Path

STAMP = Path(__file__).with_name("commit.txt")  # written when a package is built
ROOT = Path(__file__).resolve().parents[2]


@cache
def commit() -> str:
    """Its short hash, with "+changes" if the source was edited since. Empty if it is unknown."""
    if not (ROOT / ".git").exists():
        return STAMP.read_text("ascii") if STAMP.exists() else ""
    try:
        head = _git("rev-parse", "--short=7", "HEAD")
        changes = _git("status", "--porcelain", "bench", "methods", "tasks")
    except (OSError, subprocess.CalledProcessError):
        return ""
    return f"{head}+changes" if changes else head


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(ROOT), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
