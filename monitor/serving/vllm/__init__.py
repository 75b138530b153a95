"""The vLLM plug-in: margins from inside the model, judged as the response streams.

vLLM imports this in each of its processes, and goes on without a plug-in that fails to import. So
it needs nothing but vLLM until the key is given.
"""

import re
from functools import partial, wraps
from types import ModuleType
from typing import Any

from monitor.errors import ConfigError

KEY = "probe_monitor"
TESTED_VERSION = "0.32"


def register() -> None:
    """vLLM has no entry point for its configuration, so this wraps the method that makes it."""
    from vllm.engine.arg_utils import EngineArgs

    create = EngineArgs.create_engine_config

    @wraps(create)
    def create_engine_config(arguments: Any, *args: Any, **kwargs: Any) -> Any:
        plain = partial(create, arguments, *args, **kwargs)
        given = arguments.additional_config
        keys = [key for key in (given if isinstance(given, dict) else ()) if _is_ours(key)]
        if not keys:
            return plain()
        if keys != [KEY] or not isinstance(given[KEY], str):
            raise ConfigError(f"""write --additional-config '{{"{KEY}": "monitor.yaml"}}'""")
        return load_internals().serving_config(arguments, given[KEY], plain)

    EngineArgs.create_engine_config = create_engine_config


def load_internals() -> ModuleType:
    """Raises ConfigError, since another version's may differ with no error but wrong margins."""
    from vllm import __version__

    if not __version__.startswith(f"{TESTED_VERSION}."):
        raise ConfigError(
            f"probe-monitor can tap only vLLM {TESTED_VERSION}, and this is {__version__}"
        )
    from monitor.serving.vllm import internals

    return internals


def _is_ours(key: str) -> bool:
    """Or a slip for it, which would leave the server unwatched."""
    return re.fullmatch("probe.?monitor", key, re.IGNORECASE) is not None
