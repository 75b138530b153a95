"""Which labels count. benchmarks/audit/files.py has the simulations at full size."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.audit.files import PREVALENCES, Traffic, coverage, fpr_errors
from monitor.audit.sheets.audit import LabelCounts

BUDGET = 202


@pytest.fixture(scope="module", params=[0.02, 0.2])
def traffic(request):
    return Traffic(5000, request.param, seed=0)


def audited(traffic, *files):
    [found] = traffic.audit(files).calibrations
    return found


def test_volunteers_are_unrequested_and_change_no_rate(traffic):
    sheet = traffic.sheet(BUDGET)
    rows, expected = traffic.rows(sheet), audited(traffic, traffic.rows(sheet))
    positives = np.setdiff1d(np.flatnonzero(traffic.truth), sheet)
    for chosen in (
        positives[:3],
        positives,
        positives[traffic.alarms["0.001"][positives]],
        np.setdiff1d(np.argsort(-traffic.margins)[:1500], sheet),
    ):
        others = chosen.tolist()
        for files in ([rows, traffic.records(others)], [rows + traffic.rows(others)]):
            found = audited(traffic, *files)
            assert found.labels == LabelCounts(BUDGET, len(others), 0)
            assert found.rates == expected.rates


@pytest.mark.parametrize("done", [30, 120])
@pytest.mark.slow
def test_volunteers_fill_no_open_row_and_do_not_lengthen_the_sheet(traffic, done):
    sheet = traffic.sheet(BUDGET)
    left = {*sheet[done:], *sheet[3:done:7]}
    begun = traffic.rows(sheet, left.__contains__)
    answers = [row for row in begun if row.label is not None]
    positives = np.flatnonzero(traffic.truth)
    false_alarms = np.flatnonzero(traffic.alarms["0.1"] & ~traffic.truth)
    for chosen in (positives, positives[::2], np.union1d(positives, false_alarms[::3])):
        others = traffic.records(chosen.tolist())
        unrequested = len(set(chosen.tolist()) - (set(sheet) - left))
        for alone, files in (
            (begun, [begun, others]),
            (begun, [others, begun]),
            (begun, [begun + others]),
            (answers, [answers, others]),
        ):
            found, expected = audited(traffic, *files), audited(traffic, alone)
            assert found.labels == replace(expected.labels, unrequested=unrequested)
            assert found.rates == expected.rates


@pytest.mark.slow
def test_answers_count_in_a_second_file_that_also_holds_volunteers(traffic):
    sheet = traffic.sheet(BUDGET)
    expected = audited(traffic, traffic.rows(sheet)).rates
    positives = np.setdiff1d(np.flatnonzero(traffic.truth), sheet).tolist()
    wrong = [row._replace(label=1 - row.label) for row in traffic.rows(sheet[:9])]
    for others in (positives[:3], positives):
        for first, rest in (
            (traffic.rows(sheet, lambda _: True), sheet),
            (traffic.rows(sheet, set(sheet[30:]).__contains__), sheet[30:]),
            (traffic.rows(sheet, set(sheet[-12:]).__contains__), sheet[-12:]),
            (traffic.rows(sheet, set(sheet[::5]).__contains__), sheet[::5]),
            (wrong + traffic.rows(sheet[9:]), sheet[:9]),
        ):
            for second in (rest + others, sorted(rest + others)):
                found = audited(traffic, first, traffic.records(second))
                assert (found.labels, found.rates) == (
                    LabelCounts(BUDGET, len(others), 0),
                    expected,
                )


def test_volunteers_among_the_first_answers_do_not_fill_the_rest(traffic):
    sheet = traffic.sheet(BUDGET)
    blank = traffic.rows(sheet, lambda _: True)
    done = next(at for at in range(40, BUDGET) if not traffic.truth[sheet[at]])
    others = np.setdiff1d(np.flatnonzero(traffic.truth), sheet[:done]).tolist()
    found = audited(traffic, blank, traffic.records(sheet[:done] + others))
    assert found.labels == LabelCounts(done, len(others), BUDGET - done)


def test_a_filled_sheet_may_stand_under_its_blank_copy(traffic):
    sheet = traffic.sheet(BUDGET)
    both = traffic.rows(sheet, lambda _: True) + traffic.rows(sheet)
    assert audited(traffic, both) == audited(traffic, traffic.rows(sheet))


def test_volunteers_fill_no_blank_row_that_is_marked_sampled(traffic):
    blank = [row._replace(label=None) for row in traffic.records(range(500), sampled=True)]
    positives = np.flatnonzero(traffic.truth).tolist()
    found = audited(traffic, blank, traffic.records(positives))
    assert found.labels == LabelCounts(0, len(positives), 500)
    assert audited(traffic, blank, traffic.records([*range(500), *positives])).labels.used == 500


def test_labels_that_were_chosen_otherwise_are_no_sheet(traffic):
    from_the_top = np.argsort(-traffic.margins)
    positives = np.flatnonzero(traffic.truth)
    for chosen in (from_the_top[:40], from_the_top[:1500], positives, np.arange(500)):
        found = audited(traffic, traffic.records(chosen.tolist()))
        assert found.labels == LabelCounts(0, len(chosen), 0)
        assert found.rates.prevalence.estimate is None


def test_the_first_part_of_a_sheet_is_a_smaller_sheet(traffic):
    sheet = traffic.sheet(BUDGET)
    for done in (1, 5, 90):
        assert audited(traffic, traffic.records(sheet[:done])).labels == LabelCounts(done, 0, 0)
        rows = traffic.rows(sheet, set(sheet[done:]).__contains__)
        assert audited(traffic, rows).labels == LabelCounts(done, 0, BUDGET - done)


@pytest.mark.parametrize("budget", [BUDGET, 5000])
def test_rows_that_never_came_back_are_unanswered(traffic, budget):
    sheet = traffic.sheet(budget)
    for kept in ([at for at in sheet if not traffic.truth[at]], [at for at in sheet if at % 4]):
        found = audited(traffic, traffic.rows(kept))
        assert found.labels == LabelCounts(len(kept), 0, len(sheet) - len(kept))


def test_sampled_labels_count_alone_and_with_a_sheet(traffic):
    is_picked = traffic.alarms["0.1"] | (np.random.default_rng(0).random(5000) < 0.02)
    picked, sheet = np.flatnonzero(is_picked).tolist(), traffic.sheet(BUDGET)
    sampled = traffic.records(picked, sampled=True)
    alone, mixed = audited(traffic, sampled), audited(traffic, traffic.rows(sheet), sampled)
    assert alone.labels == LabelCounts(len(picked), 0, 0)
    assert mixed.labels == LabelCounts(len({*picked, *sheet}), 0, 0)
    precision = traffic.truth[traffic.alarms["0.1"]].mean()
    for found in (alone, mixed):
        assert found.rates.targets[0].precision.estimate == pytest.approx(precision)


@pytest.mark.parametrize("prevalence", PREVALENCES)
@pytest.mark.slow
def test_the_intervals_cover_the_truth(prevalence):
    for review, rates in coverage(3000, prevalence, budget=100, runs=10).items():
        assert np.mean(list(rates.values())) >= 0.93, review


def test_a_thousand_labels_give_the_fpr_within_twelve_percent():
    assert fpr_errors(50_000, runs=2).max() < 0.12
