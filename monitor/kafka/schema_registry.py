"""Asking a Schema Registry for schemas, by Confluent's REST API, and remembering its answers.

A schema never changes, so it is asked for once. That there is none may change, so it is believed
only for a second, and for the batch that had to wait for it. Any answer but the registry's own
word is a reason to wait and ask again, never to reject a record.
"""

import asyncio
import importlib
import logging
import re
import ssl
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any, Literal, NamedTuple
from urllib.parse import quote
from uuid import UUID

import aiohttp
import msgspec

from monitor.config.settings import RegistrySettings
from monitor.daemon.job import Health
from monitor.errors import ConfigError
from monitor.kafka.client.login.credentials import basic_login, read_body, read_secret, tls_context
from monitor.kafka.client.protocol import Partition
from monitor.records.batch import Reject, Schema
from monitor.records.registry.framing import number_of, unknown
from monitor.waiting import Backoff, first_of

log = logging.getLogger(__name__)

_SECTION = "kafka.schema_registry"
_ANSWER_SECONDS, _CONNECT_SECONDS = 30.0, 5.0
_SECONDS_APART = 0.02
_BELIEF_SECONDS, _SLOW_SECONDS = 1.0, 2.0
_MOST_BYTES, _MOST_REFERENCES, _MOST_SCHEMAS = 16 << 20, 500, 1000
# The registry's own codes for no such subject, version and schema. Any server may answer 404.
_NOT_FOUND = (40401, 40402, 40403)
# How a registry from before GUIDs may answer for one.
_NO_GUIDS = (400, 404, 405, 501)
# What stands before a subject's name, outside the default context.
_CONTEXT = re.compile(r":\.[^:]+:")
_ACCEPT = "application/vnd.schemaregistry.v1+json, application/json"


class RegistryError(Exception):
    """No answer that says anything about the schema. It is worth asking again."""


class Schemas:
    """It outlasts sessions, so that a rebalance does not make a waiting daemon look ready."""

    def __init__(self, settings: RegistrySettings, topic: str, health: Health) -> None:
        """Raises ConfigError."""
        self._registry, self._url, self._health = Registry(settings, topic), settings.url, health
        self._known: dict[bytes, Schema] = {}
        self._denials: dict[bytes, tuple[Reject, float]] = {}
        """Each with the time until which it is believed."""
        self._put_back: set[Partition] = set()
        """The partitions of batches that lacked a schema, until they are read again."""
        self._report("starting")  # The first messages may need a registry that is down.

    @property
    def is_waiting(self) -> bool:
        return bool(self._problem or self._put_back)

    def at_hand(self, partitions: Collection[Partition]) -> dict[bytes, Schema | Reject]:
        """For a batch. One that was put back gets every answer, or it might never be read."""
        now = time.monotonic()
        believed = {at: denial for at, denial in self._denials.items() if now < denial[1]}
        if not self._put_back:
            self._denials = believed
            while len(self._known) > _MOST_SCHEMAS:
                del self._known[next(iter(self._known))]
        denials = believed if self._put_back.isdisjoint(partitions) else self._denials
        return {**{at: reject for at, (reject, _) in denials.items()}, **self._known}

    def note_read(self, partitions: Collection[Partition]) -> None:
        """After a rebalance, other batches may come before the one that still cannot be read."""
        self._put_back.difference_update(partitions)
        if not self._put_back:
            self._clear()

    def note_behind(self, partitions: Collection[Partition]) -> None:
        """Only these have anything to read. What was put back may have gone to another replica."""
        self._put_back.intersection_update(partitions)
        if not partitions:
            self._clear()

    async def fetch(self, schema_ids: Collection[bytes], partitions: Collection[Partition]) -> None:
        """For a batch that was put back. Waits as long as it takes, with the daemon not ready."""
        self._put_back.update(partitions)
        denials = await first_of(self._ask_until_answered(schema_ids), self._report_if_slow())
        # Only from now, or the first answers of a long round would be stale by its end.
        until = time.monotonic() + _BELIEF_SECONDS
        self._denials |= {schema_id: (reject, until) for schema_id, reject in denials.items()}
        self._clear()

    async def _ask_until_answered(self, schema_ids: Collection[bytes]) -> dict[bytes, Reject]:
        """Keeps the schemas, and gives the denials."""
        backoff, denials = Backoff(), dict[bytes, Reject]()
        while wanted := sorted(set(schema_ids) - self._known.keys() - denials.keys()):
            try:
                async with self._registry.connected() as http:
                    for schema_id in wanted:
                        answer = await self._registry.schema(http, schema_id)
                        backoff = Backoff()
                        if isinstance(answer, Reject):
                            denials[schema_id] = answer
                        else:
                            details = {"id": str(number_of(schema_id)), "type": answer.kind}
                            log.info("schema_loaded", details)
                            self._known[schema_id] = answer
            except RegistryError as error:
                self._report(str(error))
                await asyncio.sleep(backoff.next_pause())
        return denials

    async def _report_if_slow(self) -> None:
        """Runs until cancelled. Waiting for the registry is not being stuck."""
        while True:
            await asyncio.sleep(_SLOW_SECONDS)
            self._health.turn()
            if self._problem in ("", "starting"):
                self._report(f"waiting for schemas from the schema registry at {self._url}")

    def _report(self, problem: str) -> None:
        self._problem = problem
        self._health.report(problem, self)

    def _clear(self) -> None:
        self._problem = ""
        self._health.clear(self)


