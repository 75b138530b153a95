"""What we log in with: certificates and secrets from files, and tokens that are kept fresh.

A token comes from a file, an OAuth 2.0 issuer, or AWS's signer. No error or log line here quotes
what one of those has said, but for a standard error code, since it may echo a secret.
"""

import asyncio
import base64
import json
import logging
import math
import os
import re
import ssl
import threading
import time
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias, get_args
from urllib.parse import quote, urlsplit

import aiohttp
from pydantic import SecretStr

from monitor.config.settings import KafkaSettings, SaslSettings, TlsSettings
from monitor.errors import ConfigError
from monitor.kafka.client.errors import BrokerError, MisconfiguredError, UnansweredError
from monitor.waiting import Backoff

log = logging.getLogger(__name__)

FETCH_SECONDS = 10.0
_SHORT_WAIT_SECONDS, _LOGIN_SECONDS = 0.5, 1.0
_AFTER_REFUSAL_SECONDS, _REPEAT_LOG_SECONDS = 10.0, 60.0
_LARGEST_SECRET = 1 << 20
_TOKEN_FILE_KEY, _REREAD_SECONDS = "kafka.sasl.token_file", 1.0

# Issuers differ on where the secret goes, and on whether a header's is URL-encoded.
_Way: TypeAlias = Literal["encoded header", "form", "plain header"]
_ASSUMED_LIFE_SECONDS = 300.0
_REFUSED, _BUSY = (400, 401, 403), (408, 429)
_ERROR_CODES = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "access_denied",
)

_THREAD_NAME = "probe-monitor-aws-signer"
# At debug level these show the signature, and the credentials that STS is sent and returns.
_TELLING_LOGGERS = ("botocore.auth", "botocore.endpoint", "botocore.parsers")
_is_signing = ContextVar("is_signing", default=False)


def tls_context(tls: TlsSettings, section: str) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
    except OSError as error:
        raise ConfigError(f"{section}.ca_file: cannot load {tls.ca_file}: {error}") from None
    if tls.cert_file is not None:
        try:
            # An empty password fails on an encrypted key, where none would prompt the terminal.
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
        except OSError as error:
            raise ConfigError(
                f"{section}: cannot load cert_file {tls.cert_file} with key_file {tls.key_file} "
                f"(both must be PEM, and the key unencrypted): {error}"
            ) from None
    return context


def read_secret(given: SecretStr | None, path: Path | None, key: str) -> str:
    """From the file, if there is one. `key` is the setting that names it."""
    if path is None:
        return given.get_secret_value() if given else ""
    try:
        with path.open(encoding="utf-8-sig") as file:
            secret = file.read(_LARGEST_SECRET + 1)
    except (OSError, UnicodeDecodeError) as error:
        # A decoding error quotes the byte it met, which is part of the secret.
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise ConfigError(f"{key}: cannot read {path}: {cause}") from None
    if len(secret) > _LARGEST_SECRET:
        raise ConfigError(f"{key}: {path} is over 1 MiB, too large for a secret")
    return secret.rstrip("\r\n")


def basic_login(name: str, password: str) -> str:
    """The value of an HTTP request's Authorization header."""
    return "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()


async def read_body(response: aiohttp.ClientResponse, most_bytes: int) -> bytearray | None:
    """None if it is longer."""
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > most_bytes:
            return None
    return body


@dataclass(frozen=True)
class Token:
    text: str = field(repr=False)
    seconds_left: float
    reread_seconds: float = math.inf
    """For a source that may have a new one at any time."""


class TokenSource(Protocol):
    name: str
    advice: str
    """What to check when the broker refuses its tokens."""

    def check(self) -> None:
        """Raises ConfigError for what is missing on this machine. It contacts nothing."""

    async def fetch(self) -> Token:
        """Raises ConfigError or BrokerError, with no secret in it."""


def token_source(settings: KafkaSettings) -> TokenSource | None:
    """None for a login that takes no token."""
    if (sasl := settings.sasl) is None:
        return None
    if sasl.region:
        return AwsSigner(sasl.region)
    if sasl.token_url:
        return Issuer(sasl.token_url, sasl, settings.tls)
    return TokenFile(sasl.token_file) if sasl.token_file else None


