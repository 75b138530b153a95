"""Margins of a real truthfulness probe, which `demo` replays. SOURCES.md says where from."""

from pathlib import Path

CALIBRATION = Path(__file__).with_name("calibration.csv")
LIVE = Path(__file__).with_name("live.csv")
SHIFTED = Path(__file__).with_name("shift_negated.csv")
