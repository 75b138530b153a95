"""What the plug-in does with margins: it judges each response, stops it, and publishes it."""

import logging
import math
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from monitor.config.loading import load_settings, tapped
from monitor.config.reload import ConfigurationFile
from monitor.config.settings import ProbeSettings, Settings
from monitor.errors import ConfigError
from monitor.records.batch import Reject
from monitor.records.models import MAX_ID_CHARACTERS
from monitor.records.spellings import conversation_in
from monitor.scoring.probes import Probe, Router
from monitor.serving.messages import Fields
from monitor.serving.publisher import Publisher
from monitor.serving.scorer import Scorer, ServingLoader

log = logging.getLogger(__name__)


class Tapped(NamedTuple):
    """What a server computes margins with."""

    config: str
    model: str
    probes: dict[str, str]
    """Each one's layer and weights in words, in the order of their margins."""


def rounded(margin: float) -> float:
    """Well within the model's own rounding, and under half as long in JSON."""
    return float(f"{margin:.6g}")


def check(server: Tapped) -> None:
    """Raises now, and with no thread started, what `Judge` would once the model has loaded."""
    probes = _Loader(server).load(load_settings(Path(server.config)))
    Publisher.from_config(server.config)
    for probe in probes:
        for route in probe.routes if probe.probe_id in server.probes else ():
            if route.calibration._collected_with is None:
                cause = "it is not from `collect`, so its layer and weights cannot be checked"
                log.warning("calibration_unchecked", {"probe": probe.probe_id, "cause": cause})


class Judge:
    """Follows changes to calibrations and `stop_at`. Other weights or layers take a restart."""

    def __init__(self, server: Tapped) -> None:
        self._server = server
        self._configuration = ConfigurationFile(Path(server.config), _Loader(server))
        self._scorer = Scorer(self._configuration)
        self._publisher = Publisher.from_config(server.config)
        log.info("probes_tapped", {"model": server.model, "probes": server.probes})

    def begin(self, response_id: str, choice: int, conversation: object) -> "Response":
        """A client chooses these names, so none may raise."""
        suffix, settings = f":{choice}" if choice else "", self._configuration.current.settings
        fields = Fields(
            id=response_id[: MAX_ID_CHARACTERS - len(suffix)] + suffix,
            conversation_id=(conversation_in(conversation) or "")[:MAX_ID_CHARACTERS] or None,
            model=self._server.model,
        )
        probes = [
            _Margins(name, bool(settings.probes[name].stop_at), self._scorer, fields)
            for name in self._server.probes
        ]
        return Response(probes, self._publisher)

    def close(self) -> None:
        self._publisher.close()


class Response:
    """One choice."""

    def __init__(self, probes: Sequence["_Margins"], publisher: Publisher) -> None:
        self._probes, self._publisher = probes, publisher
        self.stop_reason: str | None = None
        """Set once it is to end."""

    def add(self, margins: Sequence[float]) -> None:
        """One token's, for each probe."""
        for probe, margin in zip(self._probes, margins, strict=True):
            if probe.add(rounded(margin)) and probe.stops and not self.stop_reason:
                self.stop_reason = f"probe:{probe.name}"

    def end(self, was_stopped: bool) -> None:
        """A stop cuts short every probe's margins, so each one's record says so."""
        for probe in self._probes:
            fields = probe.fields | {"stopped": was_stopped or None}
            if not probe.are_finite:
                self._publisher._publish_unscorable(fields)
            elif probe.tokens:
                fields["served"] = probe.stream.claim()
                self._publisher.publish(probe.tokens.tolist(), **fields)


class _Margins:
    """One probe's, of one choice."""

    def __init__(self, name: str, stops: bool, scorer: Scorer, fields: Fields) -> None:
        self.name, self.stops, self.fields = name, stops, fields | {"probe_id": name}
        self.stream = scorer.stream(**self.fields)
        self.tokens, self.are_finite = array("d"), True

    def add(self, margin: float) -> bool:
        """Whether it alarms at the strictest target, or cannot be judged."""
        if not math.isfinite(margin):
            self.are_finite = False
            return True
        self.tokens.append(margin)
        return all(self.stream.add(margin).values())


class _Loader(ServingLoader):
    """Refuses files that do not suit the server: at its start, and at each reload."""

    def __init__(self, server: Tapped) -> None:
        super().__init__()
        self._server = server
        self._first: Mapping[str, object] | None = None

    def load(self, settings: Settings) -> tuple[Probe, ...]:
        taps = {name: (it.weights, it.layer) for name, it in tapped(settings.probes).items()}
        self._first = self._first or taps
        if taps != self._first or taps.keys() != self._server.probes.keys():
            raise ConfigError("a probe's `weights` or `layer` has changed; restart vLLM")
        probes = super().load(settings)
        for probe in probes:
            name = probe.probe_id
            if name in taps and (cause := self._why_unfit(probe, settings.probes[name])):
                raise ConfigError(f"probes.{name}: {cause}")
        return probes

    def _why_unfit(self, probe: Probe, settings: ProbeSettings) -> str | None:
        if settings.margin_field not in (None, "margin"):
            return "with `margin_field`, the daemon would not read the server's records"
        again = "run `probe-monitor collect` as you serve, and calibrate on its margins"
        found = Router(probe.routes).find_route(probe.probe_id, None, self._server.model)
        if isinstance(found, Reject):
            return f"the server's {found.detail}; {again}"
        calibration, own = probe.routes[found].calibration, self._server.probes[probe.probe_id]
        if (other := calibration._collected_with) not in (None, own):
            return f"its calibration was collected with {other}, and the server has {own}; {again}"
        if calibration.aggregate is None:
            return "the server gives a margin for each token, so calibrate with --aggregate peak"
        if settings.stop_at and not calibration._reduction.width:
            return (
                f"with the aggregate {calibration.aggregate}, the verdict comes only at the end; "
                "calibrate with --aggregate peak, or remove `stop_at`"
            )
        if settings.stop_at not in (None, strictest := min(settings.target_fprs, key=float)):
            return (
                f"`stop_at` must be the strictest of target_fprs, {strictest}: a stopped response "
                "would never reach a stricter one"
            )
        return None
