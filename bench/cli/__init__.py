"""The `sewa` command. Libraries are imported inside the commands, so that --help is instant."""

import atexit
import gc
import sys
import warnings
from typing import Any

import typer

from .average import average
from .cache import cache
from .compare import compare
from .export import export
from .listing import list_everything
from .publish import publish
from .report import report
from .reproduce import reproduce
from .run import run
from .sweep import sweep

app = typer.Typer(
    help="A reproducible benchmark of weight averaging.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(list_everything)
for command in (reproduce, run, sweep, report, export, publish, cache, average, compare):
    app.command()(command)


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    print(f"sewa: warning: {message}", file=sys.stderr)


def main() -> None:
    gc.set_threshold(100_000)  # with the default, a third of importing torch is collecting
    atexit.register(gc.freeze)  # and a last collection of its objects only delays the exit
    warnings.showwarning = _show_warning
    try:
        app()
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"sewa: {' '.join(str(error).split())}")
