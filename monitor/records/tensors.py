"""What a program hands the library: numbers, lists, arrays, masked arrays and tensors.

`array_of` is the one way in. The rest read its arrays as one request's tokens, as many requests'
margins, or as labels.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from monitor.arrays import Flags, Floats
from monitor.errors import InputError
from monitor.records.aggregates import NEEDS_AGGREGATE, Reduction, sign_of
from monitor.records.batch import NEGATIVE, POSITIVE, UNKNOWN, Truths, map_distinct
from monitor.records.spellings import label_in

SCALARS = frozenset({float, int, str, bool, type(None)})
OnTokens: TypeAlias = Callable[[Sequence[float], float], None]
"""Called with a row's tokens and the margin that they give."""
_ONE_REQUEST = "give one request's margin, or its tokens' margins"
_NOT_FLAT = "row {} must be a number or a flat, non-empty list of numbers"
_NOT_FINITE = "row {} is {}, and a margin must be finite; fix or remove it"
# For what NumPy cannot read. `tolist` is PyTorch's way for every type, device and gradient, and
# `numpy` is a ragged TensorFlow tensor's. `__float__` is last, as it turns a boolean into a number.
_WAYS_OUT = ("tolist", "numpy", "__array__", "item", "__float__")


class Margins(NamedTuple):
    """Finite float64, reduced, with higher meaning more suspicious."""

    values: Floats
    """In the shape given, with 0 for a row that is masked."""
    masked: Flags | None = None
    """The rows of which nothing is left, if there are any."""

    @property
    def present(self) -> Floats:
        return np.asarray(self.unmasked(np.atleast_1d(self.values)))

    def unmasked(self, column: Any) -> Any:
        """Of an array with an entry for each row, those of the rows that are present."""
        return column if self.masked is None else column[np.atleast_1d(~self.masked)]

    def remasked(self, results: Any, quiet: float = False) -> Any:
        """Results stay in line with the caller's rows. Whoever drops the mask finds `quiet`."""
        if self.masked is None:
            return results
        return np.ma.array(np.where(self.masked, quiet, results), mask=self.masked)


def margins_in(given: Any, reduction: Reduction, on_tokens: OnTokens | None = None) -> Margins:
    """From a number, or a sequence whose rows are numbers or per-token sequences.

    Raises InputError naming the first bad row, counted from 1.
    """

    def reduced(number: int, row: Any) -> float | None:
        if not (tokens := _tokens_of_row(number, row)):
            return None
        if (found := reduction.of(tokens)) is None:
            raise InputError(f"row {number}: {NEEDS_AGGREGATE}")
        if on_tokens:
            on_tokens(tokens, found.margin)
        return found.margin

    array = array_of(given)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    masked = np.ma.getmask(array)
    if array.ndim > 1 or (array.ndim == 1 and array.dtype == object):
        rows = [reduced(number, row) for number, row in enumerate(array, start=1)]
        masked = np.array([row is None for row in rows], bool)
        array = np.array([0.0 if row is None else row for row in rows])
    values = _as_floats(np.ma.filled(array, 0), "margins")
    if not (finite := np.isfinite(values)).all():
        raise InputError(_NOT_FINITE.format(finite.argmin() + 1, values.flat[finite.argmin()]))
    oriented = values * sign_of(reduction.direction)
    return Margins(oriented, np.asarray(masked) if masked.any() else None)


def tokens_in(given: Any) -> list[Any]:
    """One request's values as a flat list of SCALARS. Axes of length 1 and masked tokens go.

    Raises InputError.
    """
    tokens = _flattened(given)
    if SCALARS.issuperset(map(type, tokens)):
        return tokens
    return [each for each in tokens if each is not np.ma.masked]


def is_flat(given: Any) -> bool:
    """Whether these could be one request's tokens as well as several requests' margins."""
    array = array_of(given)
    if array.ndim == 1 and array.dtype == object:
        are_single = (not isinstance(it, list | tuple) and array_of(it).size == 1 for it in array)
        return len(array) > 1 and all(are_single)
    return bool(array.ndim and 1 < len(array) == array.size)  # A probe's output is a column.


