"""The configuration's keys, defaults and rules."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from monitor.audit.live.picker import ReviewSettings
from monitor.calibration.thresholds import parse_confidence, parse_target, parse_targets
from monitor.drift.settings import DriftSettings
from monitor.drift.slices import checked_fields
from monitor.records.batch import MAX_MESSAGE_BYTES
from monitor.records.decoding.fields import checked_path, is_in_envelope
from monitor.records.models import MarginRecord
from monitor.validation import Section

_PASSWORD_KEYS = ("username", "password", "password_file")
_ISSUER_KEYS = ("token_url", "client_id", "client_secret", "client_secret_file", "scope", "tls")


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    # Not resolved: a ConfigMap swaps a symlink on the way, and each read must follow it afresh.
    return Path((info.context or {}).get("folder", ""), path)


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return value if isinstance(value, list | tuple) else [value]


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.scheme in ("http", "https") and parts.hostname and parts.port != 0)
    except ValueError:  # Its message quotes the text, which may hold a secret.
        return False


def _check_token_url(url: str) -> str:
    if not _is_http_url(url) or re.search(r"\s", url):
        raise ValueError("write a URL such as https://login.example.com/oauth2/token")
    if "@" in urlsplit(url).netloc:
        raise ValueError("leave the login out of the URL, and give client_id and client_secret")
    return url


def _check_registry_url(url: str) -> str:
    if "@" in url:
        raise ValueError("give the login as username and password, and not in the URL")
    if not _is_http_url(url) or set(url) & set(",?# ") or not url.isprintable():
        raise ValueError("give one URL, such as https://registry:8081")
    return url.rstrip("/")


def _check_extensions(extensions: dict[str, str]) -> dict[str, str]:
    """As RFC 7628 has them."""
    for name, value in extensions.items():
        if name == "auth" or not re.fullmatch("[A-Za-z]+", name):
            raise ValueError("a name must be letters alone, such as logicalCluster, and not auth")
        if not re.fullmatch("[ -~]+", value):
            raise ValueError(f"{name} must be printable ASCII, and not empty")
    return extensions


def _check_region(region: str) -> str:
    if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", region):
        raise ValueError("write the cluster's AWS region, such as eu-west-1")
    return region


def _check_servers(servers: Any) -> str:
    addresses = [str(address).strip() for address in _as_list(servers)]
    for address in addresses or [""]:
        if "://" in address:
            raise ValueError(
                "write each broker as host:port, with no scheme such as SASL_SSL://; "
                "kafka.tls turns on TLS, and kafka.sasl gives the login"
            )
        host, _, port = address.rpartition(":")
        if not host or set(host) & set("/@ ") or not port.isdecimal() or not 0 < int(port) < 2**16:
            raise ValueError("write each broker as host:port, with commas between them")
    return ",".join(addresses)


def _empty_is_none(value: Any) -> Any:
    """A node with no zone label gives an empty variable."""
    return None if value == "" else value


def _as_choices(given: Any) -> list[str]:
    choices = given if isinstance(given, list | tuple) else [given]
    if not choices or not all(isinstance(each, str | int | float) for each in choices):
        raise ValueError("give a value or a list of values; write a nested key as a dotted path")
    return list(map(str, choices))


FilePath: TypeAlias = Annotated[Path, AfterValidator(_beside_the_file)]
Name: TypeAlias = Annotated[str, Field(min_length=1, max_length=249)]
DottedPath: TypeAlias = Annotated[
    str, Field(pattern=r"^[^.]+(\.[^.]+)*$"), AfterValidator(checked_path)
]
_Topic: TypeAlias = Annotated[Name, Field(pattern=r"^[A-Za-z0-9._-]+$")]
_Targets: TypeAlias = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: parse_targets(_as_list(value)))
]
_Slices: TypeAlias = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: checked_fields(str(each).strip() for each in _as_list(value))),
]
_Port: TypeAlias = Annotated[int, Field(ge=0, le=65535)]
_Choices: TypeAlias = Annotated[
    tuple[Annotated[str, Field(max_length=1000)], ...], BeforeValidator(_as_choices)
]


class TlsSettings(Section):
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None

    @model_validator(mode="after")
    def _key_needs_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs a cert_file")
        return self


class _Login(Section):
    username: Name | None = None
    password: SecretStr | None = None
    password_file: FilePath | None = None
    tls: TlsSettings | None = None
    """For the section's URL."""

    @model_validator(mode="before")
    @classmethod
    def _name_no_stray_key(cls, section: Any) -> Any:
        """A slip such as `password:secret`, or a comma in the password, makes it part of a key."""
        if isinstance(section, dict) and section.keys() - cls.model_fields.keys():
            known = ", ".join(cls.model_fields)
            raise ValueError(f"unknown key; use {known}, and quote the password or secret")
        return section


