"""How every connection reaches the cluster: TLS, SASL, and aiokafka's login repaired.

aiokafka drops the lifetime that the broker gives a login. It takes the broker's refusal of a token
for a welcome. And its debug log shows each request, with any password or token in it.
"""

import asyncio
import logging
import math
import random
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.admin import SaslAuthenticateRequest

from monitor.config.loading import Stamp, stamp_of
from monitor.config.settings import KafkaSettings, TlsSettings
from monitor.kafka.client.login.credentials import read_secret, tls_context, token_source

CLIENT_ID = "probe-monitor"
# Of a login's lifetime. It varies, as some services limit the new connections of each second.
_SHARE_USED = (0.7, 0.8)


def connection_options(settings: KafkaSettings) -> dict[str, Any]:
    """Keyword arguments for a connection, less the address and token. Raises ConfigError.

    Reads every file that a login needs, so a fresh call picks up rotated ones. It contacts nothing.
    """
    tls, sasl = settings.tls, settings.sasl
    if sasl and sasl.mechanism == "AWS_MSK_IAM" and not _is_local(settings.bootstrap_servers):
        tls = tls or TlsSettings()  # MSK has no listener for IAM without it.
    protocol = "PLAINTEXT" if tls is None else "SSL"
    options: dict[str, Any] = {"client_id": CLIENT_ID, "security_protocol": protocol}
    if tls is not None:
        options["ssl_context"] = tls_context(tls, "kafka.tls")
    if sasl is None:
        return options
    options["security_protocol"] = f"SASL_{protocol}"
    if source := token_source(settings):
        source.check()
        return options | {"sasl_mechanism": "OAUTHBEARER", "extensions": sasl.extensions}
    password = read_secret(sasl.password, sasl.password_file, "kafka.sasl.password_file")
    return options | {
        "sasl_mechanism": sasl.mechanism,
        "sasl_plain_username": sasl.username,
        "sasl_plain_password": password,
    }


def _is_local(servers: str) -> bool:
    """As a proxy beside us is, which may do the TLS itself."""
    hosts = (address.rpartition(":")[0] for address in servers.split(","))
    return all(re.fullmatch(r"localhost|127(\.\d+){3}|\[::1\]", host) for host in hosts)


def credential_stamps(settings: KafkaSettings) -> list[Stamp | None]:
    """Changes when a file behind the options does. A token's files are read at each renewal."""
    tls, sasl = settings.tls or TlsSettings(), settings.sasl
    paths = [tls.ca_file, tls.cert_file, tls.key_file, sasl.password_file if sasl else None]
    return [stamp_of(path) for path in paths if path is not None]


async def create_conn(
    host: str,
    port: int,
    token: str | None,
    before_login: Callable[[], None],
    extensions: Mapping[str, str] | None = None,
    **options: Any,
) -> Any:
    """As aiokafka's function of this name. `before_login` runs between ApiVersions and SASL."""
    bearer = _Bearer(token, extensions or {}) if token else None
    connection = _Connection(host, port, sasl_oauth_token_provider=bearer, **options)
    connection.before_login = before_login
    await connection.connect()
    return connection


class _Bearer(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, token: str, extensions: Mapping[str, str]) -> None:
        self._token, self._extensions = token, extensions

    async def token(self) -> str:
        return self._token

    def extensions(self) -> Mapping[str, str]:
        return self._extensions


class _Connection(AIOKafkaConnection):  # type: ignore[misc]
    before_login: Callable[[], None]
    _replace_at = math.inf

    @property
    def is_ending(self) -> bool:
        return time.monotonic() >= self._replace_at

    async def wait_for_answers(self) -> None:
        """Each sender has its own deadline, and closes the connection at that."""
        if self.connected() and self._requests:
            await asyncio.wait([answer for *_, answer in self._requests])

    def send(self, request: Any, expect_response: bool = True) -> Any:
        if isinstance(request, SaslAuthenticateRequest):
            return self._authenticate(request)
        return super().send(request, expect_response)

    async def _do_sasl_handshake(self) -> None:
        self.before_login()
        await super()._do_sasl_handshake()

    async def _authenticate(self, request: Any) -> Any:
        began = time.monotonic()
        response = await super().send(request)
        if self._sasl_mechanism == "OAUTHBEARER" and response.sasl_auth_bytes:
            # A refusal comes as a challenge, and its error only after this reply (RFC 7628, 3.2.3).
            return await super().send(SaslAuthenticateRequest(b"\x01"))
        if lifetime_ms := getattr(response, "session_lifetime_ms", 0):
            self._replace_at = began + lifetime_ms / 1000 * random.uniform(*_SHARE_USED)
        return response


def _has_no_login(record: logging.LogRecord) -> bool:
    shown = (getattr(each, "API_KEY", None) for each in record.args or ())
    return SaslAuthenticateRequest.API_KEY not in shown


logging.getLogger("aiokafka.conn").addFilter(_has_no_login)
