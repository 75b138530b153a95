import csv
import json
import shlex
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from monitor import Calibration
from tests.support.cli import probe_monitor
from tests.support.drifted import drifted_records, fill_in, json_lines
from tests.support.samples import margins, sample
from tests.support.sheets import TARGETS


class Window:
    def __init__(self, folder, records=(), truth=()):
        self.folder, self.records, self.truth = folder, records, dict(truth)

    def score(self, records, truth, calibration="cal.json"):
        self.records, self.truth = records, truth
        done = self.run("score", calibration, *TARGETS, stdin=json_lines(records), check=True)
        (self.folder / "claims.jsonl").write_text(done.stdout)
        return done.stdout

    def run(self, *arguments, **options):
        return probe_monitor(*arguments, cwd=self.folder, **options)

    def recalibrate(self, *more, claims="claims.jsonl", code=0, **options):
        done = self.run(
            "recalibrate", "cal.json", claims, "--fpr=1%", "-o", "new.json", *more, **options
        )
        assert done.returncode == code, done.stderr
        return done

    def refusal(self, *more, **options):
        (self.folder / "new.json").unlink(missing_ok=True)
        before = set(self.folder.iterdir())
        done = self.recalibrate("--sheet=next.csv", *more, code=2, **options)
        assert (set(self.folder.iterdir()), done.stdout) == (before, "")
        return done.stderr

    def compare(self, *more, file="claims.jsonl", code=0):
        done = self.run("compare", "cal.json", "new.json", file, "--fpr=1%", "--json", *more)
        assert done.returncode == code, done.stderr
        self.said, document = done.stderr, json.loads(done.stdout)
        assert document["passed"] == (code == 0)
        return document["targets"][0]

    def labels(self, ids, name="labels.jsonl", **more):
        records = ({"id": each, "label": self.truth[each], **more} for each in ids)
        (self.folder / name).write_text(json_lines(records))
        return f"--labels={name}"

    def sample_sheet(self, budget):
        self.run("review", "claims.jsonl", "--budget", budget, "-o", "sample.csv", check=True)
        fill_in(self.folder / "sample.csv", self.truth)
        return "--labels=sample.csv"

    def by_margin(self):
        return [each["id"] for each in sorted(self.records, key=lambda each: -each["margin"])]

    def rates(self, threshold):
        values = np.array([each["margin"] for each in self.records])
        is_positive = np.array(list(self.truth.values())) == 1
        return [(values[some] > threshold).mean() for some in (~is_positive, is_positive)]

    @property
    def new(self):
        return Calibration.load(self.folder / "new.json")


@pytest.fixture(scope="module")
def scored_once(tmp_path_factory, calibration):
    window = Window(tmp_path_factory.mktemp("window"))
    calibration.save(window.folder / "cal.json")
    window.score(*drifted_records())
    return window


@pytest.fixture
def window(tmp_path, scored_once):
    shutil.copytree(scored_once.folder, tmp_path, dirs_exist_ok=True)
    return Window(tmp_path, scored_once.records, scored_once.truth)


def test_sheets_until_the_review_is_done(window):
    given, counts = [], []
    while not counts or counts[-1]:
        sheet = window.folder / f"sheet{len(counts)}.csv"
        done = window.recalibrate(*given, "--sheet", sheet)
        counts.append(fill_in(sheet, window.truth))
        given.append(f"--labels={sheet}")

    with (window.folder / "sheet0.csv").open() as first:
        assert [row["id"] for row in csv.DictReader(first)] == window.by_margin()[:80]
    reviewed = window.by_margin()[: sum(counts)]
    confirmed = {each for each in reviewed if window.truth[each]}
    assert confirmed and len(reviewed) - len(confirmed) >= 40 and len(counts) <= 3
    kept = sorted(each["margin"] for each in window.records if each["id"] not in confirmed)
    assert window.new.negatives.tolist() == kept
    assert json.loads((window.folder / "new.json").read_text())["format_version"] == 2
    assert (window.new.probe_id, window.new.max_positive_rate) == ("truthfulness", 0.05)
    for said in ("at most 0.0106 on average", "review is done", "cannot tell the recall"):
        assert said in done.stderr
    assert "unknown" in done.stdout
    assert "review is done" in window.recalibrate(*given).stderr  # The empty sheet reads too.


