"""What we rely on in aiokafka, and the reading of fetched bytes. None of it needs a broker."""

import asyncio
import struct
import subprocess
import sys
import tomllib
from importlib import import_module
from importlib.metadata import version
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.kafka.client.cursors import Run
from monitor.kafka.client.protocol import Partition
from tests.support.samples import ROOT

PARTITION = Partition("topic", 3)

# The package is imported inside the tests, so that a private name which has gone is named here
# and not by an error in collecting the file.


def test_the_installed_aiokafka_is_the_pinned_one():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"aiokafka=={version('aiokafka')}" in dependencies


def test_the_private_attributes_that_we_use_are_still_there():
    async def new_connection():
        return import_module("aiokafka.conn").AIOKafkaConnection("unused", 1)

    records = import_module("aiokafka.record.default_records")
    pure_batch = getattr(records, "_DefaultRecordBatchPy", None)
    present = {
        "AIOKafkaConnection._versions": hasattr(asyncio.run(new_connection()), "_versions"),
        "default_records._DefaultRecordBatchPy": pure_batch is not None,
        "_DefaultRecordBatchPy._buffer": pure_batch and hasattr(pure_batch(marker(0)), "_buffer"),
    }
    gone = [name for name, is_there in present.items() if not is_there]
    assert not gone, f"aiokafka no longer has {gone}; mend monitor/kafka/client"


@pytest.mark.slow
def test_importing_all_of_monitor_patches_no_library():
    program = """if True:
        import asyncio, gc, importlib, pkgutil, signal, sys
        import aiokafka

        def snapshot():
            modules = [m for n, m in sys.modules.items() if n.startswith(("aiokafka", "asyncio"))]
            classes = [v for m in modules for v in vars(m).values() if isinstance(v, type)]
            named = {(id(o), k): v for o in modules + classes for k, v in vars(o).items()}
            return named, (gc.get_threshold(), signal.getsignal(signal.SIGTERM))

        (names, settings), monitor = snapshot(), importlib.import_module("monitor")
        for found in pkgutil.walk_packages(monitor.__path__, "monitor."):
            if found.name.endswith(("vllm.internals", "vllm.tap")):  # They need vLLM or PyTorch.
                continue
            if not found.name.endswith("__main__"):
                importlib.import_module(found.name)
        after, later_settings = snapshot()
        print([key for key in names if after[key] is not names[key]], settings == later_settings)
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "[] True\n", done.stderr


def marker(offset, producer=1):
    """A transaction's marker, as compaction leaves it: with no record."""
    transactional_control = 0x30
    fields = (offset, 49, 0, 2, 0, transactional_control, 0, 0, 0, producer, 0, -1, 0)
    return struct.pack(">qiibIhiqqqhii", *fields)


def one_batch(rows, compression="none", is_transactional=False):
    from monitor.kafka.client.batches import Columns, pack

    columns = Columns(*zip(*rows, strict=True))
    [packed] = pack(PARTITION, columns, 100_000, compression, is_transactional)
    return packed


def batch(offset, value, producer=1):
    packed = one_batch([(0, None, value, [])], is_transactional=True)
    return struct.pack(">q", offset) + packed.seal(producer, 0, 0)[8:]


def test_aborted_batches_emptied_markers_and_a_cut_batch_give_no_record():
    from monitor.kafka.client.cursors import Cursors

    log = [batch(0, b"kept"), marker(1), batch(2, b"aborted"), batch(3, b"another's", producer=2)]
    log += [batch(4, b"aborted too"), marker(5), batch(6, b"after"), batch(7, b"cut")[:-1]]
    cursors = Cursors(restores_timestamps=False)
    cursors.seek(PARTITION, 0)

    cursors.hold(PARTITION, b"".join(log), aborted=[(1, 2)])

    records = cursors.take(PARTITION, 100, 10_000).records
    assert [record.value for record in records] == [b"kept", b"another's", b"after"]
    assert (cursors.all[PARTITION].position, cursors.held_bytes) == (7, 0)


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_batch_is_taken_by_the_sizes_of_its_own_records(compression):
    from monitor.kafka.client.batches import OpenBatch

    rows = [(0, None, b"small", [])] * 50 + [(0, b"k" * 600, b"", [("h", b"v" * 600)])] * 3
    packed = one_batch(rows, compression)
    opened = OpenBatch(bytes(packed.seal(-1, -1, -1)), PARTITION, 10, restores_timestamps=False)

    taken = [[record.offset for record in opened.take(30, 1000)[0]] for _ in range(5)]

    assert taken == [list(range(10, 40)), list(range(40, 51)), [51], [52], []]


@given(st.lists(st.integers(0, 300), min_size=1, max_size=40), st.integers(1, 400))
def test_a_compressed_batch_gives_the_same_records_in_pieces_of_any_size(sizes, piece_bytes):
    from monitor.kafka.client.batches import OpenBatch

    rows = [(1000 + at, b"%d" % at, b"x" * size, [("h", None)]) for at, size in enumerate(sizes)]
    packed = one_batch(rows, "zstd")
    with patch("monitor.kafka.client.batches._PIECE_BYTES", piece_bytes):
        opened = OpenBatch(bytes(packed.seal(-1, -1, -1)), PARTITION, 0, restores_timestamps=False)
        records, _ = opened.take(100, 100_000)

    assert [(each.timestamp, each.key, each.value, each.headers) for each in records] == rows
    assert [each.offset for each in records] == list(range(len(rows)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: good.replace(b"value", b"vague"),
        lambda good: bytes(100),
        lambda good: good[:8] + struct.pack(">i", -12) + good[12:],
        lambda good: good[:8] + struct.pack(">i", 20) + good[12:32],
    ],
    ids=["checksum", "zeros", "negative length", "short length"],
)
def test_a_corrupt_batch_blames_its_partition(damage):
    from monitor.kafka.client.cursors import Cursors
    from monitor.kafka.client.errors import BrokerError

    cursors = Cursors(restores_timestamps=False)
    cursors.seek(PARTITION, 0)
    with pytest.raises(BrokerError, match="cannot be read") as raised:
        cursors.hold(PARTITION, damage(batch(0, b"value")), aborted=[])
        cursors.take(PARTITION, 1, 1000)
    assert raised.value.partitions == [PARTITION]


@given(st.integers(0, 12_000), st.integers(1, 2500), st.sampled_from([1, 2]))
def test_origins_spell_out_each_offset(first, count, step):

    offsets = range(first, first + count, step)
    run = Run(PARTITION, [SimpleNamespace(offset=offset) for offset in offsets], 0)
    assert run.origins() == [f"topic:3:{offset}" for offset in offsets]
