"""One connection to a broker for each purpose, opened when it is first needed.

A broker may give a login a lifetime, and hangs up on the first request after it (KIP-368). Such a
connection is replaced beforehand. Logging in again on the same one would be refused whenever the
new token has another principal, as it has with each new session of an AWS role.
"""

import asyncio
import logging
import ssl
import time
from collections import defaultdict
from typing import Any, Literal, TypeAlias

from aiokafka import errors

from monitor.config.settings import KafkaSettings
from monitor.errors import ConfigError
from monitor.kafka.client.errors import MisconfiguredError, UnansweredError
from monitor.kafka.client.login.connection import connection_options, create_conn, credential_stamps
from monitor.kafka.client.login.credentials import Tokens, token_source
from monitor.kafka.client.protocol import Address, can_fence_by_group

log = logging.getLogger(__name__)

# A broker answers a connection's requests in order, so those that wait must not share one.
Purpose: TypeAlias = Literal["metadata", "fetch", "produce", "group", "transaction"]

# Longer than the time that a produce request gives the broker, so that its own error arrives first.
STEP_SECONDS = 25.0
# A quota that is set in the middle of a backlog can ask for hours, though it forgets in seconds.
LONGEST_PAUSE_SECONDS = 30.0
_RECENT_SECONDS = 60.0
_QUOTAS = {
    "produce": "producer_byte_rate",
    "fetch": "consumer_byte_rate",
    "other": "request_percentage",
}
_CONNECT_SECONDS = 4.0
# Some services and load balancers drop a connection without a word after 240 s.
_IDLE_MS = 180_000
_NEVER_MS = 10**9
_LOGIN_ERRORS = (
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)
_HUNG_UP = (errors.KafkaConnectionError, ssl.SSLError, ConnectionResetError)
_LACKING = "set kafka.delivery: at_least_once if it has no transactions or is older than Kafka 2.5"


class HungUpError(UnansweredError):
    """The broker is there, and closed the connection."""

    def __init__(self, address: Address) -> None:
        super().__init__(
            f"the broker at {address[0]}:{address[1]} closed the connection; if it is up, "
            "check that kafka.tls and kafka.sasl match what its listener requires"
        )


