"""Where the truth is, and how it is written: `--label-column` and `--positive`."""

import json

import numpy as np
import pytest

from monitor import InputError
from monitor.files.labels import LabelOptions
from monitor.files.sheets import read_labels
from tests.support.cases import CASES, REFERENCE, scored
from tests.support.cli import probe_monitor
from tests.support.samples import margins, sample

TRUE_NEGATIVES = sorted(margin for at, margin in enumerate(REFERENCE) if at % 4)


def labelled(positive, negative, header="margin,label"):
    rows = (f"{m},{negative if at % 4 else positive}\n" for at, m in enumerate(REFERENCE))
    return f"{header}\n{''.join(rows)}"


@pytest.mark.parametrize(
    "arguments",
    [
        ["truth-named-labels.csv", "--label-column=labels"],
        ["truth-named-labels.csv", "--label-column=2"],
        ["connect.jsonl", "--column=payload.margin", "--label-column=payload.label"],
        ["labels-yes-no.csv", "--positive=YES"],
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_every_command_takes_the_labels_that_are_named(calibrate, reference, tmp_path, arguments):
    def run(*command):
        return probe_monitor(command[0], reference, *arguments, *command[1:], cwd=CASES)

    made = calibrate(*arguments)
    assert (made.negatives, made.warnings) == (TRUE_NEGATIVES, [])
    assert [claim["label"] for claim in scored(reference, *arguments)[1]] == [1, 0, 0, 0] * 30
    assert json.loads(run("gate", "--fpr=0.1", "--json").stdout)["results"][0]["negatives"] == 90
    assert run("drift").returncode == 0
    assert run("report", "--fpr=0.1", "-o", tmp_path / "page.html").returncode == 0
    assert "of 90<" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("positive", "negative", "options"),
    [
        ("1", "-1", ["--positive", "1"]),
        ("1.0", "−1", ["--positive=true"]),
        ("-1.0", "1", ["--positive", "-1"]),
        ("0", "1", ["--positive=0"]),
        ("Täuschung", "none", ["--positive=TÄUSCHUNG", "--positive=täuschung"]),
    ],
)
def test_positive_names_a_value(calibrate, write, positive, negative, options):
    made = calibrate(write(labelled(positive, negative)), *options)
    assert made.negatives == TRUE_NEGATIVES
    assert f"took these labels as negative: '{negative}'" in made.stderr


@pytest.mark.parametrize("gap", ["", "NaN", "nan", "NA", "<NA>", "#N/A"])
@pytest.mark.parametrize("options", [[], ["--positive=1"]])
def test_a_gap_is_no_label(reference, write, gap, options):
    done, claims = scored(reference, write(labelled("1", gap)), *options)
    assert (done.returncode, [each.get("label") for each in claims]) == (0, [1, *[None] * 3] * 30)


def test_the_key_may_be_spelt_late_and_otherwise(calibrate, reference):
    assert len(calibrate("label-case.jsonl").negatives) == 51
    assert sum(each.get("label") == 1 for each in scored(reference, "label-case.jsonl")[1]) == 49


def test_a_label_that_is_a_prediction_can_be_ignored(calibrate, reference):
    assert "--positive" in (refused := calibrate("top-label.jsonl")).stderr
    assert refused.code == 2 and "--label-column none" in refused.stderr
    made = calibrate("top-label.jsonl", "--label-column=none")
    done, claims = scored(reference, "top-label.jsonl", "--label-column=none")
    assert (made.negatives, made.warnings) == (sorted(each["margin"] for each in claims), [])
    assert done.returncode == 0 and not any("label" in each for each in claims)


def test_the_labels_are_not_taken_for_the_margins(calibrate, write):
    path = write(labelled(1, 0, header="logit,y"))
    assert calibrate(path).code == 2
    assert calibrate(path, "--label-column=y").negatives == TRUE_NEGATIVES


@pytest.mark.parametrize("file", ["truth-named-labels.csv", "float-ids.jsonl"])
@pytest.mark.parametrize("option", ["--label-column=truth", "--positive=1"])
def test_an_option_that_finds_no_labels_is_an_error(calibrate, reference, file, option):
    assert calibrate(file, option).code == 2
    done, _ = scored(reference, file, option)
    assert done.returncode == 2 and "--label-column" in done.stderr


def test_an_empty_column_of_labels_is_warned_of(calibrate, write):
    made = calibrate(write(labelled("", "", header="margin,verdict")), "--label-column=verdict")
    assert "'verdict' is empty" in made.warnings[0]


@pytest.mark.parametrize(
    "options",
    [
        ["--positive=yess"],
        ["--positive=yess", "--negative=no"],
        ["--positive=yes", "--negative=noo"],
    ],
)
def test_a_misspelt_option_is_refused(calibrate, reference, options):
    made = calibrate("labels-yes-no.csv", *options)
    done, _ = scored(reference, "labels-yes-no.csv", *options)
    assert (made.code, done.returncode) == (2, 2)


def test_drift_takes_the_options_for_claims_too(reference, write):
    claims = scored(reference, write("margin,label\n" + "9.5,1\n" * 300))[0].stdout
    assert "too few to judge" in probe_monitor("drift", reference, stdin=claims).stderr
    for option in ("--label-column=none", "--positive=0"):
        assert '"started"' in probe_monitor("drift", reference, option, stdin=claims).stdout


def test_several_other_words_are_refused_until_the_negatives_are_named(calibrate, reference, write):
    path = write(labelled("harmful", "safe") + "9.5,harmfull\n8.5,unsure\n7.5,\n")
    refused = calibrate(path, "--positive=harmful")
    assert refused.is_refused and "'harmfull', 'safe', 'unsure'" in refused.stderr
    assert scored(reference, path, "--positive=harmful")[0].returncode == 2
    for options in (["--negative=Safe"], ["--positive=harmful", "--negative=safe"]):
        assert calibrate(path, *options).negatives == TRUE_NEGATIVES
    labels = [claim.get("label") for claim in scored(reference, path, *options)[1]]
    assert labels == [1, 0, 0, 0] * 30 + [None] * 3


def test_words_of_rows_that_are_left_out_do_not_count(calibrate, write):
    path = write(labelled("harmful", "safe") + "8.5,unsure\n")
    made = calibrate(path, "--positive=harmful", "--where=label!=unsure")
    assert made.negatives == TRUE_NEGATIVES


def test_the_recall_is_shown_at_each_target_in_reach(calibrate):
    made = calibrate(sample("live.csv"))
    positives = np.array(margins("live.csv", 1))
    thresholds = np.array(made.negatives)[[3600, 3960, 3996]]
    for target, threshold in zip(("0.1", "0.01", "0.001"), thresholds, strict=True):
        assert f"recall at target {target} is {(positives > threshold).mean():.3g} " in made.stderr
    assert made.stderr.count("recall at") == 3


@pytest.mark.parametrize(
    ("positive", "other", "is_refused"),
    [("harmful", "harmfull", True), ("unsafe", "safe", False), ("LABEL_1", "LABEL_0", False)],
)
def test_the_one_other_word_is_negative_unless_it_is_a_typo(
    calibrate, write, positive, other, is_refused
):
    for first in (positive, other):
        made = calibrate(write(labelled(first, other)), "--positive", positive)
        assert made.is_refused == is_refused


def test_files_of_labels_have_one_other_word_between_them(write):
    paths = [write(f"id,label\na,harmful\nb,{word}\n", f"{word}.csv") for word in ("ok", "unsure")]
    with pytest.raises(InputError, match="'ok', 'unsure'"):
        read_labels(list(map(str, paths)), LabelOptions(positive=["harmful"]))
