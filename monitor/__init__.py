"""Calibrate a probe's margins on held-out negatives, and alarm at the false-positive rate you ask.

The public API is what this module exports.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monitor.calibration.calibration import Calibration
    from monitor.calibration.gate import GateOutcome, GateResult, gate
    from monitor.calibration.thresholds import Threshold
    from monitor.calibration.verify import Difference, verify
    from monitor.drift.monitor import DriftMonitor
    from monitor.errors import (
        CalibrationError,
        CalibrationWarning,
        InputError,
        MonitorError,
        UnreachableTargetError,
    )
    from monitor.records.models import DriftEvent, Label, MarginRecord, VerifiedClaim
    from monitor.serving.publisher import Publisher
    from monitor.serving.scorer import Scorer
    from monitor.serving.stream import Stream

__all__ = [
    "Calibration",
    "CalibrationError",
    "CalibrationWarning",
    "Difference",
    "DriftEvent",
    "DriftMonitor",
    "GateOutcome",
    "GateResult",
    "InputError",
    "Label",
    "MarginRecord",
    "MonitorError",
    "Publisher",
    "Scorer",
    "Stream",
    "Threshold",
    "UnreachableTargetError",
    "VerifiedClaim",
    "gate",
    "verify",
]

_HOMES = (
    "errors",
    "calibration.calibration",
    "calibration.gate",
    "calibration.thresholds",
    "calibration.verify",
    "records.models",
    "drift.monitor",
    "serving.scorer",
    "serving.publisher",
)

if not TYPE_CHECKING:  # A type checker would take any misspelt name for an export.

    def __getattr__(name: str) -> object:
        """Import on first use, so that a daemon can take its signals before NumPy loads."""
        if name in __all__:
            for home in _HOMES:
                if found := getattr(import_module(f"{__name__}.{home}"), name, None):
                    globals()[name] = found
                    return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
