"""Validation errors as one line for people."""

from pydantic import ValidationError

_MOST_PROBLEMS = 5


def describe(error: ValidationError) -> str:
    """Name each bad key and its problem. Values are left out, since they may be secrets."""
    problems = []
    for item in error.errors(include_url=False, include_input=False)[:_MOST_PROBLEMS]:
        key = ".".join(map(str, item["loc"]))
        problem = {"extra_forbidden": "unknown key", "missing": "is required"}.get(
            item["type"], item["msg"].removeprefix("Value error, ")
        )
        problems.append(f"{key}: {problem}" if key else problem)
    return "; ".join(problems)
