"""`collect`: margins to calibrate on, from vLLM."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.console import progress_bar, say, warn
from monitor.files.outputs import created, refuse_to_overwrite
from monitor.files.source import Listener


def collect(
    prompts: Annotated[
        str,
        typer.Argument(
            metavar="PROMPTS",
            help="JSON Lines, each with `messages` as in the OpenAI chat format, and optionally "
            "`id` and `label`.",
        ),
    ],
    config: Annotated[
        Path, typer.Option(metavar="FILE", help="The configuration, with `weights` and `layer`.")
    ],
    model: Annotated[
        str, typer.Option("--model", metavar="MODEL", help="As you give it to `vllm serve`.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MARGINS", help="The JSON Lines to write.")
    ],
    options: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- OPTIONS]", help="More options, as for `vllm serve`."),
    ] = None,
) -> None:
    """Get margins to calibrate on from vLLM, through the tap that will serve.

    If a line's last message is the assistant's, it is scored as it stands. Otherwise the model
    answers, with the server's default sampling.
    """
    from monitor.serving.vllm import collect as collecting

    refuse_to_overwrite(output, prompts, config)
    listener = Listener(say, warn, partial(progress_bar, in_bytes=False))
    with created(output) as stream:
        count = collecting.collect(config, model, options or [], prompts, stream, listener)
    say(f"wrote {output}: {count:,} margin records")
