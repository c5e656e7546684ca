"""The `sewa` command. Libraries are imported inside the commands, so that --help is instant."""

import atexit
import gc
import re
import signal
import sys
import sysconfig
import traceback
import warnings
from pathlib import Path
from typing import Any

import typer

from .checkpoints import average, compare, soup
from .inventory import cache, list_everything
from .results import export, publish, report, verify
from .studies import reproduce, run, sweep

NO_MEMORY = "out of memory|can't allocate memory"  # as torch says it

app = typer.Typer(
    help="A reproducible benchmark of weight averaging, and a tool that averages your checkpoints.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(list_everything)
for command in (reproduce, run, sweep, report, export, verify, publish, cache):
    app.command()(command)
for command in (compare, average, soup):
    app.command()(command)


def main() -> None:
    """Run the command that `sys.argv` names. A mistake in its use ends with one message."""
    gc.set_threshold(100_000)  # with the default, a third of importing torch is collecting
    atexit.register(gc.freeze)  # and a last collection of its objects only delays the exit
    warnings.showwarning = _show_warning
    earlier = signal.signal(signal.SIGTERM, _exit_cleanly)
    try:
        app()
    except (ValueError, OSError, FloatingPointError) as error:
        if not _is_usage_error(error):
            raise
        sys.exit(f"sewa: {str(error).strip()}")
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0]
        sys.exit(f"sewa: this needs the library {library}, which is not installed")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search(NO_MEMORY, str(error)):
            raise
        sys.exit(f"sewa: there isn't enough memory. {error}".partition("\n")[0])
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    print(f"sewa: warning: {message}", file=sys.stderr)


def _exit_cleanly(number: int, frame: Any) -> None:
    """Python's default would leave half-written files and running jobs behind."""
    raise SystemExit(128 + number)


def _is_usage_error(error: Exception) -> bool:
    """Whether we raised it, or the system did for us. Any other error keeps its traceback."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_ours = [frame.f_globals.get("__name__", "").startswith("sewa.") for frame in frames]
    if is_ours[-1] or not isinstance(error, OSError):
        return is_ours[-1]
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib")]
    for frame, ours in zip(frames, is_ours, strict=True):
        file = frame.f_code.co_filename
        is_library = file.startswith("<frozen") or any(map(Path(file).is_relative_to, libraries))
        if not (ours or is_library):
            return False
    return True