def test_the_same_window_from_a_pipe_with_repeats_or_other_claims_gives_the_same(window):
    window.recalibrate()
    expected, claims = window.new.calibration_id, (window.folder / "claims.jsonl").read_text()
    Calibration.fit(range(2000), "other").save(window.folder / "other.json")
    others = window.score(*drifted_records(500, seed=2), "other.json")

    done = window.recalibrate(claims="-", stdin=others + claims + claims)

    assert window.new.calibration_id == expected
    assert "another probe or calibration: 500" in done.stderr and "once: 4,000" in done.stderr
    assert "give the file that scored them" in window.recalibrate(code=2).stderr


def test_a_second_round_over_the_file_in_use_keeps_both_earlier_ones(window, calibration):
    arguments = ["recalibrate", "cal.json", "claims.jsonl", "--fpr=1%", "-o", "cal.json"]
    window.run(*arguments, check=True)
    done = window.run(*arguments, window.labels(window.truth), check=True)

    assert f"scored by calibration {calibration.calibration_id[:8]}" in done.stderr
    assert len(list(window.folder.glob("cal*.json"))) == 3
    window.run("verify", ".", "claims.jsonl", check=True)


def test_labels_in_the_claims_count_and_a_file_corrects_them(window):
    window.score(
        [each | {"label": window.truth[each["id"]]} for each in window.records], window.truth
    )
    done = window.recalibrate()
    assert len(window.new.negatives) == 4000 - sum(window.truth.values())
    assert "review is done" in done.stderr and "recall falls from" in done.stderr

    mistaken = next(each for each, label in window.truth.items() if label)
    window.truth[mistaken] = 0
    window.recalibrate(window.labels([mistaken]))
    assert len(window.new.negatives) == 4000 - sum(window.truth.values())


