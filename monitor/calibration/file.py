"""The calibration file: one JSON object, which never replaces another without keeping it.

Claims need the calibration that scored them, so a save first copies a different one that was at
the path. The copy is on the disk before the new file replaces the old in one step. So a daemon
that polls the path always finds a whole file, and a crash loses nothing.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, FailFast, Field, FiniteFloat, StrictInt, ValidationError
from pydantic_core import from_json

from monitor.errors import CalibrationError
from monitor.records.aggregates import MAX_WINDOW, Aggregate, Direction
from monitor.validation import describe

Verdict: TypeAlias = Literal["pass", "fail", "inconclusive"]

NEWEST_FORMAT = 3
# Ten million negatives, indented by an editor, stay well under this.
_MAX_FILE_BYTES = 512 * 1024 * 1024
_NAME_CHARACTERS = 12
_END_BYTES = 64 * 1024
_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_KEY = re.compile(
    rb'"(format_version|probe_id|calibration_id|p_value|negatives(?="\s*:\s*\[))"\s*:'
)
_ID = re.compile(rb'"calibration_id"\s*:\s*"([0-9a-f]{64})"')


class RecordedGateResult(BaseModel):
    """One set's verdict at one target, as `gate --record` stores it."""

    model_config = ConfigDict(frozen=True)

    file: str
    target_fpr: str
    confidence: float | None = None
    negatives: int
    alarms: int
    verdict: Verdict


class CalibrationFile(BaseModel):
    """`negatives` are sorted and already negated when `direction` is low, as the id needs them."""

    format_version: StrictInt
    probe_id: str
    calibration_id: str
    aggregate: Aggregate | None = None
    window: Annotated[StrictInt, Field(ge=1, le=MAX_WINDOW)] | None = None
    direction: Direction = "high"
    model: str | None = None
    collected_with: str | None = None
    max_positive_rate: Annotated[float, Field(gt=0, lt=1, strict=True)] | None = None
    check: str | None = None
    gate: tuple[RecordedGateResult, ...] = ()
    negatives: Annotated[list[FiniteFloat], FailFast()]


def version_for(max_positive_rate: float | None, window: int | None) -> int:
    """The oldest format that will do. A reader of format 1 would take live margins for pure
    negatives, and see drift in the positives among them."""
    return 3 if window else 1 if max_positive_rate is None else 2


def check_of(contents: CalibrationFile) -> str:
    """A digest of what changes a verdict or its bounds, yet is no part of `calibration_id`."""
    covered = [
        contents.calibration_id,
        contents.aggregate,
        contents.direction,
        contents.max_positive_rate,
        *filter(None, [contents.window]),
    ]
    return hashlib.sha256(json.dumps(covered, separators=(",", ":")).encode()).hexdigest()


