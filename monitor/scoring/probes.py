"""A probe as deployed: its calibrations and thresholds, and which of them judges a row."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, Self, cast

from monitor.arrays import Floats, Ints, quick_array
from monitor.calibration.calibration import Calibration, thresholds_of
from monitor.calibration.thresholds import RateLike, Threshold, parse_confidence, parse_targets
from monitor.errors import CalibrationError, UnreachableTargetError
from monitor.records.aggregates import NEEDS_AGGREGATE, Reduced
from monitor.records.batch import Reject, Rows, map_distinct
from monitor.records.models import ServedMargin

# What must be alike for two calibrations to judge the same margins.
_OF_A_VERDICT = ("direction", "aggregate", "window")


class Scope(NamedTuple):
    """The traffic that a calibration is deployed for. An empty name stands for all the rest."""

    probe_id: str
    segment: str = ""
    model: str = ""

    @property
    def within_probe(self) -> str:
        """In words; empty for a probe's default calibration."""
        names = {"model": self.model, "segment": self.segment}
        return ", ".join(f"{kind} {name}" for kind, name in names.items() if name)


@dataclass(frozen=True, eq=False)
class Route:
    """A calibration in service, with the traffic that is sent to it.

    `segment` and `model` are empty for a probe's default one.
    """

    probe_id: str
    segment: str
    calibration: Calibration
    thresholds: tuple[Threshold, ...]
    confidence: float | None
    model: str = ""

    @property
    def scope(self) -> Scope:
        return Scope(self.probe_id, self.segment, self.model)

    def alarms(self, below: int) -> dict[str, bool]:
        """By target, whether a margin alarms that lies strictly above this many negatives."""
        return {each.target_fpr: below >= each.rank for each in self.thresholds}

    def reduce(self, margin: float | list[float], served: ServedMargin | None) -> Reduced | Reject:
        if not isinstance(margin, list):
            return Reduced(margin, served.tokens, served.span) if served else Reduced(margin)
        reduced = self.calibration._reduction.of(margin)
        return reduced or Reject("invalid_margin", NEEDS_AGGREGATE, self.probe_id)


@dataclass(frozen=True, eq=False)
class Probe:
    probe_id: str
    routes: tuple[Route, ...]
    """The default calibration, then its segments' own; then the same for each listed model."""
    margin_field: str | None = None
    margin_required: bool = True
    segment_field: str | None = None

    @classmethod
    def deploy(
        cls,
        probe_id: str,
        calibration: Calibration,
        target_fprs: Iterable[RateLike],
        confidence: RateLike | None = None,
        *,
        segments: Mapping[str, Calibration] | None = None,
        models: Mapping[str, Mapping[str, Calibration]] | None = None,
        margin_field: str | None = None,
        margin_required: bool = True,
        segment_field: str | None = None,
    ) -> Self:
        """`models` has each model's calibrations by segment, with its default one first, as "".

        Raises InputError for a target that is malformed or that a calibration cannot reach, and
        for a calibration that does not fit the model or the segment that it is listed under.
        """
        targets, level = parse_targets(target_fprs), parse_confidence(confidence)
        routes = []
        for model, own in {"": {"": calibration, **(segments or {})}, **(models or {})}.items():
            for segment, used in own.items():
                names = {"model": model, "segment": segment}
                where = "".join(f"{kind} {name!r}: " for kind, name in names.items() if name)
                if model and used.model and used.model != model:
                    raise CalibrationError(
                        f"{where}the calibration is for model {used.model!r}; list it under that "
                        f"name, or calibrate on margins of {model!r}"
                    )
                if segment and (difference := _difference(used, own[""], _OF_A_VERDICT)):
                    raise CalibrationError(
                        f"{where}its calibration's {difference}; one probe gives both, so "
                        "calibrate the segment with the default one's options"
                    )
                try:
                    thresholds = thresholds_of(used, targets, level)
                except UnreachableTargetError as error:
                    needed = error.negatives_needed
                    raise UnreachableTargetError(f"{where}{error}", needed) from None
                routes.append(Route(probe_id, segment, used, thresholds, level, model))
        return cls(probe_id, tuple(routes), margin_field, margin_required, segment_field)

    def mismatches(self) -> Iterator[tuple[Scope, str]]:
        """Each segment or model that is set up otherwise than what it belongs to, and how."""
        defaults = {route.model: route for route in self.routes if not route.segment}
        scopes = {route.scope for route in self.routes}
        segments = [route.segment for route in self.routes if route.segment and not route.model]
        for route in self.routes[1:]:
            usual = defaults[route.model if route.segment else ""]
            # Under `models`, a calibration's own `model` is either that name or not set.
            names = _OF_A_VERDICT if route.model else ("model",)
            if difference := _difference(route.calibration, usual.calibration, names):
                yield route.scope, f"its calibration's {difference}; check that this is meant"
            lacking = [it for it in segments if Scope(self.probe_id, it, route.model) not in scopes]
            if lacking and not route.segment:
                problem = (
                    f"it has no calibration for segment {', '.join(lacking)}, as the probe has"
                )
                yield route.scope, f"{problem}; its own default one scores those records"