class SaslSettings(_Login):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]
    token_url: Annotated[str, AfterValidator(_check_token_url)] | None = None
    client_id: Annotated[str, Field(min_length=1)] | None = None
    client_secret: SecretStr | None = None
    client_secret_file: FilePath | None = None
    scope: str | None = None
    token_file: FilePath | None = None
    extensions: Annotated[dict[str, str], AfterValidator(_check_extensions)] | None = None
    region: Annotated[str, AfterValidator(_check_region)] | None = None

    @model_validator(mode="after")
    def _keys_suit_the_mechanism(self) -> Self:
        if self.mechanism == "AWS_MSK_IAM":
            self._allow_only(self.mechanism, "region")
            self._require("region")
        elif self.mechanism != "OAUTHBEARER":
            self._allow_only(self.mechanism, *_PASSWORD_KEYS)
            self._require("username")
            self._require_either("password", "password_file")
        else:
            self._allow_only(self.mechanism, *_ISSUER_KEYS, "token_file", "extensions")
            self._require_either("token_url", "token_file")
            if self.token_file:
                self._allow_only("token_file", "token_file", "extensions")
            else:
                self._require("client_id")
                self._require_either("client_secret", "client_secret_file")
        return self

    def _allow_only(self, login: str, *keys: str) -> None:
        for key, value in self:
            if value is not None and key not in ("mechanism", *keys):
                raise ValueError(f"{key} does not go with {login}")

    def _require(self, key: str) -> None:
        if getattr(self, key) is None:
            raise ValueError(f"{key} is required with {self.mechanism}")

    def _require_either(self, key: str, other: str) -> None:
        if (getattr(self, key) is None) == (getattr(self, other) is None):
            raise ValueError(f"give either {key} or {other}")


class RegistrySettings(_Login):
    url: Annotated[str, AfterValidator(_check_registry_url)]

    @model_validator(mode="before")
    @classmethod
    def _is_no_bare_url(cls, section: Any) -> Any:
        if isinstance(section, str):
            raise ValueError("give the address under the key url, as {url: https://registry:8081}")
        return section

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        passwords = (self.password is not None) + (self.password_file is not None)
        if passwords != (self.username is not None):
            raise ValueError("a login is a username with either password or password_file")
        if ":" in (self.username or ""):
            raise ValueError("username cannot hold a colon; give the secret as password")
        if self.tls is not None and urlsplit(self.url).scheme != "https":
            raise ValueError("tls needs a url that starts with https://")
        return self