class Tokens:
    """The one token with which all connections log in, renewed halfway through its life.

    A renewal runs beside the work. While it fails, the old token is used for as long as it lasts.
    """

    def __init__(self, source: TokenSource) -> None:
        self._source, self._text = source, ""
        self._fetched_at = self._renew_at = self._usable_until = self._quiet_until = -math.inf
        self._renewal: asyncio.Task[None] | None = None
        self._backoff, self._failure = Backoff(), self._unanswered()

    async def current(self) -> str:
        """Raises BrokerError with the reason that there is none."""
        self.renew_if_due()
        if renewal := self._renewal:
            await asyncio.wait([renewal], timeout=_SHORT_WAIT_SECONDS)
            if time.monotonic() >= self._usable_until:
                await asyncio.wait([renewal])
        if time.monotonic() >= self._usable_until:
            raise type(self._failure)(str(self._failure))  # A copy, as callers add to it.
        return self._text

    def renew_if_due(self) -> None:
        if self._renewal and self._renewal.done():
            renewal, self._renewal = self._renewal, None
            renewal.result()
        if self._renewal is None and time.monotonic() >= self._renew_at:
            self._renewal = asyncio.create_task(self._renew())

    def stop_renewing(self) -> None:
        if self._renewal:
            self._renewal.cancel()
        self._renewal = None

    def refused(self, how: str) -> MisconfiguredError:
        """The error for a broker's refusal. The token may be revoked, so get another soon."""
        if not self._backoff.failures:
            self._renew_at = min(self._renew_at, self._fetched_at + _AFTER_REFUSAL_SECONDS)
        return MisconfiguredError(
            f"SASL authentication failed with the token from {self._source.name} ({how}); "
            f"check {self._source.advice}"
        )

    async def _renew(self) -> None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                token = await self._source.fetch()
        except TimeoutError:
            return self._note_failure(self._unanswered())
        except ConfigError as error:
            return self._note_failure(MisconfiguredError(str(error)))
        except BrokerError as error:
            return self._note_failure(error)
        life = token.seconds_left
        self._text, self._fetched_at = token.text, began
        self._renew_at = began + min(life / 2, token.reread_seconds)
        self._usable_until = began + life - min(_LOGIN_SECONDS, life / 4)
        self._backoff = Backoff()
        self._failure = UnansweredError(f"the token from {self._source.name} is about to expire")

    def _note_failure(self, failure: BrokerError) -> None:
        now, self._failure = time.monotonic(), failure
        self._renew_at = now + self._backoff.next_pause()
        # One failure is no news, and with no token left the caller reports the cause.
        if self._backoff.failures > 1 and self._quiet_until <= now < self._usable_until:
            self._quiet_until = now + _REPEAT_LOG_SECONDS
            log.warning("token_not_renewed", {"cause": str(failure)})

    def _unanswered(self) -> BrokerError:
        return UnansweredError(f"no token came in time from {self._source.name}")


class TokenFile:
    """One that something else keeps fresh, as Kubernetes does a projected token."""

    advice = "that the listener takes OAUTHBEARER, and the token's issuer and audience"

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, f"{path} ({_TOKEN_FILE_KEY})"

    def check(self) -> None:
        self._read()

    async def fetch(self) -> Token:
        text = self._read()
        left = _seconds_to_expiry(text)
        if left is not None and left <= 0:
            raise ConfigError(f"{_TOKEN_FILE_KEY}: the token in {self._path} has expired; renew it")
        return Token(text, left or math.inf, _REREAD_SECONDS)

    def _read(self) -> str:
        text = read_secret(None, self._path, _TOKEN_FILE_KEY).strip()
        if not _is_token(text):
            problem = "must hold the token alone, on one line" if text else "is empty"
            raise ConfigError(f"{_TOKEN_FILE_KEY}: {self._path} {problem}")
        return text


class Issuer:
    """An OAuth 2.0 issuer, asked by client credentials (RFC 6749, 4.4)."""

    advice = (
        "that the listener takes OAUTHBEARER from this issuer, and kafka.sasl.scope and extensions"
    )

    def __init__(self, url: str, sasl: SaslSettings, brokers_tls: TlsSettings | None) -> None:
        self._url, self._sasl, self._brokers_tls = url, sasl, brokers_tls
        parts = urlsplit(url)
        self.name = f"the issuer at {parts.scheme}://{parts.netloc}{parts.path}"
        self._is_https = parts.scheme == "https"
        self._way: _Way = "encoded header"

    def check(self) -> None:
        self._read_files()

    async def fetch(self) -> Token:
        secret, context = await asyncio.to_thread(self._read_files)
        ways = dict.fromkeys((self._way, *get_args(_Way)))
        if all(quote(each, safe="") == each for each in (self._sasl.client_id or "", secret)):
            del ways["plain header"]  # It would be the same request.
        for way in ways:
            status, answer = await self._post(secret, context, way)
            if status not in _REFUSED or answer.get("error") == "invalid_scope":
                break
        if status != 200:
            raise self._error_for(status, answer.get("error"))
        self._way = way
        if not _is_token(text := answer.get("access_token", "")):
            raise UnansweredError(f"{self.name} gave no access_token; check kafka.sasl.token_url")
        return Token(text, _life_of(text, answer.get("expires_in")))

    def _read_files(self) -> tuple[str, ssl.SSLContext]:
        sasl, key = self._sasl, "kafka.sasl.client_secret"
        if not (secret := read_secret(sasl.client_secret, sasl.client_secret_file, f"{key}_file")):
            file = sasl.client_secret_file
            raise ConfigError(f"{key}_file: {file} is empty" if file else f"{key} is empty")
        if sasl.tls is not None:
            return secret, tls_context(sasl.tls, "kafka.sasl.tls")
        ca_file = self._brokers_tls.ca_file if self._brokers_tls else None
        context = tls_context(TlsSettings(ca_file=ca_file), "kafka.tls")
        if ca_file:
            context.load_default_certs()
        return secret, context

    async def _post(
        self, secret: str, context: ssl.SSLContext, way: _Way
    ) -> tuple[int, dict[str, Any]]:
        form, headers = {"grant_type": "client_credentials"}, {"Accept": "application/json"}
        client = {"client_id": self._sasl.client_id or "", "client_secret": secret}
        if self._sasl.scope:
            form["scope"] = self._sasl.scope
        try:
            if way == "form":
                form |= client
            else:
                is_plain = way == "plain header"
                pair = [it if is_plain else quote(it, safe="") for it in client.values()]
                headers["Authorization"] = basic_login(*pair)
            async with (
                # A proxy would see the secret of a request without TLS.
                aiohttp.ClientSession(trust_env=self._is_https) as session,
                session.post(
                    self._url, data=form, headers=headers, ssl=context, allow_redirects=False
                ) as response,
            ):
                return response.status, await _read_object(response)
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "")
            raise MisconfiguredError(
                f"TLS: the certificate of {self.name} is not trusted ({cause}); "
                "check kafka.sasl.tls.ca_file and the issuer's host name"
            ) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise UnansweredError(f"cannot reach {self.name} ({_cause_of(error)})") from None

    def _error_for(self, status: int, code: object) -> Exception:
        how = f"HTTP {status}, {code}" if code in _ERROR_CODES else f"HTTP {status}"
        if status >= 500 or status in _BUSY:
            return UnansweredError(f"{self.name} gives no token for now ({how})")
        if status in _REFUSED:
            return MisconfiguredError(
                f"SASL authentication failed: {self.name} refuses the client "
                f"{self._sasl.client_id!r} ({how}); check client_id, client_secret and scope"
            )
        note = ", a redirect, which is never followed" if 300 <= status < 400 else ""
        return MisconfiguredError(
            f"{self.name} gives no token ({how}{note}); check kafka.sasl.token_url"
        )


