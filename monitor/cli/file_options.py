"""Arguments of the commands that select rows from a file."""

from typing import Annotated

import typer

Conditions = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        metavar="COLUMN=VALUE",
        help="Use only rows with COLUMN=VALUE, or with COLUMN!=VALUE. Repeat for more.",
    ),
]
