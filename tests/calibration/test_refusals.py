"""Each check on negatives refuses its kind of mistake, yields to `accept`, and spares the rest."""

import json

import numpy as np
import pytest
from scipy.special import expit

from monitor import Calibration, CalibrationError, InputError, UnreachableTargetError, verify
from monitor.calibration.refusals import CHECKS, Negatives, TokenLists, check_negatives
from monitor.files.selection import select
from monitor.records.aggregates import Reduction
from tests.support.cases import CASES, MISTAKES, Calibrated
from tests.support.cli import probe_monitor
from tests.support.samples import ROOT

# The ids are those that release 0.2.0 gives.
MISTAKEN = [
    ("wrong-side.csv", [], "wrong-side", "--direction low", "3ddd2371"),
    ("left-padded.jsonl", ["--aggregate=mean"], "padding", "start with -100", "d02ca890"),
    ("two-classes.npy", ["--aggregate=max"], "probabilities", "sum to 1", "fecd889b"),
    ("reruns.csv", [], "repeats", "200 rows have 40 distinct", "206b398a"),
    ("two-models.csv", [], "models", "--where model=NAME", "a0c9fe87"),
    ("row-a-token.csv", ["--aggregate=mean"], "repeats", "as a list", "e88c8834"),
    ("sentinel.csv", [], "filler", "-1000000000", "fa785d3e"),
    ("fallback-zero.csv", [], "filler", "70 of 200 margins are exactly 0,", "0b98141d"),
    ("clipped.csv", [], "filler", "exactly -0.5", "b1aa7222"),
]


@pytest.mark.parametrize(("name", "options", "check", "words", "released_id"), MISTAKEN)
def test_commands_refuse_and_accept_alike(tmp_path, name, options, check, words, released_id):
    others = [f"--accept={other}" for other in CHECKS if other != check]
    refused = Calibrated(tmp_path, MISTAKES / name, *options, *others)
    assert refused.is_refused and words in refused.stderr and f"--accept {check}" in refused.stderr
    made = Calibrated(tmp_path, MISTAKES / name, *options, "--accept", check)
    assert made.id.startswith(released_id)
    assert Calibration.load(made.path).calibration_id == made.id
    page = tmp_path / "page.html"
    for command in (["gate"], ["report", "-o", page]):
        arguments = [*command, made.path, MISTAKES / name, "--fpr=0.2"]
        done = probe_monitor(*arguments)
        assert (done.returncode, page.exists()) == (2, False) and f"--accept {check}" in done.stderr
    assert probe_monitor("gate", *arguments[3:], "--accept", check).returncode == 1


@pytest.mark.parametrize(
    ("arguments", "check"),
    [
        (["zero-padded.npy", "--aggregate=mean"], "padding"),
        (["proba-n2.npy", "--aggregate=last"], "probabilities"),
        (["low-is-suspicious.csv"], "wrong-side"),
        (["saturated.csv"], "filler"),
    ],
)
def test_files_from_notebooks(tmp_path, arguments, check):
    assert f"--accept {check}" in Calibrated(tmp_path, *arguments).stderr


def test_the_report_leads_with_an_accepted_wrong_side(tmp_path):
    Calibration.fit(range(-50, 50)).save(path := tmp_path / "cal.json")
    arguments = [path, CASES / "low-is-suspicious.csv", "--fpr=0.1", "--accept=wrong-side"]
    probe_monitor("report", *arguments, "-o", page := tmp_path / "page.html", check=True)
    assert "looks the wrong way" in page.read_text() and "Gate passed" not in page.read_text()


