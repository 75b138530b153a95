"""Calibrate a probe's margins on held-out negatives, and alarm at the false-positive rate you ask.

The public API is what this module exports.
"""

from monitor.core.calibration import Calibration
from monitor.core.records import MarginRecord, VerifiedClaim
from monitor.core.thresholds import Threshold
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
    "InputError",
    "MarginRecord",
    "MonitorError",
    "Threshold",
    "UnreachableTargetError",
    "VerifiedClaim",
]
