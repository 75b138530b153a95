"""A record means the same to the commands that select, those that stream, and the daemon."""

import json
import re

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import Calibration, InputError
from monitor.calibration.refusals import CHECKS
from monitor.files.reader import RowReader, read_blocks
from monitor.files.selection import select
from monitor.records.aggregates import Reduction
from monitor.records.batch import TRUTHS, Batch
from monitor.scoring.batch_scorer import BatchScorer
from monitor.scoring.probes import Probe
from tests.support.cli import probe_monitor
from tests.support.samples import ROOT

CALIBRATION = Calibration.fit(range(-500, 50), "p", aggregate="max")
SCORER = BatchScorer([Probe.deploy("p", CALIBRATION, ["0.1"])])
NAN = float("nan")
ODD = st.sampled_from([None, True, 2, 0.5, NAN, "x", "1_0", [], [1, None], {"a": 1}])
NUMBERS = st.floats(-99, 99) | st.integers(-99, 99) | st.sampled_from(["2.5", " -1e1 ", "−3"])
LABELS = st.sampled_from([0, 1, False, 1.0, "0", "1.0", "True", "", "NA", None, NAN])
NAMES = st.sampled_from(["a", 0, 100.0, NAN, None, "\ud83d"])


def usually(values):
    return st.integers(0, 9).flatmap(lambda draw: values if draw else ODD)


RECORDS = st.builds(
    lambda key, margin, others: {key: margin, **others},
    st.sampled_from(["margin", "margin", "margins", "Margin", "MARGINS", "other"]),
    usually(NUMBERS | st.lists(NUMBERS, min_size=1, max_size=3)),
    st.fixed_dictionaries(
        {},
        optional={
            "label": usually(LABELS),
            "Label": LABELS,
            **dict.fromkeys(["id", "segment", "timestamp", "conversation_id"], usually(NAMES)),
            "metadata": usually(st.just({"a": [1]})),
        },
    ),
)
SCHEMA = jsonschema.Draft202012Validator(
    json.loads((ROOT / "schemas" / "margin-record.schema.json").read_text())
)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("meaning") / "margins.jsonl"


def streamed(path):
    [(block, origins)] = read_blocks(str(path))
    return SCORER.score_rows(RowReader().rows(block), origins), origins


def margins_and_truths(scored):
    claims = map(json.loads, scored.claims)
    return [(claim["margin"], TRUTHS[claim.get("label", -1) + 1]) for claim in claims]


def selected(path):
    found = select(path, reduction=Reduction("max"), for_report=True)
    return [
        (margin, TRUTHS[truth]) for margin, truth in zip(found.margins, found.truths, strict=True)
    ]


@settings(max_examples=150, derandomize=True)
@given(st.lists(RECORDS, max_size=3))
def test_a_line_of_a_file_is_read_as_the_same_message_would_be(scratch, records):
    lines = [json.dumps(record).encode() for record in [{"margin": 0}, *records]]
    scratch.write_bytes(b"\n".join([*lines, b""]))
    from_file, origins = streamed(scratch)
    from_topic = SCORER.score(Batch(lines, origins))
    assert (from_file.claims, from_file.rejects) == (from_topic.claims, from_topic.rejects)
    if not from_topic.rejects:
        assert selected(scratch) == margins_and_truths(from_topic)
        assert not any(
            "reject" in each for each in select(scratch, reduction=Reduction("max")).warnings
        )
        return
    try:
        objection = select(scratch, reduction=Reduction("max"), for_report=True).warnings[-1]
        assert f"would reject {len(from_topic.rejects)} " in objection
    except InputError as error:
        objection = str(error)
    assert int(re.search(r"line (\d+): ", objection)[1]) - 1 in from_topic.rejects


@settings(max_examples=150)
@given(RECORDS)
def test_the_schema_allows_what_is_accepted(record):
    text = json.dumps(record).replace("NaN", "null")  # A schema speaks of strict JSON.
    is_accepted = not SCORER.score(Batch([text.encode()], ["t"])).rejects
    assert SCHEMA.is_valid(json.loads(text)) == is_accepted