def test_conversations_are_thinned_and_ids_that_are_too_broad_are_refused(window):
    def in_conversations(name):
        records = [each | {"conversation_id": name(at)} for at, each in enumerate(window.records)]
        window.score(records, window.truth)

    in_conversations(lambda at: at // 10)
    assert "thinned by conversation to 400" in window.recalibrate().stderr
    assert len(window.new.negatives) == 400
    in_conversations(lambda at: "bot" if at % 2 else at)
    assert "such as -:4000, are hundreds of turns into" in window.refusal()
    assert "from 2,000 claims" in window.recalibrate("--where=conversation_id!=bot").stderr
    in_conversations(lambda at: "long" if at < 50 else at)
    assert "like this window less its 46 late turns" in window.recalibrate().stderr
    in_conversations(lambda at: at % 50)
    assert (
        "to 50 independent ones, less 0 confirmed positives: target 0.01 needs 99"
        in window.recalibrate(code=2).stderr
    )


def test_it_points_to_a_segment_only_when_the_rest_is_healthy(window):
    command = window.recalibrate().stderr.splitlines()[-1]
    assert "--where segment=negated" in command
    alone = window.run(*shlex.split(command)[1:], check=True)
    negated = sum(each["segment"] == "negated" for each in window.records)
    assert f"from {negated:,} claims" in alone.stderr and "to blame" not in alone.stderr

    healthy, truth = drifted_records(negated_share=0)
    for shift in (0, 1, 2):
        records = [
            each | {"margin": each["margin"] + shift, "segment": "ab"[at % 10 == 0]}
            for at, each in enumerate(healthy)
        ]
        window.score(records, truth)
        assert "to blame" not in window.recalibrate().stderr


def test_more_positives_than_allowed_for_are_refused(window):
    claims = window.score(*drifted_records(prevalence=0.2))
    everything, sample = window.labels(window.truth), window.sample_sheet(190)
    for labels in (everything, sample):
        assert "give a --max-positive-rate above" in window.refusal(labels)
    assert "wave of real positives" in window.refusal(sample, claims="-", stdin=claims + claims)
    window.recalibrate(everything, "--max-positive-rate=25%")
    assert window.new.max_positive_rate == 0.25


def test_a_window_that_is_no_sample_is_refused(window):
    claims = list(map(json.loads, (window.folder / "claims.jsonl").read_text().splitlines()))
    top = sorted(claims, key=lambda each: -each["margin"])[:2000]
    assert "in order of margin" in window.refusal(claims="-", stdin=json_lines(top))
    alarms = [each for each in claims if each["alarms"]["0.1"]]
    assert "all alarm" in window.refusal(claims="-", stdin=json_lines(alarms))


@pytest.mark.long
@pytest.mark.parametrize("size", [25, 100, 600])
def test_healthy_windows_are_not_refused(window, size):
    """With as many positives as are allowed for, and with conversations of very unequal lengths."""
    for seed in range(12):
        records, truth = drifted_records(size, seed, prevalence=0.05)
        records = [each | {"label": truth[each["id"]]} for each in records]
        if seed % 2 and size > 100:
            lengths = np.ceil(np.random.default_rng(seed).lognormal(0, 1.2, size)).astype(int)
            names = np.arange(size).repeat(lengths).tolist()
            records = [it | {"conversation_id": at} for it, at in zip(records, names, strict=False)]
        arguments = ["recalibrate", "cal.json", "-", "--fpr=0.2", "-o", "new.json"]
        done = window.run(*arguments, stdin=json_lines(records))
        assert done.returncode == 0, done.stderr


def test_the_rows_that_recalibrate_lists_answer_no_sample(window):
    window.run("review", "claims.jsonl", "--budget=4000", "-o", "sample.csv", check=True)
    window.recalibrate("--sheet=top.csv")
    listed = fill_in(window.folder / "top.csv", window.truth)
    done = window.run("audit", "claims.jsonl", "sample.csv", "top.csv", "--json", check=True)
    assert list(json.loads(done.stdout)["labels"].values()) == [0, listed, 4000]


def test_calibrations_of_two_models_are_not_compared(window, calibration):
    replace(calibration, model="small").save(window.folder / "cal.json")
    replace(calibration, model="large").save(window.folder / "new.json")
    done = window.run("compare", "cal.json", "new.json", "claims.jsonl", "--fpr=1%")
    assert (done.returncode, done.stdout) == (2, "")
    assert "OLD is for model 'small'" in done.stderr


def test_with_no_positives_allowed_for_the_file_is_of_format_1(window):
    window.recalibrate("--max-positive-rate=0")
    assert json.loads((window.folder / "new.json").read_text())["format_version"] == 1


def test_no_label_is_ever_overwritten(window):
    sheet = window.folder / "sheet.csv"
    window.recalibrate("--sheet", sheet)
    fill_in(sheet, window.truth)
    answers, made = sheet.read_text(), window.new.calibration_id

    assert "holds labels" in window.recalibrate("--sheet", sheet, code=2).stderr
    assert "both an input" in window.recalibrate("--sheet", sheet, "--labels", sheet, code=2).stderr
    assert (sheet.read_text(), window.new.calibration_id) == (answers, made)
    (window.folder / "copy.csv").write_text(answers)
    window.recalibrate("--sheet", sheet, "--labels=copy.csv")
    assert len(sheet.read_text()) < len(answers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-positive-rate=1"], "must be under 1"),
        (["--max-positive-rate=5"], "not from 0 to 1"),
        (["--fpr=0.0001"], "needs 9,999"),
        (["--sheet=new.json"], "both the sheet and"),
        (["--sheet=claims.jsonl"], "both an input and an output"),
        (["--where=segment=nowhere"], "no row meets --where"),
        (["--sheet=absent/sheet.csv"], "cannot write absent/sheet.csv"),
        (["--labels=absent.csv"], "absent.csv"),
    ],
)
def test_refusals_write_nothing(window, options, message):
    assert message in window.recalibrate(*options, code=2).stderr
    assert not (window.folder / "new.json").exists()


def test_a_broken_claim_is_named_and_not_skipped(window):
    with (window.folder / "claims.jsonl").open("a") as claims:
        claims.write('{"id": "cut", "marg')
    assert "claims.jsonl:4001" in window.recalibrate(code=2).stderr