@pytest.mark.parametrize(
    ("header", "cell", "options", "words"),
    [
        ("conversation_id", lambda at: at // 5 if at < 20 else "NA", [], "20 rows have 4"),
        ("responseId", lambda at: f"r{at // 2}", [], "responseId repeats"),
        ("token_index", lambda at: at % 8, ["--aggregate=max"], "as a list"),
        ("prompt_id", lambda at: at // 8, ["--aggregate=mean"], "as a list"),
        ("sample_idx", lambda at: 0, [], None),
        ("n_tokens", lambda at: at * 3 % 7, ["--aggregate=max"], None),
        ("tenant_id", lambda at: at // 8, ["--aggregate=max"], None),
        ("request_id", lambda at: at if at % 2 else "", [], None),
    ],
)
def test_columns_that_show_repeats(tmp_path, write, header, cell, options, words):
    rows = "".join(f"{at}.5,{cell(at)}\n" for at in range(40))
    made = Calibrated(tmp_path, write(f"margin,{header}\n{rows}"), *options)
    assert (made.is_refused and words in made.stderr) if words else made.code == 0


def test_one_model_is_bound_unless_none_is_asked_for(tmp_path):
    for options, model in (([], "small"), (["--model=none"], None)):
        made = Calibrated(tmp_path, MISTAKES / "one-model.csv", *options)
        assert Calibration.load(made.path).model == model


def test_an_unknown_check_is_refused(tmp_path):
    assert "the checks are" in Calibrated(tmp_path, "ref.csv", "--accept=all").stderr


def bfloat16(values):
    bits = np.asarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).view(np.float32).astype(float)


RANDOM = np.random.default_rng(0)
CLEAN = RANDOM.normal(-2, 1.3, 1000)
TOKENS = [RANDOM.normal(-2, 1.3, size).round(2).tolist() for size in RANDOM.integers(4, 13, 100)]


def with_first(count, value, margins=CLEAN):
    return np.r_[[value] * count, margins[count:]]


@pytest.mark.parametrize(
    ("negatives", "options", "check"),
    [
        (with_first(1, -9999), {}, "filler"),
        (with_first(1, -100), {}, "filler"),
        (with_first(1, np.finfo(np.float32).min), {}, "filler"),
        (with_first(3, 512), {}, "filler"),
        (bfloat16(with_first(1, -9999)), {}, "filler"),
        (bfloat16(with_first(50, 0)), {}, "filler"),
        (with_first(200, -1).round(1), {}, "filler"),
        (with_first(8, 0, CLEAN[:20]), {}, "filler"),
        (with_first(150, -0.7312), {}, "filler"),
        (with_first(50, 0.5, expit(CLEAN)), {}, "filler"),
        (with_first(50, 0, expit(CLEAN)), {}, "filler"),
        (CLEAN.clip(-4.321), {"direction": "low"}, "filler"),
        (np.tile(CLEAN[:40], 5), {}, "repeats"),
        (CLEAN, {"labels": CLEAN > 0, "direction": "low"}, "wrong-side"),
        ([row + [0] * (12 - len(row)) for row in TOKENS], {"aggregate": "max"}, "padding"),
        ([row + [-100] * (12 - len(row)) for row in TOKENS], {"aggregate": "last"}, "padding"),
        ([[0.25] * (16 - len(row)) + row for row in TOKENS[:20]], {"aggregate": "mean"}, "padding"),
        (
            [[*RANDOM.normal(-6, 1e-6, 12 - len(it)), *it] for it in TOKENS],
            {"aggregate": "mean"},
            "padding",
        ),
        (np.log(expit(np.c_[CLEAN, -CLEAN])), {"aggregate": "max"}, "probabilities"),
    ],
)
def test_fit_refuses_other_inputs_of_these_kinds(negatives, options, check):
    with pytest.raises(CalibrationError, match=f"accept='{check}'"):
        Calibration.fit(negatives, **options)
    assert Calibration.fit(negatives, accept=CHECKS, **options).calibration_id


@pytest.mark.parametrize("aggregate", ["max", "last"])
def test_padding_that_moves_no_margin_is_let_through(aggregate):
    padded = [[-100] * (12 - len(row)) + row for row in TOKENS]
    ids = {Calibration.fit(rows, aggregate=aggregate).calibration_id for rows in (padded, TOKENS)}
    assert len(ids) == 1


def from_sources(random, size):
    count = random.integers(2, 30)
    source = random.choice(count, size, p=random.dirichlet(np.ones(count)))
    return random.normal(random.normal(-3, 2, count)[source], random.uniform(0.2, 2, count)[source])


SHAPES = {
    "normal": lambda random, size: random.normal(-2, random.uniform(0.3, 3), size),
    "heavy tails": lambda random, size: random.standard_t(3, size) - 2,
    "confident": lambda random, size: random.normal(-8, 4, size),
    "many sources": from_sources,
}
FORMS = [
    lambda margins: margins,
    bfloat16,
    np.round,
    lambda margins: margins.round(1),
    lambda margins: margins.round(2),
    expit,
    lambda margins: bfloat16(expit(margins)),
    lambda margins: expit(margins).round(3),
    lambda margins: 1 - bfloat16(expit(-margins)),
    lambda margins: (100 * expit(margins)).round(1),
    lambda margins: np.logaddexp(0, margins).round(3),
]


def is_refused(**found):
    try:
        check_negatives(Negatives(direction="high", **found))
    except CalibrationError:
        return True
    return False


@pytest.mark.long
@pytest.mark.parametrize("shape", SHAPES)
def test_at_most_one_healthy_file_in_a_thousand_is_refused(shape):
    random, refused = np.random.default_rng(1), 0
    for run in range(4000):
        form, size = FORMS[run % len(FORMS)], int(20 * 100 ** random.random())
        margins = SHAPES[shape](random, size + 10)
        positives = margins[size:] + random.uniform(0, 3)
        refused += is_refused(margins=form(margins[:size]), positives=form(positives))
    assert refused <= 4


@pytest.mark.long
def test_so_for_lists_of_tokens_that_start_alike():
    random, refused = np.random.default_rng(2), 0
    for run in range(2000):
        size, lists = int(20 * 5 ** random.random()), TokenLists()
        tokens = random.normal(-2, 1, (size, 1)) + random.normal(0, 0.5, (size, 12)).cumsum(axis=1)
        tokens[:, :2] = random.normal(-2, 1, 2)
        rows = FORMS[run % len(FORMS)](tokens).tolist()
        rows = [
            row[:length] for row, length in zip(rows, random.integers(3, 13, size), strict=True)
        ]
        aggregate, reduce = [("mean", np.mean), ("max", max)][run // len(FORMS) % 2]
        margins = np.array(list(map(reduce, rows)))
        for row, margin in zip(rows, margins.tolist(), strict=True):
            lists.add(row, margin)
        refused += is_refused(margins=margins, tokens=lists, aggregate=aggregate)
    assert refused <= 2


REAL = [
    *ROOT.glob("monitor/samples/*.csv"),
    *ROOT.glob("tests/data/*.csv"),
    *ROOT.glob("tests/data/*.jsonl"),
    *ROOT.glob("tests/data/responses/*.gz"),
]


@pytest.mark.parametrize("path", sorted(REAL), ids=lambda path: path.name)
def test_real_margins_are_not_refused(path):
    for aggregate in ("mean", "max", "last") if "jsonl" in path.name else (None,):
        found = select(path, reduction=Reduction(aggregate))
        check_negatives(found.negatives)
        assert found.warnings == []


def test_a_clipped_target_is_out_of_reach_everywhere(tmp_path):
    made = Calibrated(tmp_path, MISTAKES / "clipped.csv", "--accept=filler")
    calibration, config = Calibration.load(made.path), tmp_path / "monitor.yaml"
    with pytest.raises(UnreachableTargetError, match=r"saturate at -0\.5 \(ties there: 28 of 200"):
        calibration.alarms(0.0, 0.01)
    assert calibration.alarms(-0.5, 0.2)
    config.write_text(
        "kafka: {bootstrap_servers: 'localhost:1'}\n"
        "probes: {p: {calibration: calibrated.json, target_fprs: [0.2, 0.01]}}"
    )
    for command in (["check-config", config], ["score", made.path, "--fpr=1%"]):
        done = probe_monitor(*command)
        assert done.returncode == 2 and "target 0.01 is out of reach" in done.stderr
    assert "the margins saturate" in probe_monitor("thresholds", made.path, check=True).stdout


def test_a_stored_claim_at_a_clipped_target_still_verifies(tmp_path):
    made = Calibrated(tmp_path, MISTAKES / "clipped.csv", "--accept=filler")
    claim = json.loads(probe_monitor("score", made.path, "--fpr=0.2", stdin="-0.5\n").stdout)
    assert verify(Calibration.load(made.path), [claim | {"alarms": {"0.01": False}}]) == []


def test_the_end_of_a_coarse_scale_is_out_of_reach():
    with pytest.raises(UnreachableTargetError, match="saturate at 10"):
        Calibration.fit([number % 10 + 1 for number in range(1000)]).threshold(0.05)


@pytest.mark.parametrize(
    "shaped",
    [list, np.array, lambda row: np.array(row)[:, None], lambda row: list(np.array(row)[:, None])],
    ids=["list", "array", "column", "list of outputs"],
)
def test_a_flat_list_is_refused_unless_it_is_reduced(shaped):
    calibration = Calibration.fit(TOKENS, aggregate="mean")
    tokens = [-1.5, 3.0, -2.5, -3.0]
    for method in (calibration.score, calibration.p_value):
        with pytest.raises(InputError, match=r"\[tokens\].*reduced=True"):
            method(shaped(tokens))
        assert method([shaped(tokens)]).tolist() == [method(-1.0)]
    with pytest.raises(InputError, match="reduced=True"):
        calibration.alarms(shaped(tokens), 0.01)
    assert calibration.alarms(shaped(tokens), 0.05, reduced=True).tolist() == [0, 1, 0, 0]
