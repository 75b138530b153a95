"""Another drift detector beside ours: river's ADWIN on the p-values of claims.

    probe-monitor score cal.json live.csv --fpr 0.01 | python examples/adwin.py

Any consumer that prints a topic's values a line each, with read_committed, can feed it too.
"""

import json
import sys
from collections import defaultdict

from river.drift import ADWIN

from monitor import VerifiedClaim

# p-values of different calibrations, or of labelled and unlabelled records, must not be mixed.
detectors: dict[tuple[str, str, int | None], ADWIN] = defaultdict(ADWIN)

for line in filter(str.strip, sys.stdin):
    claim = VerifiedClaim.model_validate_json(line)
    if claim.label == 1:
        continue
    detector = detectors[claim.probe_id, claim.calibration_id, claim.label]
    detector.update(claim.p_value)
    if detector.drift_detected:
        # Healthy negatives have a mean p-value of 0.5.
        change = {"probe_id": claim.probe_id, "origin": claim.origin, "mean_p": detector.estimation}
        print(json.dumps(change), flush=True)