async def _read_object(response: aiohttp.ClientResponse) -> dict[str, Any]:
    """Empty for any other answer."""
    body = await read_body(response, _LARGEST_SECRET)
    try:
        answer = json.loads(body or b"")
    except (ValueError, RecursionError):
        return {}
    return answer if isinstance(answer, dict) else {}


def _life_of(token: str, expires_in: Any) -> float:
    """Either figure may be missing, and a wrong clock may put the token's own in the past."""
    try:
        stated = float(expires_in)  # Some issuers send it as text.
    except (TypeError, ValueError, OverflowError):
        stated = None
    lives = [each for each in (stated, _seconds_to_expiry(token)) if each and each > 0]
    return min(lives, default=_ASSUMED_LIFE_SECONDS)


def _cause_of(error: Exception) -> str:
    """aiohttp's own message may quote the request or the answer."""
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name is not known"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return type(error).__name__


class AwsSigner:
    name = "AWS's signer"
    advice = (
        "that the port is the one for IAM, kafka.sasl.region, and that the role's policy allows "
        "kafka-cluster:Connect"
    )

    def __init__(self, region: str) -> None:
        self._region = region
        self._signing: Future[Token] | None = None

    def check(self) -> None:
        _import_signer()

    async def fetch(self) -> Token:
        # The signer may wait on AWS for minutes. asyncio's own threads would hold up the exit.
        if self._signing is None or self._signing.done():
            self._signing = signing = Future[Token]()
            signing.set_running_or_notify_cancel()
            try:
                threading.Thread(None, self._sign, _THREAD_NAME, [signing], daemon=True).start()
            except RuntimeError:  # Python 3.12 starts none during a publisher's flush at exit.
                self._sign(signing)
        return await asyncio.wrap_future(self._signing)

    def _sign(self, signing: Future[Token]) -> None:
        _is_signing.set(True)
        try:
            text, expiry_ms = _import_signer().generate_auth_token(self._region)
            signing.set_result(Token(text, expiry_ms / 1000 - time.time()))
        except AttributeError:  # How the signer meets a chain that has none.
            problem = "AWS_MSK_IAM found no AWS credentials; give this process a role or a profile"
            signing.set_exception(MisconfiguredError(problem))
        except Exception as error:  # Its message may quote what a credential process printed.
            problem = f"AWS_MSK_IAM cannot get AWS credentials ({type(error).__name__})"
            signing.set_exception(UnansweredError(problem))


def _is_not_from_signing(record: logging.LogRecord) -> bool:
    return not _is_signing.get()


def _import_signer() -> Any:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise ConfigError(
            "kafka.sasl: AWS_MSK_IAM needs the `aws` extra; install it with: "
            "pip install aws-msk-iam-sasl-signer-python"
        ) from None
    for name in _TELLING_LOGGERS:
        logging.getLogger(name).addFilter(_is_not_from_signing)
    return MSKAuthTokenProvider


def _is_token(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"[A-Za-z0-9._~+/-]+=*", text))


def _seconds_to_expiry(token: str) -> float | None:
    """If it is a JWT that says. The broker checks its signature."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return int(claims["exp"]) - time.time()
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None