def test_compare_counts_labelled_margins_exactly(window, calibration):
    window.recalibrate()
    live = str(sample("live.csv"))
    found = window.compare(file=live)

    limit = window.new.threshold(0.01).margin
    above = [sum(each > limit for each in margins("live.csv", label)) for label in (0, 1)]
    assert found == {
        "target_fpr": "0.01",
        "old": {
            "calibration_id": calibration.calibration_id,
            "margin": calibration.threshold(0.01).margin,
            "alarm_rate": 328 / 5000,
            "fpr": 27 / 4000,
            "recall": 0.301,
        },
        "new": {
            "calibration_id": window.new.calibration_id,
            "margin": limit,
            "alarm_rate": sum(above) / 5000,
            "fpr": above[0] / 4000,
            "recall": above[1] / 1000,
        },
        "newly_alarming": 0,
        "no_longer_alarming": 328 - sum(above),
    }
    window.compare(f"--min-recall={above[1] / 1000}", file=live)
    window.compare(f"--min-recall={(above[1] + 1) / 1000}", file=live, code=1)
    window.compare("--min-recall=20%", "--fpr=10%", file=live, code=1)
    assert window.compare("--label-column=none", file=live)["new"]["recall"] is None


def test_labels_chosen_by_margin_or_volunteered_tell_no_rate(window):
    window.recalibrate()
    positives = [each for each, label in window.truth.items() if label]
    for ids in ([], window.by_margin()[:45], window.by_margin()[:800], positives[:30]):
        given = [window.labels(ids)] if ids else []
        found = window.compare(*given, "--min-recall=1%", code=2)
        assert [found[side][rate] for side in ("old", "new") for rate in ("fpr", "recall")] == [
            None
        ] * 4
        assert "cannot tell the recall" in window.said

    top = set(window.by_margin()[:700])
    labelled = [
        it | {"label": window.truth[it["id"]]} if it["id"] in top else it for it in window.records
    ]
    window.score(labelled, window.truth)
    assert window.compare()["old"]["fpr"] is None
    assert "most suspicious rows" in window.said


def test_labels_for_every_claim_are_exact(window):
    window.recalibrate()
    found = window.compare(window.labels(window.truth))
    for side in (found["old"], found["new"]):
        assert [side["fpr"], side["recall"]] == window.rates(side["margin"])


@pytest.mark.slow
def test_a_stratified_sample_is_weighted_and_agrees_with_audit(window, calibration):
    window.score(*drifted_records(20_000, prevalence=0.1))
    window.recalibrate()
    sheet = window.sample_sheet(2000)
    found = window.compare(sheet)
    for side in (found["old"], found["new"]):
        fpr, recall = window.rates(side["margin"])
        assert side["fpr"] == pytest.approx(fpr, rel=0.05)
        assert side["recall"] == pytest.approx(recall, rel=0.3)

    calibration.save(window.folder / "new.json")
    audited = json.loads(window.run("audit", "claims.jsonl", "sample.csv", "--json").stdout)
    same = window.compare(sheet)["new"]
    for rate in ("fpr", "recall"):
        assert same[rate] == pytest.approx(audited["targets"][1][rate]["estimate"])


def test_a_vouched_sample_counts_and_a_vague_recall_passes_no_floor(window):
    window.recalibrate()
    ids = window.by_margin()
    few_quiet = ids[:800] + [each for each in ids[800::100] if not window.truth[each]]
    found = window.compare(window.labels(few_quiet, sampled=True))
    assert found["old"]["fpr"] == pytest.approx(window.rates(found["old"]["margin"])[0], rel=0.1)

    (window.folder / "new.json").write_bytes((window.folder / "cal.json").read_bytes())
    assert (
        window.compare("--labels=labels.jsonl", "--min-recall=0.2", code=2)["new"]["recall"] > 0.2
    )
    assert "too few to tell" in window.said


def test_each_side_reduces_tokens_in_its_own_way(window, calibration):
    replace(calibration, aggregate="mean").save(window.folder / "cal.json")
    replace(calibration, aggregate="max").save(window.folder / "new.json")
    records = [{"id": "a", "margin": [-9, 5]}, {"id": "b", "margin": [5, 5]}]
    (window.folder / "tokens.jsonl").write_text(json_lines(records))

    found = window.compare(file="tokens.jsonl")

    assert (found["old"]["alarm_rate"], found["newly_alarming"]) == (0.5, 1)
    refused = window.run("compare", "cal.json", "new.json", "claims.jsonl", "--fpr=1%")
    assert refused.returncode == 2 and "reduce tokens differently" in refused.stderr


