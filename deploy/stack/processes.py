"""Child processes that live and die together."""

import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

_START_SECONDS = 240
_STOP_SECONDS = 20


class StackError(Exception):
    pass


class Processes:
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *command: object, env: dict[str, str] | None = None) -> None:
        with (self._logs / f"{name}.log").open("w") as log:
            # In a session of its own, so that Ctrl-C reaches only us and we choose the order.
            self._running[name] = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, env=env, start_new_session=True
            )

    def log(self, name: str) -> str:
        return (self._logs / f"{name}.log").read_text(errors="replace")

    def check(self) -> None:
        for name, process in self._running.items():
            if (code := process.poll()) is not None:
                raise StackError(f"{name} exited with code {code}:\n{self.log(name)[-2000:]}")

    def wait_for(self, name: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            self.check()
            if time.monotonic() > deadline:
                raise StackError(f"{name} did not become ready:\n{self.log(name)[-2000:]}")
            time.sleep(0.2)

    def wait_for_http(self, name: str, address: str) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def is_ready() -> bool:
            try:
                direct.open(f"http://{address}/-/ready", timeout=5).close()
            except OSError:
                return False
            return True

        self.wait_for(name, is_ready)

    def stop(self) -> None:
        """Last started, first stopped: the daemons drain while Kafka is still there."""
        for process in reversed(self._running.values()):
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