def truths_in(labels: Any, count: int) -> Truths:
    """From one label for all rows, or one each, as a record may write them. Raises InputError."""
    problem = f"labels must be 0, 1 or None: one for all margins, or one for each of the {count}"
    if labels is None:
        return np.full(count, UNKNOWN, np.int8)
    array = array_of(labels)
    if array.shape not in ((), (count,), (count, 1)):
        raise InputError(problem)
    try:
        numbers = np.ma.filled(array.astype(np.float64), np.nan).ravel()
    except Exception:  # Words, tensors, or what a data frame has for a gap.
        meanings = map_distinct(label_in, list(map(_label_text, array.ravel().tolist())))
        numbers = np.array([-1 if isinstance(each, str) else each for each in meanings], np.float64)
    is_each = [np.isnan(numbers), numbers == 0, numbers == 1]
    if not np.any(is_each, axis=0).all():
        raise InputError(problem)
    return np.broadcast_to(np.select(is_each, [UNKNOWN, NEGATIVE, POSITIVE]).astype(np.int8), count)


def array_of(given: Any) -> Any:
    """Text, booleans and masks stay what they are, and what is no number stays an object.

    So do a list's rows, which may differ in length or have masks. Raises InputError.
    """
    if isinstance(given, Sequence):
        kinds = set(map(type, given)) - SCALARS
        if not all(issubclass(kind, np.generic) for kind in kinds):
            return np.fromiter(given, object)
    try:
        array = given if np.ma.isMaskedArray(given) else np.asarray(given)
    except Exception as error:  # In bfloat16, on a GPU or with a gradient.
        if (array := _by_its_methods(given)) is None:
            kind = type(given).__name__
            raise InputError(f"a value of type {kind} cannot be read: {error}") from error
    if is_opaque(array) and (read := _by_its_methods(array.item())) is not None:
        array = read
    # Such as the bfloat16 of JAX and TensorFlow. `tolist` would leave a long double as NumPy's.
    is_other_float = array.dtype.kind == "V" and np.can_cast(array.dtype, np.float64)
    return array.astype(np.float64) if is_other_float or array.dtype == np.longdouble else array


def is_opaque(array: Any) -> bool:
    """Whether it only wraps one object."""
    return bool(array.ndim == 0 and array.dtype == object)


def _by_its_methods(given: Any, may_widen: bool = True) -> Any:
    for step in ("detach", "cpu"):
        with suppress(Exception):
            given = getattr(given, step)()
    for way in _WAYS_OUT:
        with suppress(Exception):  # It lacks the method, or that does not suit its type.
            read = getattr(given, way)()
            if not is_opaque(array := array_of(read) if type(read) is list else np.asarray(read)):
                return array
    with suppress(Exception):
        return _by_its_methods(given.float(), may_widen=False) if may_widen else None
    return None


def _flattened(given: Any) -> list[Any]:
    if type(given) in SCALARS:
        return [given]
    if isinstance(given, list | tuple):  # NumPy would turn a boolean among numbers into one.
        if SCALARS.issuperset(map(type, given)):
            return list(given)
        rows = list(map(_flattened, given))
        if len(rows) > 1 and any(len(row) != 1 for row in rows):
            raise InputError(f"it has {len(rows)} rows of tokens; {_ONE_REQUEST}")
        return [token for row in rows for token in row]
    array = array_of(given)
    if isinstance(given, bytearray) or is_opaque(array) or array.dtype.kind not in "fiubUO":
        raise InputError(f"it is of type {getattr(given, 'dtype', type(given).__name__)}")
    if not _is_one_request(array):
        raise InputError(f"its shape is {array.shape}; {_ONE_REQUEST}")
    tokens: list[Any] = array.ravel().tolist()
    for index in np.flatnonzero(np.ma.getmask(array)):
        tokens[index] = np.ma.masked
    return _flattened(tokens) if array.dtype == object else tokens


def _tokens_of_row(number: int, row: Any) -> list[float]:
    """Finite, and empty if they are all masked."""
    array = array_of(row)
    if not (array.size and _is_one_request(array)):
        raise InputError(_NOT_FLAT.format(number))
    if array.ndim and array.dtype == object:
        try:
            tokens = _flattened(array)
        except (InputError, RecursionError):
            tokens = []
        if not tokens:
            raise InputError(_NOT_FLAT.format(number))
        array = np.array([each for each in tokens if each is not np.ma.masked])
    present = np.ma.compressed(array) if np.ma.is_masked(array) else array.ravel()
    values = _as_floats(present, f"row {number}")
    if not (finite := np.isfinite(values)).all():
        raise InputError(_NOT_FINITE.format(number, values[~finite][0]))
    return list(values.tolist())


def _is_one_request(array: Any) -> bool:
    return bool(array.ndim < 2 or max(array.shape) >= math.prod(array.shape))


def _as_floats(array: Any, name: str) -> Floats:
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold real numbers, not {array.dtype.name} values")
    return np.asarray(array, np.float64)


def _label_text(label: Any) -> str:
    label = label if isinstance(label, str) else array_of(label).tolist()
    return str(label[0] if isinstance(label, list) and len(label) == 1 else label)
