import itertools
import os
import socket
import time

# Below the kernel's ephemeral range, so that no outgoing connection takes a port we picked, and
# spread by process, so that parallel test workers do not pick the same one.
_candidates = itertools.cycle(range(10_000 + os.getpid() % 100 * 200, 32_000, 2))


def free_port():
    """A loopback port that is free, as is the one after it."""
    for port in _candidates:
        try:
            socket.create_server(("127.0.0.1", port)).close()
            socket.create_server(("127.0.0.1", port + 1)).close()
        except OSError:
            continue
        return port


def eventually(check, timeout=60, what=None):
    """Poll until `check()` is truthy, and return its value."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"not within {timeout} s: {what or check}"
        time.sleep(0.1)
    return result