class Connections:
    def __init__(self, settings: KafkaSettings) -> None:
        """Raises ConfigError for a certificate or secret file that cannot be read."""
        self._settings, self.throttling = settings, Throttling()
        self._stamps, self._options = credential_stamps(settings), connection_options(settings)
        source = token_source(settings)
        self._tokens = Tokens(source) if source else None
        self._open: dict[tuple[Address, Purpose], Any] = {}
        self._opening: dict[tuple[Address, Purpose], asyncio.Lock] = defaultdict(asyncio.Lock)

    def follow_credentials(self) -> None:
        """If a certificate or password file has changed, start afresh with it."""
        if (stamps := credential_stamps(self._settings)) != self._stamps:
            try:
                self._stamps, self._options = stamps, connection_options(self._settings)
            except ConfigError as error:
                raise MisconfiguredError(str(error)) from None
            self._close_all()

    async def connect(self, address: Address, purpose: Purpose) -> Any:
        key = (address, purpose)
        if self._tokens:
            self._tokens.renew_if_due()
        async with self._opening[key]:
            if (old := self._open.get(key)) and (old.is_ending or not old.connected()):
                await old.wait_for_answers()  # Or a request on the next could overtake them.
                self._open.pop(key, old).close()
            if key not in self._open:
                self._open[key] = await self._log_in(address)
            return self._open[key]

    async def send(
        self, address: Address, purpose: Purpose, request: Any, seconds: float = STEP_SECONDS
    ) -> Any:
        """Requests for one address and purpose leave in the order of the calls."""
        connection = await self.connect(address, purpose)
        try:
            async with asyncio.timeout(seconds):
                response = await connection.send(request)
        except (errors.IncompatibleBrokerVersion, NotImplementedError) as error:
            raise MisconfiguredError(f"the broker lacks a feature ({error}); {_LACKING}") from None
        except (errors.KafkaError, OSError, asyncio.CancelledError) as error:
            connection.close()  # Later requests would wait behind the one that we give up.
            if isinstance(error, asyncio.CancelledError):
                raise
            if isinstance(error, TimeoutError):
                is_throttled = self.throttling.was_recent(address, purpose)
                hint = "; it has throttled us, so raise the quota" if is_throttled else ""
                raise UnansweredError(f"Kafka did not answer in time{hint}") from None
            raise HungUpError(address) from None
        if pause := getattr(response, "throttle_time_ms", 0) / 1000:
            self.throttling.record(address, purpose, pause)
            if pause > LONGEST_PAUSE_SECONDS:
                connection.close()
        return response

    def close(self) -> None:
        if self._tokens:
            self._tokens.stop_renewing()
        self._close_all()

    def _close_all(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    async def _log_in(self, address: Address) -> Any:
        servers, sasl = self._settings.bootstrap_servers, self._settings.sasl
        token = await self._tokens.current() if self._tokens else None
        try:
            async with asyncio.timeout(_CONNECT_SECONDS) as deadline:
                connection = await create_conn(
                    *address,
                    token,
                    before_login=lambda: _extend(deadline),
                    request_timeout_ms=_NEVER_MS,
                    max_idle_ms=_IDLE_MS,
                    **self._options,
                )
        except ssl.SSLCertVerificationError as error:
            raise MisconfiguredError(
                f"TLS: the certificate of {servers} is not trusted ({error.verify_message}); "
                "check kafka.tls.ca_file and the broker's host name"
            ) from None
        except _HUNG_UP:
            raise HungUpError(address) from None
        # A host name that cannot be encoded, and a SCRAM server's wrong proof, raise ValueError.
        except (errors.KafkaError, OSError, ValueError) as error:
            if self._tokens and isinstance(error, _LOGIN_ERRORS):
                raise self._tokens.refused(type(error).__name__) from None
            if sasl and isinstance(error, _LOGIN_ERRORS):
                raise MisconfiguredError(
                    f"SASL authentication failed for user {sasl.username!r} with {sasl.mechanism} "
                    f"({type(error).__name__}); check the mechanism, username and password"
                ) from None
            cause = f"{address[0]}:{address[1]} ({str(error) or 'timed out'})"
            raise UnansweredError(f"no broker answers at {cause}") from None
        if self._settings.delivery == "exactly_once" and not can_fence_by_group(connection):
            connection.close()
            raise MisconfiguredError(f"the broker cannot give exactly_once; {_LACKING}")
        return connection


def _extend(deadline: asyncio.Timeout) -> None:
    """A broker that has answered is not hung, and may hold back its refusal of our login."""
    if not deadline.expired():
        deadline.reschedule(asyncio.get_running_loop().time() + STEP_SECONDS)


class Throttling:
    """What the brokers' quotas ask of us (KIP-219).

    A broker answers at once, names a pause, and reads nothing more from that connection until the
    pause is over. A request that is sent meanwhile looks like a broker that hangs.
    """

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(_QUOTAS, 0.0)
        """The total of the pauses, by kind of request."""
        self._paused_until: dict[str, dict[Address, float]] = defaultdict(dict)
        self._quiet_until = dict.fromkeys(_QUOTAS, 0.0)

    def record(self, broker: Address, purpose: str, seconds: float) -> None:
        kind, now = purpose if purpose in _QUOTAS else "other", time.monotonic()
        seconds = min(seconds, LONGEST_PAUSE_SECONDS)
        self.seconds[kind] += seconds
        self._paused_until[purpose][broker] = now + seconds
        if now >= self._quiet_until[kind]:
            self._quiet_until[kind] = now + _RECENT_SECONDS
            details = {"request": kind, "broker": f"{broker[0]}:{broker[1]}", "seconds": seconds}
            log.warning("throttled", details | {"likely_quota": _QUOTAS[kind]})

    def pause_left(self, purpose: str) -> float:
        """The longest, of any broker."""
        ends = self._paused_until[purpose].values()
        return max(max(ends, default=0.0) - time.monotonic(), 0.0)

    def was_recent(self, broker: Address, purpose: str) -> bool:
        ended = self._paused_until[purpose].get(broker)
        return ended is not None and time.monotonic() < ended + _RECENT_SECONDS