class Registry:
    """For the values of one topic. Each context of a registry numbers its own schemas."""

    def __init__(self, settings: RegistrySettings, topic: str = "") -> None:
        """Contacts nobody. Raises ConfigError for a missing library or an unreadable file."""
        try:
            avro = importlib.import_module("monitor.records.registry.avro")
            protobuf = importlib.import_module("monitor.records.registry.protobuf")
        except ImportError:
            raise ConfigError(
                f"{_SECTION} needs the `registry` extra (probe-monitor[registry]); "
                "install it with: pip install fastavro protobuf"
            ) from None
        self._kinds = {"AVRO": avro.AvroSchema, "PROTOBUF": protobuf.ProtobufSchema}
        self._settings, self._next_request_at = settings, 0.0
        self._subject = f"{topic}-value"
        """The registry finds the context by it, and falls back on the default one."""
        self._credentials()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[aiohttp.ClientSession]:
        """Reads the password and the certificates afresh, as they may have been rotated."""
        try:
            headers, context = self._credentials()
        except ConfigError as error:
            raise RegistryError(str(error)) from None
        timeout = aiohttp.ClientTimeout(_ANSWER_SECONDS, connect=_CONNECT_SECONDS)
        connector = aiohttp.TCPConnector(ssl=context)
        async with aiohttp.ClientSession(
            connector=connector, headers=headers, timeout=timeout
        ) as http:
            yield http

    async def schema(self, http: aiohttp.ClientSession, schema_id: bytes) -> Schema | Reject:
        """The schema, or else the reject for its records. Raises RegistryError."""
        try:
            return await self._schema(http, _path_of(schema_id)) or unknown(schema_id)
        except _UnusableError as error:
            detail = f"schema id {number_of(schema_id)} cannot be used: {str(error)[:300]}"
            return Reject("malformed", detail)

    async def _schema(self, http: aiohttp.ClientSession, path: str) -> Schema | None:
        subject = {"subject": self._subject} if path.startswith("schemas/ids/") else {}
        found = await self._get(http, path, subject)
        if subject and not found:  # Under a URL that names a context, it does not fall back.
            subject, found = {}, await self._get(http, path, {})
        query = {"format": "serialized"} if found and found.schema_type == "PROTOBUF" else {}
        if (found := await self._get(http, path, subject | query) if query else found) is None:
            return None
        if (kind := found.schema_type or "AVRO") == "JSON":
            return _JsonSchema()
        if kind not in self._kinds:
            raise _UnusableError(f"its type is {kind!r}")
        references = await self._references(http, found, set())
        try:
            schema: Schema = self._kinds[kind](found.schema, references)
        except Exception as error:  # The libraries raise all sorts for a broken schema.
            raise _UnusableError(f"{type(error).__name__}: {error}") from None
        return schema

    async def _references(
        self, http: aiohttp.ClientSession, of: "_Registered", seen: set[str]
    ) -> list[tuple[str, str]]:
        """Names and texts, each after those that it refers to."""
        texts = []
        for reference in of.references or ():
            if reference.name in seen:
                continue
            seen.add(reference.name)
            if len(seen) > _MOST_REFERENCES:
                raise _UnusableError(f"it has over {_MOST_REFERENCES} references")
            # A reference that names no context is in that of its referrer.
            context = not _CONTEXT.match(reference.subject) and _CONTEXT.match(of.subject or "")
            subject = (context[0] if context else "") + reference.subject
            path = f"subjects/{quote(subject, safe='')}/versions/{reference.version}"
            version = found = await self._get(http, path, {"deleted": "true"})
            if version and version.schema_type == "PROTOBUF":
                # Confluent's 7.7.1 takes a format only with an id. The subject gives its context.
                query = {"subject": version.subject or subject, "format": "serialized"}
                found = await self._get(http, f"schemas/ids/{version.id}", query)
            if version is None or found is None:
                raise _UnusableError(f"the registry lacks its reference {reference.name!r}")
            texts += await self._references(http, version, seen)
            texts.append((reference.name, found.schema))
        return texts

    async def _get(
        self, http: aiohttp.ClientSession, path: str, query: dict[str, str]
    ) -> "_Registered | None":
        """None only if a registry says that there is none."""
        answer = await self._ask(http, path, query)
        is_guid = path.startswith("schemas/guids/")
        if is_guid and answer.status in _NO_GUIDS and not answer.is_own_denial:
            # An older registry has no word for it, and any junk may look like a GUID. It must
            # answer for an id, and then refuse again, as it may only just have come back.
            await self._get(http, "schemas/ids/1", {})
            if (answer := await self._ask(http, path, query)).status in _NO_GUIDS:
                return None
        if (found := answer.decoded(200, _Registered)) or answer.is_own_denial:
            return found  # type: ignore[no-any-return]
        url, status = self._settings.url, answer.status
        who = f"the schema registry at {url}"
        if status in (401, 403):
            raise RegistryError(f"{who} refuses our login (HTTP {status}); check {_SECTION}")
        if status == 429 or status >= 500:
            raise RegistryError(f"{who} answers HTTP {status}")
        problem = f"{url} does not answer as a schema registry (HTTP {status})"
        raise RegistryError(f"{problem}; check {_SECTION}.url")

    async def _ask(
        self, http: aiohttp.ClientSession, path: str, query: dict[str, str]
    ) -> "_Answer":
        await asyncio.sleep(self._next_request_at - time.monotonic())
        self._next_request_at = time.monotonic() + _SECONDS_APART
        url = self._settings.url
        who = f"the schema registry at {url}"
        try:
            # A redirect, as to a login page, is not followed.
            async with http.get(f"{url}/{path}", params=query, allow_redirects=False) as answer:
                if (body := await read_body(answer, _MOST_BYTES)) is None:
                    raise RegistryError(f"{who} sends an answer of over 16 MiB")
        except TimeoutError:
            raise RegistryError(f"{who} does not answer in time") from None
        except aiohttp.ClientConnectorCertificateError as error:
            cause = error.certificate_error
            raise RegistryError(f"{who} is not trusted: {cause}; see {_SECTION}.tls") from None
        except (aiohttp.ClientError, OSError) as error:
            reason = getattr(error, "strerror", None) or type(error).__name__
            raise RegistryError(f"{who} cannot be reached: {reason}") from None
        return _Answer(answer.status, body)

    def _credentials(self) -> tuple[dict[str, str], ssl.SSLContext | Literal[True]]:
        settings, headers = self._settings, {"Accept": _ACCEPT}
        if settings.username is not None:
            key = f"{_SECTION}.password_file"
            password = read_secret(settings.password, settings.password_file, key)
            headers["Authorization"] = basic_login(settings.username, password)
        return headers, tls_context(settings.tls, f"{_SECTION}.tls") if settings.tls else True


def _path_of(schema_id: bytes) -> str:
    number = number_of(schema_id)
    return f"schemas/{'guids' if isinstance(number, UUID) else 'ids'}/{number}"


class _UnusableError(Exception):
    """The registry has answered, and the schema's records cannot be read."""


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Registered(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None
    subject: str | None = None
    id: int = 0


class _Failure(msgspec.Struct):
    error_code: int


class _Answer(NamedTuple):
    status: int
    body: bytearray

    def decoded(self, status: int, kind: Any) -> Any:
        """None unless it has that status and a body of that kind."""
        try:
            return msgspec.json.decode(self.body, type=kind) if self.status == status else None
        except (ValueError, RecursionError, msgspec.DecodeError):
            return None

    @property
    def is_own_denial(self) -> bool:
        """Whether it says "there is none" as only a registry would."""
        failure = self.decoded(404, _Failure)
        return failure is not None and failure.error_code in _NOT_FOUND


class _JsonSchema:
    """The payload is JSON already, and is not validated."""

    kind = "JSON"

    def as_json(self, payload: bytes, paths: object) -> bytes:
        return payload
