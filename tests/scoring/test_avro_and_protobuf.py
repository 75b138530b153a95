"""The corners of Avro and Protobuf, with no registry."""

import base64
import json
import struct
import tracemalloc
from io import BytesIO

import fastavro
import pytest
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from monitor.records.registry.avro import AvroSchema
from monitor.records.registry.protobuf import ProtobufSchema
from monitor.scoring.batch_scorer import BatchScorer
from tests.support.messages import outcomes, probe
from tests.support.registry import record_of

PREFIX = b"\0\0\0\0\1"
DOUBLES = {"type": "array", "items": "double"}
_COUNTERS = "".join(
    f'field {{name: "count_{n}" number: {n} type: TYPE_INT32}}' for n in range(1, 21)
)
_FILE = f"""
    syntax: "proto3"
    dependency: ["google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto"]
    message_type {{
        name: "Event"
        field {{name: "tokens" number: 1 type_name: ".Token" label: LABEL_REPEATED}}
        field {{name: "margin" number: 2 type: TYPE_DOUBLE}}
        field {{name: "margins" number: 3 type: TYPE_DOUBLE label: LABEL_REPEATED}}
        field {{name: "seen" number: 4 type_name: ".google.protobuf.Timestamp"}}
        field {{name: "type" number: 5 type: TYPE_STRING}}
        field {{name: "inner" number: 6 type_name: ".Event"}}
        field {{name: "wrapped" number: 7 type_name: ".google.protobuf.DoubleValue"}}
    }}
    message_type {{name: "Token" {_COUNTERS}}}
"""
NINE, EMPTY_TOKEN, UNKNOWN = b"\x11" + struct.pack("<d", 9), b"\x0a\0", b"hi"
FAR_FUTURE = b"\x22\x07\x08" + b"\xff" * 5 + b"\x7f"


def of_protobuf(*payloads, probes=None, **options):
    file = text_format.Parse(_FILE, FileDescriptorProto()).SerializeToString()
    schema = ProtobufSchema(base64.b64encode(file).decode(), [])
    return _margins(schema, [b"\0" + each for each in payloads], probes, **options)


def of_avro(schema, *payloads, **options):
    return _margins(AvroSchema(json.dumps(schema), []), payloads, None, **options)


def _margins(schema, payloads, probes, **options):
    """For each, its margin, or its reject's reason and detail, or None."""
    scorer, messages = BatchScorer(probes or [probe()], **options), [PREFIX + it for it in payloads]
    return [
        each[0]["margin"] if isinstance(each, list) else each and f"{each.reason}: {each.detail}"
        for each in outcomes(scorer, messages, schemas={PREFIX: schema})
    ]


def in_avro(schema, record):
    fastavro.schemaless_writer(stream := BytesIO(), schema, record)
    return stream.getvalue()


def with_peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_many_protobuf_messages_are_built_only_where_a_path_leads():
    payload = NINE + EMPTY_TOKEN + b"\x0a\2\x08\7" + EMPTY_TOKEN * 100_000
    found, peak = with_peak(lambda: of_protobuf(payload))
    assert found == [9] and peak < 10 << 20
    assert of_protobuf(payload, fields={"margin": "tokens.1.count_1"}) == [7]
    [reject], peak = with_peak(lambda: of_protobuf(payload, fields={"metadata": "tokens"}))
    assert reject.startswith("too_large") and peak < 10 << 20


def test_an_avro_field_that_no_path_reads_may_be_vast_as_json():
    name = "a_long_name" * 30
    tokens = {"type": "array", "items": record_of("Token", **{name: "int"})}
    schema = record_of(margin="double", tokens=tokens)
    payload = in_avro(schema, {"margin": 9, "tokens": [{name: 7}] * 60_000})
    assert of_avro(schema, payload) == [9]
    [reject] = of_avro(schema, payload, fields={"metadata": "tokens"})
    assert reject.startswith("too_large")


