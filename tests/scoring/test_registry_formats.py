"""What confluent-kafka's serialisers write, through the registry client and the scorer."""

import asyncio
import base64
import datetime
import json
import random
import sys
import uuid
from decimal import Decimal

import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from pydantic import ValidationError

from monitor.config.settings import RegistrySettings
from monitor.errors import ConfigError
from monitor.kafka.schema_registry import Registry as Client
from monitor.kafka.schema_registry import RegistryError
from monitor.records.batch import SchemasNeededError
from monitor.scoring.batch_scorer import BatchScorer
from tests.support import protos
from tests.support.messages import Sent, outcomes, probe
from tests.support.registry import NO_SUCH_PATH, Registry, record_of

PLAIN = BatchScorer([probe()])
SIMPLE = record_of(id="string", margin="double")
_OURS = ("schema_version", "probe_id", "calibration_id", "score", "p_value", "alarms", "origin")


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


def read(registry, *messages, scorer=PLAIN, topic="topic", **settings):
    """For each message, what its first claim copied, or its reject's detail, or None."""
    client, schemas = Client(RegistrySettings(**{"url": registry.url} | settings), topic), {}

    async def fetch(schema_ids):
        async with client.connected() as http:
            return {each: await client.schema(http, each) for each in schema_ids}

    while True:
        try:
            return list(map(_in_short, outcomes(scorer, messages, schemas=schemas)))
        except SchemasNeededError as error:
            schemas |= asyncio.run(fetch(error.schema_ids))


def _in_short(outcome):
    if isinstance(outcome, list):
        return {name: value for name, value in outcome[0].items() if name not in _OURS}
    return outcome and outcome.detail


@pytest.mark.parametrize("in_header", [False, True])
def test_every_format_gives_the_claim_of_plain_json(registry, in_header):
    record = {"id": "größe", "margin": 2.5}
    messages = [
        record,
        registry.avro(SIMPLE, in_header=in_header)(record),
        registry.json({"type": "object", "title": "J"}, in_header=in_header)(record),
        registry.protobuf(protos.Margin, in_header=in_header)(protos.Margin(**record)),
    ]
    assert read(registry, *messages) == [record] * 4
    assert [bool(each.headers) for each in messages[1:]] == [in_header] * 3


def test_an_id_and_its_references_are_those_of_the_topics_context(registry):
    def writer(context, topic, *names):
        scores = record_of("Scores", **dict.fromkeys(names, "double"))
        reference = context.reference("Scores", scores)
        schema = record_of(id="string", margin="double", metadata="Scores")
        return context.avro(schema, [reference], subject=f"{topic}-value")

    record = {"id": "a", "margin": 1, "metadata": {"a": -1.5, "b": 250}}
    ours = writer(registry.context(".eu"), "ours", "b", "a")(record)
    theirs = writer(registry, "theirs", "a", "b")(record)
    assert ours.value[:5] == theirs.value[:5] and ours.value != theirs.value
    assert read(registry, ours, topic="ours") == [record]
    assert read(registry, theirs, topic="theirs") == [record]
    assert read(registry, theirs, topic="with-no-subject") == [record]


def test_protobuf_and_json_are_sought_in_the_topics_context_too(registry):
    record, context = {"id": "a", "margin": -1.5}, registry.context(".eu")
    registry.avro(SIMPLE)(record)
    messages = [
        context.protobuf(protos.Margin, subject="topic-value")(protos.Margin(**record)),
        context.json({"type": "object", "title": "J"}, subject="topic-value")(record),
    ]
    context.deleted.add("acme/common.proto")  # Its id is that of SIMPLE in the default context.
    assert read(registry, *messages) == [record] * 2


def test_a_subject_of_another_name_is_read_where_the_registry_does_not_fall_back(registry):
    message, get = registry.avro(SIMPLE)({"id": "a", "margin": 1}), registry.get
    denial = 404, {"error_code": 40403}
    registry.get = lambda path, query: denial if "subject" in query else get(path, query)
    assert read(registry, message) == [{"id": "a", "margin": 1}]