class KafkaSettings(Section):
    bootstrap_servers: Annotated[str, BeforeValidator(_check_servers)]
    group_id: Name = "probe-monitor"
    margins_topic: _Topic = "probe-margins"
    claims_topic: _Topic = "verified-claims"
    rejects_topic: _Topic = "rejected-margins"
    drift_topic: _Topic = "drift-events"
    review_topic: _Topic = "review-requests"
    labels_topic: _Topic = "review-labels"
    delivery: Literal["exactly_once", "at_least_once"] = "exactly_once"
    start_from: Literal["earliest", "latest"] = "earliest"
    commit_interval_ms: int = Field(50, ge=1, le=60_000)
    session_timeout_ms: int = Field(10_000, ge=1_000, le=1_800_000)
    max_message_bytes: int = Field(MAX_MESSAGE_BYTES, ge=1)
    compression: Literal["none", "zstd"] = "none"
    rack: Annotated[Name | None, BeforeValidator(_empty_is_none)] = None
    tls: TlsSettings | None = None
    sasl: SaslSettings | None = None
    schema_registry: RegistrySettings | None = None

    @model_validator(mode="after")
    def _topics_differ(self) -> Self:
        self.check_that_topics_differ()
        return self

    def check_that_topics_differ(self, *more_keys: str) -> None:
        keys: dict[str, str] = {}
        for key in ("margins_topic", "claims_topic", "rejects_topic", "drift_topic", *more_keys):
            if (first := keys.setdefault(getattr(self, key), key)) != key:
                raise ValueError(f"{first} and {key} must be different topics")


class ModelSettings(Section):
    calibration: FilePath
    segments: dict[Name, FilePath] = Field(default_factory=dict)


def _in_full(model: Any) -> Any:
    return model if isinstance(model, dict | ModelSettings) else {"calibration": model}


class TapSettings(Section):
    """For the vLLM plug-in. The daemons ignore them."""

    weights: FilePath | None = None
    layer: int | None = None
    stop_at: Annotated[str | None, BeforeValidator(parse_target)] = None


class ProbeSettings(TapSettings):
    calibration: FilePath
    target_fprs: _Targets
    confidence: Annotated[float | None, BeforeValidator(parse_confidence)] = None
    require_gate: bool = False
    segments: dict[Name, FilePath] = Field(default_factory=dict)
    models: dict[Name, Annotated[ModelSettings, BeforeValidator(_in_full)]] = Field(
        default_factory=dict
    )
    segment_field: DottedPath | None = None
    margin_field: DottedPath | None = None
    margin_required: bool = True
    slices: _Slices = ()
    review: ReviewSettings | None = None
    drift: DriftSettings = DriftSettings()

    @property
    def files(self) -> dict[str, dict[str, Path]]:
        """Every calibration file, by model and then by segment. A default one's name is empty."""
        owners: dict[str, ProbeSettings | ModelSettings] = {"": self, **self.models}
        return {model: {"": it.calibration, **it.segments} for model, it in owners.items()}


class _TapAlone(TapSettings, extra="ignore"):
    pass


class TapsAlone(Section, extra="ignore"):
    """All that `collect` needs of the file, which may name no calibration or broker yet."""

    probes: dict[Name, _TapAlone]


class HttpSettings(Section):
    host: Name = "127.0.0.1"
    port: _Port = 9464


class WatchSettings(Section):
    port: _Port = 9465


class Settings(Section):
    kafka: KafkaSettings
    fields: dict[str, DottedPath] = Field(default_factory=dict)
    only: dict[DottedPath, _Choices] = Field(default_factory=dict)
    alarm_rate_window_seconds: float = Field(300, gt=0)
    http: HttpSettings = HttpSettings()
    drift: WatchSettings = WatchSettings()
    probes: dict[Name, ProbeSettings] = Field(min_length=1)

    @model_validator(mode="after")
    def _review_topics_differ(self) -> Self:
        """Only where they are used, so that without `review` their names are free."""
        if any(probe.review for probe in self.probes.values()):
            self.kafka.check_that_topics_differ("review_topic", "labels_topic")
        return self

    @field_validator("fields")
    @classmethod
    def _known_fields(cls, paths: dict[str, str]) -> dict[str, str]:
        paths = {"probe_id" if name == "probe" else name: path for name, path in paths.items()}
        for name in paths.keys() - MarginRecord.model_fields.keys():
            raise ValueError(f"unknown key {name!r}; use {', '.join(MarginRecord.model_fields)}")
        if is_in_envelope(paths.get("metadata", "")):
            raise ValueError("metadata is an object, so it cannot come from a header or the key")
        return paths
