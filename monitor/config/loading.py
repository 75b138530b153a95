"""From a YAML file, with the environment over it, to settings and deployed probes."""

import multiprocessing
import os
import re
import signal
from collections.abc import Hashable, Iterable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from monitor.calibration.calibration import Calibration
from monitor.config.settings import ProbeSettings, Settings, TapsAlone, TapSettings
from monitor.errors import CalibrationError, ConfigError, InputError
from monitor.scoring.probes import Probe, Route
from monitor.validation import describe

_Model = TypeVar("_Model", bound=BaseModel)
_PREFIX = "PROBE_MONITOR_"
_MAX_FILE_BYTES = 1024 * 1024
# Parsing JSON holds the GIL. Past this size it would pause scoring, so another process does it.
_LARGE_FILE_BYTES = 4 * 1024 * 1024
# Taken letter for letter, even when they look like YAML.
_VERBATIM_KEYS = {"password", "username", "client_id", "client_secret"}


def load_settings(path: Path) -> Settings:
    """Raises ConfigError, naming the key or line. The message never quotes a value."""
    return _load(path, Settings)


def load_taps(path: Path) -> Mapping[str, TapSettings]:
    """Of the probes that have `weights`. Raises ConfigError."""
    return tapped(_load(path, TapsAlone).probes)


def tapped(probes: Mapping[str, TapSettings]) -> dict[str, TapSettings]:
    taps = {
        name: it for name, it in probes.items() if it.weights or it.stop_at or it.layer is not None
    }
    for name, tap in taps.items():
        if not tap.weights or tap.layer is None:
            raise ConfigError(f"probes.{name}: in vLLM, a probe needs both `weights` and `layer`")
    if not taps:
        raise ConfigError("no probe has `weights` and `layer`, so vLLM would compute no margin")
    return taps


def _load(path: Path, model: type[_Model]) -> _Model:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ConfigError(f"{path} is over 1 MiB, too large for a configuration")
        document = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"cannot read configuration {path}: {error.strerror}") from None
    if not isinstance(document, dict | None):
        raise ConfigError(f"{path} must be a YAML mapping with the keys `kafka` and `probes`")
    document = document or {}
    overridden = _apply_environment(document, os.environ)
    try:
        return model.model_validate(document, context={"folder": path.absolute().parent})
    except ValidationError as error:
        source = f"{path} with {', '.join(overridden)}" if overridden else path
        raise ConfigError(f"{source}: {describe(error)}") from None