def test_a_value_that_cannot_be_converted_matters_only_if_it_is_read_of_our_own_event():
    ours, other = (NINE + FAR_FUTURE + b"\x2a\1" + kind for kind in (b"a", b"b"))
    assert of_protobuf(ours, other, only={"type": ["a"]}) == [9, None]
    reject, skipped = of_protobuf(ours, other, only={"type": ["a"]}, fields={"timestamp": "seen"})
    assert "Timestamp is not valid" in reject and skipped is None


def test_a_list_stands_in_for_an_unsent_margin_only_by_default():
    listed = b"\x1a\x10" + struct.pack("<2d", 5, 7)
    assert of_protobuf(listed, listed + NINE, listed + UNKNOWN) == [6, 9, 6]
    assert of_protobuf(listed, fields={"margin": "margin"}) == [0]
    assert of_protobuf(listed, probes=[probe(margin_field="margin")]) == [0]


@pytest.mark.parametrize(
    ("path", "zero", "junk"),
    [
        ("margin", b"", UNKNOWN),
        ("margin", b"", b"\x15" + struct.pack("<f", 9)),
        ("inner.margin", b"\x32\0", b"\x32\2" + UNKNOWN),
        ("inner.margin", b"\x32\0", b"\x32\0" + UNKNOWN),
        ("wrapped", b"\x3a\0", b"\x3a\5\x0d" + struct.pack("<f", 9)),
    ],
)
def test_junk_does_not_pass_for_a_margin_of_zero(path, zero, junk):
    for options in ({"fields": {"margin": path}}, {"probes": [probe(margin_field=path)]}):
        reject, margin = of_protobuf(junk, zero, **options)
        assert margin == 0 and "fields that its own schema lacks" in reject


def test_unknown_fields_beside_a_margin_that_was_sent_do_no_harm():
    assert of_protobuf(NINE + UNKNOWN) == [9]


@pytest.mark.parametrize("name", ["conversation_id", "unread"])
@pytest.mark.parametrize(
    ("kind", "broken"),
    [
        ({"type": "enum", "name": "Lang", "symbols": ["en", "de"]}, b"\4"),
        (["null", "string"], b"\4"),
        ("string", b"\1"),
    ],
)
def test_an_impossible_avro_number_is_a_reject(name, kind, broken):
    schema, margin = record_of(margin="double", **{name: kind}), struct.pack("<d", 9)
    good, reject = of_avro(schema, margin + b"\0", margin + broken)
    assert good == 9 and "not valid Avro" in reject


def test_an_avro_type_may_be_read_in_one_place_and_not_in_another():
    part = record_of("Part", score="double", raw="bytes")
    schema = record_of(a=part, b="Part", c={"type": "map", "values": "Part"})
    a, b, c = ({"score": score, "raw": b"\xff"} for score in (1, 2, 3))
    payload = in_avro(schema, {"a": a, "b": b, "c": {"x": a, "y": c}})
    for path, margin in {"a.score": 1, "b.score": 2, "c.y.score": 3}.items():
        assert of_avro(schema, payload, fields={"margin": path}) == [margin]


def test_a_list_stands_in_for_a_null_avro_margin():
    schema = record_of(margin=["null", "double"], margins=["null", DOUBLES], other="int")
    records = [(None, [4, 6]), (1.0, None), (None, None)]
    sent = [in_avro(schema, {"margin": a, "margins": b, "other": 1}) for a, b in records]
    tokens, one, neither = of_avro(schema, *sent)
    assert (tokens, one) == (5, 1) and neither.startswith("invalid_margin")


def test_avro_blocks_may_carry_their_sizes():
    doubles, blocks = {"type": "array", "items": "double"}, b""
    for margin in (1, 2):
        blocks += b"\1\x10" + struct.pack("<d", margin)
    assert of_avro(record_of(unread=doubles, margin=doubles), (blocks + b"\0") * 2) == [1.5]


def test_avro_keys_may_be_in_another_letter_case():
    for schema in (record_of(MARGIN="double"), {"type": "map", "values": "double"}):
        assert of_avro(schema, in_avro(schema, {"MARGIN": 9.0})) == [9]