def test_avro_types(registry):
    def logical(kind, meaning, **more):
        return {"type": kind, "logicalType": meaning} | more

    metadata = record_of(
        "Extra",
        raw="bytes",
        day=logical("int", "date"),
        never=logical("long", "timestamp-micros"),
        trace=logical("fixed", "uuid", name="Trace", size=16),
        counts={"type": "map", "values": ["null", "long", "bytes"]},
    )
    schema = record_of(
        id=["null", "long", logical("string", "uuid")],
        margin=[
            "null",
            "float",
            {"type": "array", "items": "double"},
            logical("bytes", "decimal", precision=9, scale=3),
        ],
        label=["null", "boolean"],
        segment={"type": "enum", "name": "Lang", "symbols": ["en", "de"]},
        timestamp=logical("long", "timestamp-millis"),
        metadata=["null", metadata],
    )
    write, trace = registry.avro(schema), uuid.UUID(int=7)
    moment = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
    given = {"id": None, "label": None, "segment": "de", "timestamp": moment, "metadata": None}
    copied = {"segment": "de", "timestamp": 1767225600000}
    extra = {"raw": b"\xff\xfe", "day": 3, "never": 2**63 - 1, "trace": trace.bytes}
    extra["counts"] = {"a": None, "b": 2, "c": b"c"}
    in_json = extra | {
        "raw": "//4=",
        "trace": str(trace),
        "counts": {"a": None, "b": 2, "c": "Yw=="},
    }
    assert read(
        registry,
        write(given | {"id": 2**63 - 1, "margin": 0.1, "label": False}),
        write(given | {"id": trace, "margin": [1.0, 2.0], "metadata": extra}),
        write(given | {"margin": ("bytes", Decimal("-1.234"))}),
        write(given | {"margin": None}),
    ) == [
        copied | {"id": str(2**63 - 1), "margin": float(np.float32(0.1)), "label": 0},
        copied | {"id": str(trace), "margin": 1.5, "metadata": in_json, "tokens": 2},
        copied | {"id": "t:2", "margin": -1.234},
        "margin must be a finite number, or a non-empty list of them",
    ]


def test_avro_keeps_nan_apart_from_null(registry):
    write = registry.avro(record_of(a="double", b=["null", "double"]))
    probes = [probe(name, margin_field=name, margin_required=False) for name in "ab"]
    messages = [write({"a": 1.0, "b": b}) for b in (None, float("nan"))]
    scored, rejected = read(registry, *messages, scorer=BatchScorer(probes))
    assert scored["margin"] == 1 and rejected.startswith("b must be a finite number")


def test_a_union_of_references_that_share_a_deleted_one(registry):
    request = registry.reference("acme.Request", record_of("acme.Request", id="string"))
    references = [
        registry.reference(name, record_of(name, request="Request", type="string", **more), request)
        for name, more in {"acme.Login": {}, "acme.Scored": {"margin": "double"}}.items()
    ]
    write = registry.avro(["acme.Login", "acme.Scored"], references)
    messages = [
        write(("acme.Login", {"request": {"id": "a"}, "type": "login"})),
        write(("acme.Scored", {"request": {"id": "b"}, "type": "scored", "margin": 1.0})),
    ]
    registry.deleted.add(request.subject)
    scorer = BatchScorer([probe()], {"id": "request.id"}, only={"type": ["scored"]})
    assert read(registry, *messages, scorer=scorer) == [None, {"id": "b", "margin": 1}]


def test_what_proto3_leaves_off_the_wire(registry):
    write = registry.protobuf(protos.Margin)
    full = {"id": "a", "label": 1, "timestamp": 2**62 + 1}
    assert read(
        registry,
        write(protos.Margin()),
        write(protos.Margin(margins=[1, 2])),
        write(protos.Margin(margin=0.1, conversation_id=2**53 + 1, **full)),
    ) == [
        {"id": "t:0", "margin": 0},
        {"id": "t:1", "margin": 1.5, "tokens": 2},
        full | {"margin": float(np.float32(0.1)), "conversation_id": str(2**53 + 1)},
    ]


