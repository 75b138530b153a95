"""What a claim should hold, by brute force and with nothing of ours."""

import hashlib
import math
import statistics
import struct
from fractions import Fraction

import pytest


class Oracle:
    def __init__(self, negatives, targets, probe_id="truthfulness"):
        self.negatives, self.probe_id = sorted(negatives), probe_id
        count = len(self.negatives)
        self.scale = statistics.pstdev(self.negatives)
        self.thresholds = {
            target: self.negatives[math.ceil((count + 1) * (1 - Fraction(target))) - 1]
            for target in targets
        }
        packed = b"".join(struct.pack("<d", value + 0.0) for value in self.negatives)
        self.calibration_id = hashlib.sha256(packed).hexdigest()

    def claim(self, margin, origin, **copied):
        at_least = sum(negative >= margin for negative in self.negatives)
        return {
            "schema_version": 1,
            "id": origin,
            "probe_id": self.probe_id,
            "calibration_id": self.calibration_id,
            "margin": margin,
            "score": pytest.approx(1 / (1 + math.exp(-margin / self.scale)), rel=1e-13),
            "p_value": (1 + at_least) / (len(self.negatives) + 1),
            "alarms": {target: margin > limit for target, limit in self.thresholds.items()},
            "origin": origin,
            **copied,
        }