class _TextLoader(yaml.SafeLoader):
    """Leaves every plain value but null as text, for the settings to convert.

    YAML 1.1 would read the segment `no` as false and the password `0123` as 83.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in found if tag.endswith((":null", ":merge"))]
        for first, found in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is set twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


def _parse(text: bytes | str, source: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        # PyYAML quotes the text it stumbled on, which may be a password.
        problem = re.sub(r"""(['"]).{3,}\1""", "…", error.problem or "")
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = _no_break_space_hint(text)
        raise ConfigError(f"{source}{line}: not valid YAML: {problem}{hint}") from None
    except Exception:  # A tag such as !!bool raises its own kind of error, which quotes the value.
        raise ConfigError(f"{source}: not valid YAML text") from None


def _no_break_space_hint(text: bytes | str) -> str:
    """Text copied from a web page has spaces that look right, and that YAML takes for letters."""
    lines = (text if isinstance(text, str) else text.decode(errors="replace")).split("\n")
    for number, line in enumerate(lines, start=1):
        if "\N{NO-BREAK SPACE}" in line.partition("#")[0]:
            return f"; line {number} has a no-break space, so type a plain one there"
    return ""


def _apply_environment(document: dict[str, Any], environment: Mapping[str, str]) -> list[str]:
    """Set `a.b` from PROBE_MONITOR_A__B, and return the names of the variables used."""
    used = []
    for name, text in sorted(environment.items()):
        *sections, key = name.removeprefix(_PREFIX).split("__")
        # Kubernetes sets PROBE_MONITOR_PORT and the like for a Service of our name.
        is_ours = sections or key.lower() in Settings.model_fields
        if not name.startswith(_PREFIX) or not is_ours:
            continue
        section = document
        for step in sections:
            step = _spelling_in(section, step)
            # A copy, since a YAML alias may share this mapping with another section.
            section[step] = dict(section[step]) if isinstance(section.get(step), dict) else {}
            section = section[step]
        key = _spelling_in(section, key)
        is_yaml = key not in _VERBATIM_KEYS and re.fullmatch(r"null|\[.*\]|\{.*\}", text, re.DOTALL)
        section[key] = _parse(text, name) if is_yaml else text
        used.append(name)
    return used


def _spelling_in(section: Mapping[str, Any], name: str) -> str:
    """A variable's name cannot hold `-` or `.` and is upper case; a probe's name may differ."""
    for key in section:
        if re.sub(r"[-.]", "_", str(key)).lower() == re.sub(r"[-.]", "_", name).lower():
            return key
    return name.lower()


class Stamp(NamedTuple):
    size: int
    identity: tuple[int, ...]


def stamp_of(path: Path) -> Stamp | None:
    """Changes whenever the file is written or replaced, or a symlink on the way to it is."""
    try:
        found = path.stat()
    except OSError:
        return None
    return Stamp(found.st_size, (found.st_dev, found.st_ino, found.st_mtime_ns, found.st_ctime_ns))


def calibration_paths(settings: Settings) -> Iterable[Path]:
    for probe in settings.probes.values():
        for by_segment in probe.files.values():
            yield from by_segment.values()


class ProbeLoader:
    """Reads a calibration file again only if it has changed."""

    def __init__(self, *, may_spawn: bool = True) -> None:
        """In another's program it must not spawn, as the child would run that program again."""
        self._may_spawn = may_spawn
        self._loaded: dict[Path, tuple[Stamp | None, Calibration]] = {}

    def load(self, settings: Settings) -> tuple[Probe, ...]:
        """Blocks on files. Raises ConfigError, naming the probe."""
        probes = []
        for probe_id, probe in settings.probes.items():
            try:
                probes.append(self._deploy(probe_id, probe))
            except InputError as error:
                raise ConfigError(f"probes.{probe_id}: {error}") from None
        _refuse_swapped_files(probes, settings)
        self._loaded = {path: self._loaded[path] for path in calibration_paths(settings)}
        return tuple(probes)

    def _deploy(self, probe_id: str, settings: ProbeSettings) -> Probe:
        files = settings.files
        models = {
            model: {segment: self._calibration(path) for segment, path in paths.items()}
            for model, paths in files.items()
        }
        segments = models.pop("")
        probe = Probe.deploy(
            probe_id,
            segments.pop(""),
            settings.target_fprs,
            settings.confidence,
            segments=segments,
            models=models,
            segment_field=settings.segment_field,
            margin_field=settings.margin_field,
            margin_required=settings.margin_required,
        )
        if settings.require_gate:
            for route in probe.routes:
                _require_gate(route, files[route.model][route.segment])
        return probe

    def _calibration(self, path: Path) -> Calibration:
        stamp = stamp_of(path)
        if path not in self._loaded or self._loaded[path][0] != stamp:
            is_large = stamp is not None and stamp.size > _LARGE_FILE_BYTES
            self._loaded[path] = (
                stamp,
                _load_elsewhere(path) if is_large and self._may_spawn else Calibration.load(path),
            )
        return self._loaded[path][1]


def _refuse_swapped_files(probes: Sequence[Probe], settings: Settings) -> None:
    """A file may name any probe, and be shared with it. It may not be one that probe lacks."""
    in_use = {
        it.probe_id: {route.calibration.calibration_id for route in it.routes} for it in probes
    }
    for route in (route for probe in probes for route in probe.routes):
        named, own_id = route.calibration.probe_id, route.calibration.calibration_id
        if named in in_use and own_id not in in_use[named]:
            path = settings.probes[route.probe_id].files[route.model][route.segment]
            raise ConfigError(
                f"probes.{route.probe_id}: {path} was made for probe {named!r}, which has another "
                "calibration here, so the files may be swapped; give each probe its own, or if "
                f"this one is right, set `probe_id` in it to {route.probe_id!r}"
            )


def _require_gate(route: Route, path: Path) -> None:
    recorded = route.calibration._gate
    for result in recorded:
        if result.verdict == "fail":
            raise CalibrationError(
                f"require_gate: {path} failed the gate on {result.file} at {result.target_fpr}; "
                "calibrate again on negatives that cover that set"
            )
    passed = {(each.target_fpr, each.confidence) for each in recorded if each.verdict == "pass"}
    for target in (threshold.target_fpr for threshold in route.thresholds):
        if (target, route.confidence) not in passed:
            confidence = "" if route.confidence is None else f" --confidence {route.confidence}"
            raise CalibrationError(
                f"require_gate: {path} has no recorded gate pass at {target}; "
                f"run `probe-monitor gate {path} FILE --fpr {target}{confidence} --record`"
            )


def _load_elsewhere(path: Path) -> Calibration:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_load_and_send, args=(path, theirs), daemon=True)
    child.start()
    theirs.close()
    try:
        outcome: Calibration | CalibrationError = ours.recv()
    except (EOFError, OSError):
        outcome = CalibrationError(f"the process loading {path} died; it may need more memory")
    finally:
        ours.close()
        child.join()
    if isinstance(outcome, CalibrationError):
        raise outcome
    outcome.negatives.flags.writeable = False
    return outcome


def _load_and_send(path: Path, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    try:
        pipe.send(Calibration.load(path))
    except CalibrationError as error:
        pipe.send(error)