def test_a_nested_protobuf_message_with_imports(registry):
    write = registry.protobuf(protos.Scored)
    fields = {"id": "request.request_id", "segment": "request.lang", "label": "request.is_bad"}
    fields |= {"timestamp": "at", "metadata": "extra", "margin": "truth"}
    full = protos.Scored(
        request={"request_id": 2**64 - 1, "lang": "DE", "is_bad": True},
        truth={"value": 2.5},
        scores={"harm": 0.0},
        at={"seconds": 1767225600},
        day={"year": 2026},
        label=0,
        digest=b"\xff",
    )
    extra = {"z": [1.5, None, {"b": False}], "a": "", "m": {}, "l": []}
    full.extra.update(extra)
    sparse = protos.Scored(request={}, truth={})
    messages = [write(full), write(sparse), write(protos.Scored())]

    found = read(registry, *messages, scorer=BatchScorer([probe()], fields))
    assert found == [
        {"id": str(2**64 - 1), "margin": 2.5, "label": 1, "segment": "DE"}
        | {"timestamp": "2026-01-01T00:00:00Z", "metadata": extra},
        {"id": "0", "margin": 0},
        "truth is missing",
    ]
    assert list(found[0]["metadata"]) == sorted(extra)
    by_map = BatchScorer([probe(margin_field="scores.harm")], {"id": "digest"})
    assert read(registry, messages[0], scorer=by_map) == [{"id": "/w==", "margin": 0, "label": 0}]


def test_a_protobuf_schema_whose_type_names_are_as_the_file_wrote_them(registry):
    """Only a compiler spells them out in full, and says which are messages."""
    message = registry.protobuf(protos.Scored)(protos.Scored(request={"lang": 1}, truth={}, day={}))
    _, schema = registry.get(f"/schemas/ids/{message.value[4]}", {"format": ["serialized"]})
    file = FileDescriptorProto.FromString(base64.b64decode(schema["schema"]))
    for field in file.message_type[1].nested_type[1].field:
        if field.type_name:
            field.type_name = field.type_name.removeprefix(".").removeprefix("acme.")
            field.ClearField("type")
    schema = schema | {"schema": base64.b64encode(file.SerializeToString()).decode()}
    value = b"\0" + registry.register("text", schema)["id"].to_bytes(4) + message.value[5:]
    scorer = BatchScorer([probe()], {"margin": "truth", "segment": "request.lang"})
    assert read(registry, value, scorer=scorer) == [{"id": "t:0", "margin": 0, "segment": "DE"}]


def test_broken_records_and_unknown_schemas_are_rejects(registry):
    avro = registry.avro(SIMPLE)({"id": "a", "margin": 1.0}).value
    proto = registry.protobuf(protos.Margin)(protos.Margin(id="abc")).value
    broken = registry.register("b", {"schema": '{"type": "Missing"}'})["id"]
    lacking = {"schema": '"A"', "references": [{"name": "A", "subject": "gone", "version": 1}]}
    lacking = registry.register("l", lacking)["id"]
    huge = b"\xfe\xff\xff\xff\xff\x0f"
    cases = [
        (avro[:-1], "not valid Avro of schema id 1: it ends too soon"),
        (avro[:5] + huge + b"a", "not valid Avro of schema id 1: it ends too soon"),
        (avro + b"xx", "2 bytes are left over"),
        (avro + bytes(2 << 20), "the limit is 1,048,576"),
        (b'{"margin": 1}' + b" " * (2 << 20), "the limit is 1,048,576"),
        (proto[:-1], "not valid Protobuf"),
        (proto[:5] + b"\0\n" + huge, "not valid Protobuf"),
        (proto[:5] + b"\2\x0a", "no message at the indexes [5]"),
        (proto[:5] + huge, "indexes are broken"),
        (proto[:5], "indexes are broken"),
        (b"\0\0\0\3\xe7", "schema id 999 is unknown"),
        (b"\0\xff\xff\xff\xff", "schema id 4294967295 is unknown"),
        (b"\1" + b"\xff" * 16, "ffffffffffff is unknown"),
        (b"\0" + broken.to_bytes(4), "cannot be used: UnknownType"),
        (b"\0" + lacking.to_bytes(4), "lacks its reference 'A'"),
        (Sent(b"{}", None, [("__value_schema_id", b"7")]), "holds no schema id"),
        (b"\0\0", "not valid UTF-8 JSON"),
        (None, "tombstone"),
    ]
    *details, good = read(registry, *(message for message, _ in cases), avro)
    for detail, (_, expected) in zip(details, cases, strict=True):
        assert expected in detail
    assert good == {"id": "a", "margin": 1}