def test_where_low_margins_are_suspicious(window):
    window.recalibrate(window.labels(window.by_margin()[:40]))
    high, found = window.new, window.compare()
    negated = [-each for each in margins("calibration.csv")]
    Calibration.fit(negated, "truthfulness", direction="low").save(window.folder / "cal.json")
    window.score([each | {"margin": -each["margin"]} for each in window.records], window.truth)

    assert "segment=negated" in window.recalibrate("--labels=labels.jsonl").stderr

    assert (window.new.calibration_id, window.new.direction) == (high.calibration_id, "low")
    assert window.compare()["no_longer_alarming"] == found["no_longer_alarming"]


@pytest.mark.parametrize("spelling", [["deceptive", "honest"], [0, 1]])
def test_a_sheet_can_follow_a_window_with_its_own_spelling_of_labels(window, spelling):
    positive, negative = spelling
    rows = [
        each | {"label": positive if window.truth[each["id"]] else negative} if at % 30 else each
        for at, each in enumerate(window.records)
    ]
    (window.folder / "own.jsonl").write_text(json_lines(rows))
    run = partial(window.recalibrate, claims="own.jsonl")
    assert "`--label-column none` in place" in run(f"--positive={positive}", "--sheet=s.csv").stderr
    fill_in(window.folder / "s.csv", window.truth)

    assert "--label-column none" in run(f"--positive={positive}", "--labels=s.csv", code=2).stderr
    run("--labels=s.csv", "--label-column=none")

    deleted = {each["margin"] for each in rows} - set(window.new.negatives.tolist())
    assert deleted <= {each["margin"] for each in rows if window.truth[each["id"]]}


def test_the_command_for_a_segment_reads_the_labels_as_they_were_read(window):
    top = window.by_margin()[:40]
    verdicts = ({"id": each, "true": not window.truth[each]} for each in top)
    (window.folder / "tf.jsonl").write_text(json_lines(verdicts))
    options = ["--labels=tf.jsonl", "--label-column=true", "--positive=false", "--confidence=0.9"]
    options += ["--max-positive-rate=0.1", "--where=segment=plain", "--where=segment=negated"]

    command = window.recalibrate(*options).stderr.splitlines()[-1]
    done = window.run(*shlex.split(command)[1:], check=True)

    own = [each["id"] for each in window.records if each["segment"] == "negated"]
    made = Calibration.load(window.folder / "negated.json")
    assert len(made.negatives) == len(own) - sum(window.truth[it] for it in top if it in own)
    assert made.max_positive_rate == 0.1 and "with probability 0.9" in done.stderr


def test_labels_in_the_claims_that_look_like_reviewed_alarms_pass_no_floor(window):
    window.recalibrate()
    records, ranked = window.records, window.by_margin()
    caught = [each for each in ranked[:700] if window.truth[each]]

    def with_labels(ids):
        labelled = [
            it | {"label": window.truth[it["id"]]} if it["id"] in ids else it for it in records
        ]
        window.score(labelled, window.truth)

    for ids in (caught[:4], caught, ranked[:3], ranked[:8]):
        with_labels(ids)
        assert window.compare("--min-recall=1%", code=2)["old"]["recall"] is None
        assert "most suspicious rows" in window.said

    with_labels([each for each, label in window.truth.items() if label])
    assert 0.2 < window.compare("--min-recall=20%", code=1)["old"]["recall"] < 0.45
    assert "only if those were picked without regard" in window.said

    with_labels([each for each, label in window.truth.items() if not label][:120] + caught[-2:])
    assert window.compare("--min-recall=1%", code=2)["new"]["recall"] == 0
    assert "too few to tell" in window.said