class Router:
    """Finds the calibration that judges a record, as its index in `routes`."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self.routes = routes
        self._route_of: dict[tuple[str, str | None, str | None], int] = {
            route.scope: index for index, route in enumerate(self.routes)
        }
        self._default_route: dict[str | None, int] = {
            route.probe_id: self._route_of[route.probe_id, "", ""] for route in routes
        }
        if len(self._default_route) == 1:
            self._default_route[None] = 0

    def route(self, rows: Rows) -> tuple[Rows, Ints, Floats]:
        """The rows that can be scored, with their tokens reduced; their routes; their margins."""
        routes: list[Any] = map_distinct(self.find_route, rows.probe_id, rows.segment, rows.model)
        if not any(rows.served):
            with suppress(struct.error):  # A route is a reject, or a margin is a list.
                return rows, quick_array(routes, "q"), quick_array(rows.margin)
        outcomes = [
            route if isinstance(route, Reject) else self.routes[route].reduce(margin, served)
            for route, margin, served in zip(routes, rows.margin, rows.served, strict=True)
        ]
        rejects: dict[int, Reject] = {}
        for source, outcome in zip(rows.sources, outcomes, strict=True):
            if isinstance(outcome, Reject):
                rejects.setdefault(source, outcome)
        is_kept = [source not in rejects for source in rows.sources]
        reduced = cast("list[Reduced]", list(compress(outcomes, is_kept)))
        rows = replace(
            rows.rejecting(rejects), margin=[it.margin for it in reduced], reduced=reduced
        )
        return rows, quick_array(list(compress(routes, is_kept)), "q"), quick_array(rows.margin)

    def route_for(self, probe_id: str, segment: str | None, model: str | None) -> int:
        """The model comes first: another model's calibration is no use, whatever its segment."""
        default = self._route_of.get((probe_id, "", model), self._default_route[probe_id])
        return self._route_of.get((probe_id, segment, self.routes[default].model), default)

    def probe_of(self, reject: Reject) -> str:
        """The configured probe that a reject counts against: no label may come from the wire."""
        route = None if reject.reason == "unknown_probe" else self._default_route.get(reject.probe)
        if not reject.probe and reject.reason == "invalid_margin":
            route = self._default_route.get(None)
        return "" if route is None else self.routes[route].probe_id

    def find_route(self, named: str | None, segment: str | None, model: str | None) -> int | Reject:
        default = self._default_route.get(named)
        if default is None:
            loaded = ", ".join(name for name in self._default_route if name is not None)
            problem = "is missing" if named is None else f"{named[:80]!r} is unknown"
            return Reject("unknown_probe", f"probe_id {problem}; loaded: {loaded[:200]}")
        probe_id = self.routes[default].probe_id
        route = self.route_for(probe_id, segment, model)
        expected = self.routes[route].calibration.model
        if model and expected and model != expected:
            detail = f"model is {model[:80]!r}; the calibration is for {expected!r}"
            return Reject("model_mismatch", detail, probe_id)
        return route


def _difference(own: Calibration, usual: Calibration, names: Iterable[str]) -> str:
    return "; its ".join(
        f"{name} is {its or 'not set'}, and the default one's is {other or 'not set'}"
        for name in names
        if (its := getattr(own, name)) != (other := getattr(usual, name))
    )
