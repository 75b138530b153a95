"""The kinds of NumPy array that the packages hand each other."""

import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]
Ints: TypeAlias = NDArray[np.intp]


def quick_array(numbers: Sequence[Any], code: str = "d") -> NDArray[Any]:
    """Read-only, and three times as quick as `np.array`. Raises struct.error for a non-number."""
    return np.frombuffer(struct.Struct(f"{len(numbers)}{code}").pack(*numbers), code)
