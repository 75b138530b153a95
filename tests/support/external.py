"""A pytest plugin that marks as `external` each test that needs a server or a fetched tool.

`make test-fast` runs the rest, but for the slow ones.
The mark follows from a test's fixtures. A test without it finds
stand-ins for those programs on its PATH, which fail and say why, so it cannot pass only because
this machine happens to have them.
"""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.samples import ROOT

SERVER_FIXTURES = {"kafka", "own_broker", "old_kafka", "rationed", "secured", "stack"}
TOOL_FIXTURES = {"browser", "helm", "services", "timeline"}
FOLDERS = [ROOT / "tests/chaos"]
PROGRAMS = ["java", "chromium", "prometheus", "promtool", "alertmanager", "helm", "docker-compose"]
FETCHED = ROOT / ".cache/tools/bin"

_STAND_IN = """#!/bin/sh
echo "Only external tests may run ${0##*/}. Use @pytest.mark.external, or add the fixture \
that runs it to tests/support/external.py." >&2
exit 127
"""
_STAND_INS = pytest.StashKey[Path]()


def pytest_configure(config):
    config.addinivalue_line("markers", "external: needs a server or a fetched tool")
    config.addinivalue_line("markers", "long: a long fault run or simulation; see `make test-long`")
    config.addinivalue_line("markers", "slow: takes about a second or more; `make test` runs it")
    temporary = tempfile.TemporaryDirectory(prefix="stand-ins-")
    config.add_cleanup(temporary.cleanup)
    folder = config.stash[_STAND_INS] = Path(temporary.name)
    for name in PROGRAMS:
        (folder / name).write_text(_STAND_IN)
        (folder / name).chmod(0o755)


def _needs_a_server(item):
    # A fixture that is parametrised over back ends asks for `kafka` only once it runs.
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return (
        SERVER_FIXTURES.intersection(item.fixturenames)
        or any(isinstance(each, str) and each == "kafka" for each in parameters)
        or any(map(item.path.is_relative_to, FOLDERS))
    )


def pytest_itemcollected(item):
    if _needs_a_server(item) or TOOL_FIXTURES.intersection(item.fixturenames):
        item.add_marker("external")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Long files go first, so that short ones fill the end and no worker finishes alone."""
    long = {item.path for item in items if _needs_a_server(item)}
    items.sort(key=lambda item: item.path not in long)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    first = FETCHED if item.get_closest_marker("external") else item.config.stash[_STAND_INS]
    with patch.dict(os.environ, PATH=f"{first}{os.pathsep}{os.environ['PATH']}"):
        return (yield)
