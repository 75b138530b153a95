"""The calibration as the Python peers hold it."""

import json
import math
import statistics
from fractions import Fraction
from pathlib import Path

TARGETS = ("0.1", "0.01", "0.001")


class Reference:
    def __init__(self, path: str) -> None:
        stored = json.loads(Path(path).read_text())
        self.probe_id: str = stored["probe_id"]
        self.calibration_id: str = stored["calibration_id"]
        self.negatives: list[float] = stored["negatives"]
        self.scale = statistics.pstdev(self.negatives)
        count = len(self.negatives)
        self.thresholds = {
            target: self.negatives[math.ceil((count + 1) * (1 - Fraction(target))) - 1]
            for target in TARGETS
        }
