"""Calibrate a probe's margins on held-out negatives, and alarm at the false-positive rate you ask.

The public API is what this module exports.
"""

from monitor.core.calibration import Calibration
from monitor.core.drift import DriftMonitor
from monitor.core.events import DriftEvent
from monitor.core.gate import GateOutcome, GateResult, gate
from monitor.core.records import MarginRecord, VerifiedClaim
from monitor.core.thresholds import Threshold
from monitor.core.verify import Difference, verify
from monitor.errors import (
    CalibrationError,
    CalibrationWarning,
    InputError,
    MonitorError,
    UnreachableTargetError,
)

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
    "MarginRecord",
    "MonitorError",
    "Threshold",
    "UnreachableTargetError",
    "VerifiedClaim",
    "gate",
    "verify",
]
