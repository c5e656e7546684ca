"""What Slurm's queue holds of ours."""

import re
import subprocess

Place = tuple[str, int]  # an array's name, and an index in it
PATIENCE_SECONDS = 120


def queued() -> set[Place]:
    """The places of our jobs that wait or run. Raises OSError if Slurm doesn't answer."""
    command = ["squeue", "--all", "--me", "--noheader", "--array", "--format=%K %j"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise OSError("squeue gave no answer") from error
    if answer.returncode:
        raise OSError(f"squeue failed: {answer.stderr.strip()}")
    found = re.findall(r"^(\S+) (sewa-[0-9a-f]{12})$", answer.stdout, re.MULTILINE)
    return {(name, int(index) if index.isdigit() else 0) for index, name in found}