def test_the_limit_is_on_the_record_and_not_on_its_json(registry):
    write = registry.avro(record_of(margin={"type": "array", "items": "float"}))
    message = write({"margin": [0.1] * 200})
    [claim] = read(registry, message, scorer=BatchScorer([probe()], max_message_bytes=1000))
    assert claim["margin"] == pytest.approx(0.1)


def _doubling(levels):
    """A short schema that stands for 2**levels nulls."""
    if not levels:
        return record_of("L0", a="null")
    return record_of(f"L{levels}", a=_doubling(levels - 1), b=f"L{levels - 1}")


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (["null", "Margin"], "Margin holds itself, and recursive Avro schemas are not read"),
        (record_of("a.B", c={"type": "map", "values": "B"}), "a.B holds itself"),
        ({"type": "array", "items": "null"}, "items that take no bytes"),
        ({"type": "array", "items": record_of("E", a="null")}, "items that take no bytes"),
        (_doubling(40), "100,000 types"),
    ],
    ids=["recursive", "recursive in a namespace", "nulls", "empty records", "vast"],
)
def test_an_avro_schema_that_sets_no_bound_on_a_record_is_refused(registry, kind, cause):
    schema = {"schema": json.dumps(record_of(margin="double", more=kind))}
    [detail] = read(registry, b"\0" + registry.register("s", schema)["id"].to_bytes(4) + bytes(9))
    assert "schema id 1 cannot be used" in detail and cause in detail


def test_a_corrupt_count_is_a_reject(registry):
    write = registry.avro(record_of(margin="double", more={"type": "array", "items": "long"}))
    value = write({"margin": 1.0, "more": [1]}).value
    claim, detail = read(registry, value, value[:13] + b"\xfe\xff\xff\xff\xff\x0f")
    assert claim["margin"] == 1 and detail.startswith("not valid Avro")


def test_a_vast_decimal_matters_only_where_it_is_read(registry):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 4}
    good = registry.avro(record_of(margin="double", more=decimal))({"margin": 1, "more": b"1"})
    vast = good.value[:13] + b"\x80\x80\x40" + b"\x7f" * 2**19
    assert read(registry, vast) == [{"id": "t:0", "margin": 1}]
    assert read(registry, vast, scorer=BatchScorer([probe()], {"id": "more"}))[0].startswith(
        "more must"
    )


def test_another_event_over_the_limit_is_skipped_only_if_it_is_json(registry):
    scorer = BatchScorer([probe()], max_message_bytes=100, only={"type": ["scored"]})
    ours, other = ({"type": kind, "margin": 1, "text": "x" * 100} for kind in ("scored", "login"))
    in_avro = registry.avro(record_of(type="string", margin="double", text="string"))
    in_json = registry.json({"type": "object", "title": "J"})
    messages = [other, in_json(other), in_avro(other), ours, in_json(ours), in_avro(ours)]
    found = read(registry, *messages, scorer=scorer)
    assert found[:2] == [None, None] and all("the limit is 100" in each for each in found[2:])


def test_no_damage_raises_or_loses_a_message(registry):
    tokens = {"type": "array", "items": ["null", "double", "string"]}
    originals = [
        registry.avro(record_of(id="string", margin=tokens))({"id": "a", "margin": [1.0, 2.0]}),
        registry.protobuf(protos.Margin)(protos.Margin(id="a", margins=[1, 2], label=1)),
        registry.protobuf(protos.Scored)(protos.Scored(at={"seconds": 9}, scores={"a": 1})),
    ]
    chance, messages = random.Random(1), []
    for original in originals * 500:
        value = bytearray(original.value)
        for _ in range(chance.randint(1, 3)):
            value[chance.randrange(5, len(value))] = chance.randrange(256)
        messages.append(bytes(value))
    assert set(map(type, read(registry, *messages))) == {dict, str}