def read(path: Path) -> CalibrationFile:
    """Raises CalibrationError for a file that is unreadable, malformed, edited or too new."""
    not_ours = f"{path} is not a calibration file (make one with `probe-monitor calibrate`)"
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise CalibrationError(f"{not_ours}: it is over {_MAX_FILE_BYTES >> 20} MiB")
        document = from_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CalibrationError(f"cannot read calibration {path}: {error.strerror}") from error
    except CalibrationError:
        raise
    except ValueError as error:
        raise CalibrationError(f"{not_ours}: it is not UTF-8 JSON: {error}") from error
    # The version comes first: a newer format may differ in anything else.
    version = document.get("format_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise CalibrationError(f"{not_ours}: it has no valid format_version")
    if version > NEWEST_FORMAT:
        raise CalibrationError(
            f"{path} has format_version {version}, newer than this probe-monitor reads "
            f"({NEWEST_FORMAT}); upgrade probe-monitor"
        )
    try:
        contents = CalibrationFile.model_validate(document)
    except ValidationError as error:
        raise CalibrationError(f"{path} is damaged: {describe(error)}") from error
    # Only format 1 was ever written without one.
    if contents.check != check_of(contents) and (contents.check is not None or version > 1):
        raise CalibrationError(
            f"{path} was edited after it was written: its direction, aggregate, window, "
            "max_positive_rate or calibration_id does not match its check; restore it or "
            "calibrate again"
        )
    if version != version_for(contents.max_positive_rate, contents.window):
        raise CalibrationError(
            f"{path} is damaged: a window takes format 3, else a max_positive_rate format 2"
        )
    if (contents.aggregate == "peak") != bool(contents.window):
        raise CalibrationError(f"{path} is damaged: peak, and no other aggregate, has a window")
    return contents


def stated_id(file: Path) -> str | None:
    """The id in sight at the file's two ends: empty if there is not exactly one, and None if it
    is no calibration. Raises OSError.

    That is quick, and works for a file that is damaged or of a newer format. It proves nothing.
    """
    with file.open("rb") as stream:
        ends = stream.read(_END_BYTES)
        if not _OBJECT.match(ends):
            return None
        stream.seek(max(len(ends), file.stat().st_size - _END_BYTES))
        ends += stream.read(_END_BYTES)
    keys = set(_KEY.findall(ends))
    # Claims and events name a probe and a calibration too, and a claim's metadata may hold any key.
    if b"p_value" in keys or len(keys) < 2 or not keys & {b"format_version", b"negatives"}:
        return None
    ids: set[bytes] = set(_ID.findall(ends))
    return ids.pop().decode() if len(ids) == 1 else ""


def write(path: Path, contents: CalibrationFile) -> Path | None:
    """Returns where the old file was kept, if it was. Raises CalibrationError."""
    optional = ("window", "collected_with", "max_positive_rate", "check")
    unset = {name for name in optional if getattr(contents, name) is None}
    try:
        file = path_behind(path)
        if file.exists() and not file.is_file():
            raise CalibrationError(f"cannot write calibration {path}: it is not a regular file")
        with _one_save_at_a_time(file.parent), replacing(file) as draft:
            with draft.open("x", encoding="utf-8") as stream:
                print(contents.model_dump_json(exclude=unset), file=stream)
            return _keep(file) if _would_be_lost(file, contents) else None
    except OSError as error:
        raise CalibrationError(f"cannot write calibration {path}: {error.strerror}") from error


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A draft to write, which then becomes `file` in one step. A failure leaves nothing behind."""
    draft = draft_beside(file)
    try:
        yield draft
        _sync(draft)
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)
    finally:
        with suppress(OSError):
            draft.unlink()


def draft_beside(file: Path) -> Path:
    return file.parent / f".{secrets.token_hex(8)}.tmp"


def path_behind(path: Path) -> Path:
    """A link is written through, and not replaced."""
    return Path(os.path.realpath(path)) if os.path.islink(path) else path  # noqa: PTH114


@contextmanager
def _one_save_at_a_time(folder: Path) -> Iterator[None]:
    """Else two saves could keep the same old file, and one replace the other's new one."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):  # Windows and some network folders have no such lock.
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _would_be_lost(file: Path, new: CalibrationFile) -> bool:
    if not file.exists() or not file.stat().st_size:
        return False
    try:
        old = read(file)
    except CalibrationError:
        return True  # It may be of a newer release, or one that can be mended.
    old.negatives.sort()
    identity = CalibrationFile.model_fields.keys() - {"probe_id", "check", "gate"}
    return any(getattr(old, name) != getattr(new, name) for name in identity)


def _keep(file: Path) -> Path:
    if not (copy := _name_to_keep(file)).exists():
        with replacing(copy) as draft:
            shutil.copy2(file, draft)
        with suppress(OSError):  # Not every folder can be synced.
            _sync(copy.parent)
    return copy


def _name_to_keep(file: Path) -> Path:
    """A free name, or one that holds these bytes already. Files can share an id, so it may grow."""
    digest = digest_of(file)
    if tag := stated_id(file):
        stem, suffix = file.name.removesuffix(".json"), "json"
    else:
        stem, tag, suffix = file.name, digest, "bak"
    for length in range(_NAME_CHARACTERS, len(tag) + 1):
        name = file.with_name(f"{stem}.{tag[:length]}.{suffix}")
        # A link is no copy: it may lead to the very file that is about to be replaced.
        if name.is_symlink():
            continue
        if not name.exists() or (name.is_file() and digest_of(name) == digest):
            return name
    raise CalibrationError(f"cannot keep the old {file}: {name} is taken; move that elsewhere")


def digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