@pytest.mark.long
@settings(max_examples=8)
@given(st.lists(RECORDS, min_size=5, max_size=15))
def test_every_command_reads_what_the_daemon_reads(scratch, records):
    lines = [json.dumps(record).encode() for record in records]
    lines = [lines[at] for at in SCORER.score(Batch(lines, ["t"] * len(lines))).sources]
    lines += [b'{"margin": %d}' % margin for margin in range(100, 160)]
    scratch.write_bytes(b"\n".join(lines))
    origins = [f"{scratch}:{number + 1}" for number in range(len(lines))]
    claims = SCORER.score(Batch(lines, origins)).claims
    negatives = [each["margin"] for each in map(json.loads, claims) if each.get("label") != 1]
    alarms = int(CALIBRATION.alarms(negatives, 0.1, reduced=True).sum())
    CALIBRATION.save(path := scratch.with_name("calibration.json"))

    def run(command, *options, file=scratch):
        if command in ("calibrate", "gate", "report"):
            options += tuple(f"--accept={check}" for check in CHECKS)
        return probe_monitor(command, *[path][: command != "calibrate"], file, *options).stdout

    made = run("calibrate", "--aggregate=max", "-o", scratch.with_name("made.json"))
    assert made.strip() == Calibration.fit(negatives, accept=CHECKS).calibration_id
    [judged] = json.loads(run("gate", "--fpr=0.1", "--json"))["results"]
    assert (judged["negatives"], judged["alarms"]) == (len(negatives), alarms)
    run("report", "--fpr=0.1", "-o", page := scratch.with_name("page.html"))
    assert f">{alarms} of {len(negatives)}<" in page.read_text()
    assert run("score", "--fpr=0.1").encode().splitlines() == claims
    scratch.with_name("claims.jsonl").write_bytes(b"\n".join(claims))
    assert run("drift") == run("drift", file=scratch.with_name("claims.jsonl")) != ""


@pytest.mark.parametrize(
    "contents",
    [
        "margin,label\n1.5,0\n2.5,1\n3.5,\n",
        '{"margin": 1.5, "label": "0"}\n{"margin": 2.5, "label": "TRUE"}\n{"margin": 3.5}\n',
        '{"margin": 1.5, "label": 0}\n{"margin": 2.5, "Label": 1}\n{"Margin": 3.5}\n',
        '[{"logit": 1.5, "LABEL": false}, {"logit": 2.5, "label": 1.0}, {"logit": 3.5}]',
    ],
)
def test_every_command_finds_the_same_labels_in_a_saved_table(write, contents):
    path = write(contents)
    expected = [(1.5, "negative"), (2.5, "positive"), (3.5, "unknown")]
    assert selected(path) == expected
    assert margins_and_truths(streamed(path)[0]) == expected


def test_json_lines_of_bare_numbers_may_start_with_an_empty_line(write):
    path = write("\n1.5\n2.5\n", "margins.jsonl")
    expected = [(1.5, "unknown"), (2.5, "unknown")]
    assert selected(path) == expected
    assert margins_and_truths(streamed(path)[0]) == expected


@pytest.mark.parametrize("key", ["margin", "logit"])
def test_a_margin_in_text_is_read_as_a_cell_is(write, key):
    margins = ["−1.5", "\t2.5\u00a0", ["−3", -4]]
    path = write("".join(json.dumps({key: margin}) + "\n" for margin in margins))
    expected = [(-1.5, "unknown"), (2.5, "unknown"), (-3, "unknown")]
    assert selected(path) == expected
    assert margins_and_truths(streamed(path)[0]) == expected


@pytest.mark.parametrize(
    "line", ["2.5", "[1, 2.5]", f'{{"margin":2.5,"o":{"[" * 300}{"]" * 300}}}']
)
def test_what_is_no_message_may_still_be_a_negative(write, line):
    path = write(f'{{"margin": 1.5}}\n{line}\n')
    assert selected(path) == [(1.5, "unknown"), (2.5, "unknown")]
    assert "would reject 1 of these records" in select(path, reduction=Reduction("max")).warnings[0]
    assert streamed(path)[0].rejects[1].reason == "malformed"


def test_a_margin_record_ignores_keys_that_only_resemble_its_own(write):
    line = b'{"margins": [1], "Margin": 5, "ID": "a", "Segment": 3, "Metadata": "x"}'
    from_file, origins = streamed(write(line + b"\n"))
    assert margins_and_truths(from_file) == [(1, "unknown")]
    assert from_file.claims == SCORER.score(Batch([line], origins)).claims


def test_under_another_key_a_record_is_a_row_of_a_table(write):
    scored, _ = streamed(write('{"logit": 1.5, "ID": "a", "Metadata": "x"}\n2.5\n'))
    assert margins_and_truths(scored) == [(1.5, "unknown"), (2.5, "unknown")]
    assert json.loads(scored.claims[0])["id"] == "a"


def test_the_reject_of_a_bad_label_in_a_table_shows_the_cell(write):
    scored, _ = streamed(write("margin,label\n1.5,yes\n"))
    assert scored.rejects[0].detail.startswith("the label is 'yes', not 0, 1, true or false; ")