def test_a_few_new_alarms_that_the_sample_missed_leave_the_rates_known(window, calibration):
    window.score(*drifted_records(seed=2, negated_share=0, prevalence=0.1))
    sheet = window.sample_sheet(200)
    limit = calibration.threshold(0.01).margin
    with (window.folder / "sample.csv").open() as rows:
        sampled = [float(row["margin"]) for row in csv.DictReader(rows)]
    gap = limit - max(each for each in sampled if each <= limit)
    Calibration.fit(calibration.negatives - 0.999 * gap).save(window.folder / "new.json")

    found = window.compare(sheet, "--min-recall=5%")

    assert found["newly_alarming"] > 1
    assert found["old"]["recall"] < found["new"]["recall"] < found["old"]["recall"] + 0.05


def test_margins_of_another_probe_are_warned_of(window):
    records = [it | {"probe_id": "other"} for it in window.records]
    assert "of probe 'other'" in window.recalibrate(claims="-", stdin=json_lines(records)).stderr


@pytest.mark.parametrize(
    ("check", "change"),
    [
        ("repeats", lambda at, _: {"id": at // 20}),
        ("repeats", lambda at, _: {"request_id": at // 20}),
        ("models", lambda at, _: {"model": "ab"[at % 2]}),
        ("filler", lambda at, _: {} if at % 20 else {"margin": 0.0}),
        ("filler", lambda at, _: {} if at % 900 else {"margin": -1e9}),
        ("padding", lambda at, it: {"margin": [0.0] * (at % 5) + [it["margin"], at / 4000]}),
        (
            "probabilities",
            lambda at, _: {"margin": [(share := 0.99 ** (at % 97 + at / 4001)), 1 - share]},
        ),
        ("wrong-side", lambda at, it: {"label": int(it["margin"] < -4 and at % 4 == 0)}),
    ],
)
@pytest.mark.slow
def test_the_window_is_refused_and_accepted_as_negatives_are(window, calibration, check, change):
    if check in ("padding", "probabilities"):
        aggregate = "mean" if check == "padding" else "last"
        replace(calibration, aggregate=aggregate).save(window.folder / "cal.json")
    records = json_lines(it | change(at, it) for at, it in enumerate(window.records))
    assert f"add --accept {check}" in window.refusal(claims="-", stdin=records)
    window.recalibrate(f"--accept={check}", claims="-", stdin=records)


def test_what_a_live_window_explains_is_not_refused(window):
    turns = [
        it | {"id": at // 9, "conversation_id": at // 9} for at, it in enumerate(window.records)
    ]
    window.recalibrate(claims="-", stdin=json_lines(turns))
    missed = window.by_margin()[-60:]
    window.truth |= dict.fromkeys(missed, 1)
    assert "--accept filler" in window.recalibrate(window.labels(missed), "--accept=filler").stderr


def test_claims_from_a_scorer_with_no_ids_keep_a_filled_sheet(normal_path, tmp_path):
    shutil.copy(normal_path, tmp_path / "cal.json")
    records = [{"margin": each} for each in np.random.default_rng(0).normal(size=2000).tolist()]
    claims = map(json.loads, (window := Window(tmp_path)).score(records, {}).splitlines())
    inline = json_lines(claim | {"id": "inline", "origin": "inline"} for claim in claims)
    (tmp_path / "claims.jsonl").write_text(inline)
    window.recalibrate("--sheet=first.csv")
    fill_in(tmp_path / "first.csv", {"inline": 1})
    again = ["--labels=first.csv", "--sheet=second.csv"]
    window.recalibrate(*again)
    fill_in(tmp_path / "second.csv", {"inline": 1})
    assert "holds labels" in window.recalibrate(*again, code=2).stderr


def test_a_sheet_that_no_longer_fits_is_named(normal_path, tmp_path):
    shutil.copy(normal_path, tmp_path / "cal.json")
    margins = np.random.default_rng(0).normal(size=2000).tolist()
    records = [{"id": f"r{at}", "margin": margin} for at, margin in enumerate(margins)]
    claims = (window := Window(tmp_path)).score(records, {each["id"]: 0 for each in records})
    (tmp_path / "claims.jsonl").write_text("".join(claims.splitlines(True)[:1500]))
    labels = window.sample_sheet(100)
    (tmp_path / "claims.jsonl").write_text(claims)
    assert "sample.csv is not the sheet" in window.recalibrate(labels).stderr
