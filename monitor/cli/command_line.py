"""The subcommands, gathered into one command line."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from importlib.metadata import version
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command_name

from monitor.cli.audit import audit, labels, review
from monitor.cli.calibrate import calibrate, thresholds
from monitor.cli.claims import claims
from monitor.cli.collect import collect
from monitor.cli.daemons import check_config, run, topics, watch
from monitor.cli.demo import demo
from monitor.cli.drift import drift
from monitor.cli.gate import gate, report
from monitor.cli.recalibrate import compare, recalibrate
from monitor.cli.score import score, verify

_TASKS: dict[str, tuple[Callable[..., None], ...]] = {
    "Try it": (demo,),
    "Calibrate a probe": (collect, calibrate, thresholds, gate, report, score),
    "Run on Kafka": (topics, run, watch, check_config),
    "Look into claims": (claims, verify, drift),
    "Measure with reviewers": (review, labels, audit),
    "Change a calibration": (recalibrate, compare),
}


class _ListedByTask(TyperGroup):
    """Typer groups commands only in its boxed help, which reads badly in a pipe or a log."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, functions in _TASKS.items():
            names = (get_command_name(function.__name__) for function in functions)
            with formatter.section(heading):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].short_help) for name in names]
                )


class _RefusingRepeats(TyperCommand):
    """Of an option that takes one value and is given several, Typer keeps only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                ctx.fail(f"{'/'.join(option.opts)} takes one value, but has {count}; give it once.")
        return super().parse_args(ctx, args)


def _with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so it is shown a dataclass's fields in place of it."""
    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(each.annotation).parameters
        for name, each in own.items()
        if isinstance(each.annotation, type) and is_dataclass(each.annotation)
    }

    @wraps(command)
    def call(**given: Any) -> None:
        for name, fields in groups.items():
            given[name] = own[name].annotation(**{field: given.pop(field) for field in fields})
        command(**given)

    shown = chain(*(groups[name].values() if name in groups else [own[name]] for name in own))
    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in shown])
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


app = typer.Typer(
    cls=_ListedByTask,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for _command in chain(*_TASKS.values()):
    _summary = (_command.__doc__ or "").partition("\n")[0]
    app.command(cls=_RefusingRepeats, short_help=_summary)(_with_shared_options(_command))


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
