"""Files of claims: read for an audit, held for a sheet, or watched for drift."""

from collections.abc import Iterator, Sequence
from typing import Any

import cramjam
import msgspec

from monitor.arrays import Ints
from monitor.audit.sheets.order import Claim, HashedClaims
from monitor.calibration.calibration import Calibration
from monitor.drift.claim_batch import ClaimRow, claim_in
from monitor.drift.slices import ALWAYS_SOUGHT, LENGTH
from monitor.drift.watcher import ClaimsRead, ClaimWatcher
from monitor.errors import InputError
from monitor.files.columns import quoted, require_column
from monitor.files.formats.block import Block
from monitor.files.formats.json_values import DECODE_ERRORS
from monitor.files.reader import RowReader, lengths_in
from monitor.files.source import Lines, OnProgress, open_input, split_lines
from monitor.records.batch import Reject
from monitor.scoring.probes import Route, Router

_GIVE_CLAIMS = "give the JSON Lines that `score` or `claims` wrote, plain or in a .gz file"
decode_claim = msgspec.json.Decoder(Claim).decode
_unpack = msgspec.msgpack.Decoder(list[Claim]).decode


def read_claims(path: str, progress: OnProgress | None = None) -> Iterator[HashedClaims]:
    """Raises InputError at a line that is no claim, since a claim left out would bias the rates.

    Only we write claims, so there is no format to find, and a line is decoded just once.
    """
    with open_input(path, progress) as file:
        count = 0
        for lines in map(Lines.without_blanks, split_lines(file.text_blocks())):
            claims: list[Claim] = []
            try:
                claims.extend(map(decode_claim, lines.values))
            except DECODE_ERRORS as error:  # What came before it is in the list by now.
                remedy = "fix or remove it" if count or claims else _GIVE_CLAIMS
                number = lines.numbers[len(claims)]
                raise InputError(f"line {number} is not a claim ({error}); {remedy}") from None
            if claims:
                count += len(claims)
                yield HashedClaims.of(claims)
        if not count:
            raise InputError("there are no claims")


def holds_claims(path: str) -> bool:
    """By its first line."""
    with open_input(path) as file:
        lines = (line for run in split_lines(file.text_blocks()) for line in run.values)
        first = next(filter(bytes.strip, lines), b"")
    try:
        return bool(decode_claim(first))
    except DECODE_ERRORS:
        return False


class PackedClaims:
    """Millions of claims, compressed, since only a sheet or its labels need them again."""

    def __init__(self) -> None:
        self.count = 0
        self._runs: list[bytes] = []

    def add(self, claims: list[Claim]) -> None:
        self._runs.append(bytes(cramjam.zstd.compress(msgspec.msgpack.encode(claims), 1)))
        self.count += len(claims)

    def at(self, numbers: Ints) -> list[Claim]:
        wanted, claims = set(numbers.tolist()), (claim for run in self.runs() for claim in run)
        found = {number: claim for number, claim in enumerate(claims) if number in wanted}
        return [found[number] for number in numbers.tolist()]

    def runs(self) -> Iterator[list[Claim]]:
        return (_unpack(bytes(cramjam.zstd.decompress(run))) for run in self._runs)


class BlockWatcher:
    """Margins take the scorer's route, so they are reduced and rejected just as in production.

    `by` names the columns in which to seek a suspect. With a `column` of its own, a claim is just
    another row that has a margin there.
    """

    def __init__(
        self,
        watcher: ClaimWatcher,
        calibration: Calibration,
        reader: RowReader,
        column: str | None,
        by: Sequence[str],
    ) -> None:
        self.filtered = 0
        """Rows left out by `where`."""
        self._watcher, self._calibration, self._reader = watcher, calibration, reader
        self._reads_claims = column in (None, "margin")
        self._where, self._by, self._found = reader.labels.where, by, set[str]()
        self._router = Router([Route(calibration.probe_id, "", calibration, (), None)])

    def check_columns(self, names: Sequence[str]) -> None:
        for name in self._by:
            if name != LENGTH:
                require_column(names, name, "--by")

    def warnings(self) -> Iterator[str]:
        """After the last block."""
        yield from self._where.unmatched()
        for name in self._by:
            if name not in self._found:
                yield f"--by: no row has {quoted(name)}; in JSON, give its path: metadata.tenant"

    def read(self, block: Block, origins: Sequence[str]) -> tuple[ClaimsRead, dict[int, Reject]]:
        """What the watcher found, and the rejects by index."""
        claims = self._claims_in(block) if self._reads_claims else {}
        readable, rejects = claims, dict[int, Reject]()
        if len(claims) < len(origins):
            readable, rejects = self._margins_in(block, origins)
            readable |= claims
        is_wanted = self._where.admits(block).tolist()
        for index in block.broken:  # Nobody can tell whether such a row meets the conditions.
            is_wanted[index] = True
        self.filtered += is_wanted.count(False)
        order = [index for index in sorted(readable) if is_wanted[index]]
        rows = [readable[index] for index in order]
        found = self._watcher.read_rows(rows, self._slices(block, order))
        return found, {at: rejects[at] for at in sorted(rejects.keys() - claims) if is_wanted[at]}

    def _claims_in(self, block: Block) -> dict[int, ClaimRow]:
        ids = block.json_values("calibration_id") if block.json_values else []
        claims = {
            index: claim
            for index, named in enumerate(ids)
            if named is not None
            and index not in block.broken
            and (claim := claim_in(block.original(index)))
        }
        if not claims or self._reader.labels.is_usual:
            return claims
        # One with a bad label is left out, to be rejected as any such row is.
        labels = self._reader.labels.read(block)
        good = (index for index in claims if not isinstance(labels[index], str))
        return {at: msgspec.structs.replace(claims[at], label=labels[at]) for at in good}

    def _margins_in(
        self, block: Block, origins: Sequence[str]
    ) -> tuple[dict[int, ClaimRow], dict[int, Reject]]:
        """By index: the claims that they would give, and the rejects."""
        rows, _, margins = self._router.route(self._reader.rows(block))
        labels: list[Any] = rows.label
        lengths = lengths_in(block)
        claims = {
            source: ClaimRow(
                self._calibration.probe_id,
                self._calibration.calibration_id,
                margin,
                labels[row],
                id=origins[source] if rows.id[row] is None else f"{rows.id[row]}",
                origin=origins[source],
                timestamp=rows.timestamp[row],
                conversation_id=rows.conversation_id[row],
                segment=rows.segment[row],
                model=rows.model[row],
                tokens=(rows.reduced and rows.reduced[row].tokens) or lengths[source],
                stopped=rows.stopped[row],
            )
            for row, (source, margin) in enumerate(zip(rows.sources, margins.tolist(), strict=True))
        }
        return claims, rows.rejects

    def _slices(self, block: Block, order: Sequence[int]) -> dict[str, list[str | None]]:
        columns: dict[str, list[str | None]] = {}
        for name in self._by:
            cells = block.column(name)
            if any(lengths_in(block)) if name == LENGTH else cells is not None:
                self._found.add(name)
            if name not in ALWAYS_SOUGHT:  # Those are in the claims already.
                if cells and not block.json_values:  # Only a table's cells are padded.
                    cells = [cell.strip() for cell in cells]
                columns[name] = [cells[at] if cells else None for at in order]
        return columns