def test_a_message_that_a_header_skips_needs_no_schema(registry):
    scorer = BatchScorer([probe()], only={"header:type": ["scored"]})
    assert read(registry, b"\0\0\0\0\7junk", scorer=scorer) == [None]
    assert not registry.asked


def test_with_no_registry_the_reject_names_the_prefix_and_the_key(registry):
    messages = [registry.avro(SIMPLE, in_header=it)({"id": "a", "margin": 1.0}) for it in (0, 1)]
    prefixed, headed = outcomes(PLAIN, messages)
    assert "Schema Registry prefix (magic byte 0, schema id 1)" in prefixed.detail
    assert "__value_schema_id" in headed.detail
    for reject in (prefixed, headed):
        assert reject.reason == "malformed" and "set kafka.schema_registry" in reject.detail


def test_an_older_registry(registry):
    proto = registry.protobuf(protos.Margin)(protos.Margin())
    registry.has_guids = registry.has_formats = False
    as_text, by_guid = read(registry, proto, b"\1" + bytes(20))
    assert "format=serialized" in as_text and "is unknown" in by_guid


@pytest.mark.parametrize("status", [400, 405, 501])
def test_a_registry_that_refuses_to_look_guids_up(registry, status):
    get = registry.get
    registry.get = lambda path, query: (status, b"") if "guids" in path else get(path, query)
    assert "is unknown" in read(registry, b"\1" + bytes(20))[0]


def test_a_guid_is_asked_for_again_once_the_registry_is_back_behind_its_proxy(registry):
    message = registry.avro(SIMPLE, in_header=True)({"id": "a", "margin": 1})
    get, answers = registry.get, [NO_SUCH_PATH]
    registry.get = lambda *request: answers.pop() if answers else get(*request)
    assert read(registry, message) == [{"id": "a", "margin": 1}]
    assert "/guids/" in registry.asked[-1]


@pytest.mark.parametrize("message", [b"\0\0\0\0\1", b"\1" + bytes(16)])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((404, b"<html>Not Found</html>"), r"does not answer as a schema registry \(HTTP 404\)"),
        (NO_SUCH_PATH, "check kafka.schema_registry.url"),
        ((200, b"<html>Log in</html>"), "does not answer as a schema registry"),
        ((200, {"status": "ok"}), "does not answer as a schema registry"),
        ((302, b""), "HTTP 302"),
        ((400, b""), "HTTP 400"),
        ((501, b""), "HTTP 501"),
        ((403, {"error_code": 40301}), "refuses our login"),
        ((429, b""), "answers HTTP 429"),
        ((500, {"error_code": 50001}), "answers HTTP 500"),
    ],
)
def test_only_the_registrys_own_word_makes_a_reject(registry, message, answer, cause):
    registry.answer = answer
    with pytest.raises(RegistryError, match=cause):
        read(registry, message)


@pytest.mark.parametrize(
    ("section", "problem"),
    [
        ("https://me:hunter2@registry", "under the key url"),
        ({"url": "registry:8081"}, "give one URL"),
        ({"url": "http://a:1,http://b:1"}, "give one URL"),
        ({"url": "https://me:hunter2@registry"}, "not in the URL"),
        ({"url": "http://r", "username": "me"}, "either password or password_file"),
        ({"url": "http://r", "password": "hunter2"}, "a login is a username"),
        ({"url": "http://r", "password:hunter2": None}, "quote the password"),
        ({"url": "http://r", "tls": {}}, "https://"),
    ],
)
def test_a_wrong_section_is_refused_without_its_secret(section, problem):
    with pytest.raises(ValidationError, match=problem) as raised:
        RegistrySettings.model_validate(section)
    assert "hunter2" not in str(raised.value)


def test_a_missing_library_is_named_with_its_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "monitor.records.registry.avro", raising=False)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(ConfigError, match=r"`registry` extra.*pip install fastavro protobuf"):
        Client(RegistrySettings(url="http://127.0.0.1:1"), "topic")
