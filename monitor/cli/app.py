"""The `probe-monitor` command: gathers the subcommands and turns errors into exit codes."""

import importlib
import pkgutil
import sys
import traceback
from importlib.metadata import version
from typing import Annotated

import typer

from monitor.cli import commands
from monitor.cli.console import Exit, say
from monitor.errors import InputError, MonitorError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for _module in pkgutil.iter_modules(commands.__path__):
    _command = importlib.import_module(f"{commands.__name__}.{_module.name}")
    app.command(_module.name.replace("_", "-"))(getattr(_command, _module.name))


def _print_version(asked: bool) -> None:
    if asked:
        print(version("probe-monitor"))
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Turn a probe's margins into alarms at the false-positive rate you ask for."""


def main() -> None:
    try:
        app(prog_name="probe-monitor")
    except MonitorError as error:
        say(f"error: {error}")
        sys.exit(Exit.BAD_INPUT if isinstance(error, InputError) else Exit.FAILED)
    except OSError as error:
        say(f"error: {error}")
        sys.exit(Exit.FAILED)
    except Exception:
        # A fault of ours. Python's own exit code, 1, would read as "done, and the answer is no".
        traceback.print_exc()
        sys.exit(Exit.FAILED)
