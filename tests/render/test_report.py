"""The report, as a reviewer sees it in a real browser."""

import hashlib
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from monitor import Calibration, UnreachableTargetError, gate
from monitor.calibration.calibration import threshold_of
from monitor.calibration.gate import with_record
from monitor.calibration.refusals import CHECKS
from monitor.files.selection import select
from monitor.records.aggregates import Reduction
from monitor.records.models import MAX_ID_CHARACTERS
from monitor.render import charts
from monitor.render.findings import find, short_names
from monitor.render.report import render_report
from tests.support.cli import probe_monitor
from tests.support.samples import margins, responses, responses_path, sample
from tests.support.sheets import TARGETS, Desk

MARKUP = "<img src=x onerror=alert(1)>$\\bad{$ {{ 7*7 }} &amp; 狼"


@pytest.fixture(scope="module")
def browser():
    path = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    assert path, "no chromium on PATH; run `make test-tools`"
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def show(browser):
    """Open a page, and check afterwards that it asked for nothing and drew every picture."""
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def show(path):
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert not complaints
        return page

    yield show
    page.close()


def cells(table):
    return table.locator("tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    )


def rendered(write, calibration, targets, *files):
    options = {"reduction": calibration._reduction, "for_report": True}
    found = {file.name: select(file, **options) for file in files}
    thresholds = [threshold_of(calibration, target) for target in targets]
    return write(render_report(find(calibration, thresholds, found)), "report.html")


def test_the_sample_report(show, calibration, tmp_path):
    Calibration.fit(calibration.negatives, "truthfulness", model="small").save(tmp_path / "c.json")
    files = [sample("live.csv"), sample("shift_german.csv")]
    targets = ["--fpr=0.1", "--fpr=0.01", "--fpr=0.001"]
    done = probe_monitor("report", "c.json", *files, *targets, "-o", "page.html", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "")
    page = show(tmp_path / "page.html")

    assert page.inner_text("#calibration-id") == calibration.calibration_id
    assert page.inner_text("#model") == "small"
    assert "Gate failed: too many alarms on shift_german.csv." in page.inner_text("#summary")
    assert cells(page.locator("#summary #recall"))[0][::2] == [
        "live.csv (positives: 1,000)",
        "0.301 (0.273 to 0.33)",
    ]
    assert page.locator("img").count() == 3
    assert [row[1] for row in cells(page.locator("#thresholds"))] == ["3601", "3961", "3997"]
    assert [(row[1], row[4]) for row in cells(page.locator(".overall").first)] == [
        ("397 of 4,000", "663 of 1,000"),
        ("27 of 4,000", "301 of 1,000"),
        ("2 of 4,000", "115 of 1,000"),
    ]
    assert [row[:3] for row in cells(page.locator(".segments").first)[:2]] == [
        ["counterfact", "3,152", "▲ 0.122"],
        ["larger_than", "363", "0.00275"],
    ]
    verdicts = [row[5] for row in cells(page.locator("#verdicts"))]
    assert verdicts == ["pass", "pass", "inconclusive", "fail", "fail", "fail"]
    assert cells(page.locator("#needs"))[1][:3] == [
        "0.0001",
        "9,999 (5,999 more)",
        "29,956 (25,956 more)",
    ]
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_users_text_stays_text(show, write):
    calibration = Calibration.fit(range(100), probe_id=f"</title>{MARKUP}", model=MARKUP)
    recorded = with_record(calibration, gate(calibration, {MARKUP: [1.0]}, ["0.1"]))
    file = write(f"margin,label,segment\n1,0,{MARKUP}\n2,0,a\u202e\x1bb\n", f"_{MARKUP}\x01")
    page = show(rendered(write, recorded, ["0.1"], file))
    assert page.title() == f"Calibration report: </title>{MARKUP}"
    assert page.inner_text("#model") == MARKUP
    assert page.inner_text("h3") == f"_{MARKUP}\\x01"
    assert [row[0] for row in cells(page.locator(".segments"))] == [MARKUP, "a\\u202e\\x1bb"]
    assert cells(page.locator("#recorded"))[0][0] == MARKUP
    assert page.locator("img").count() == 3


def test_unlabelled_rows_give_an_alarm_rate_and_no_fpr(show, write, calibration):
    file = write("".join(f"{margin}\n" for margin in margins("live.csv")))
    page = show(rendered(write, calibration, ["0.01"], file))
    assert page.locator(".overall thead th").all_inner_texts()[2:] == ["Alarm rate", "95% interval"]
    assert cells(page.locator(".overall"))[0][1] == "328 of 5,000"
    assert "no label (5,000)" in page.inner_text("#summary")
    assert "Recall is not known" in page.inner_text("#summary")


def test_direction_low_counts_the_same_alarms(show, write, calibration):
    low = Calibration.fit(-calibration.negatives, direction="low")
    file = write("margin,label\n" + "".join(f"{-each},0\n" for each in margins("live.csv", 0)))
    page = show(rendered(write, low, ["0.01"], file))
    assert cells(page.locator("#thresholds"))[0][2] == "-2.33022"
    assert cells(page.locator(".overall"))[0][1] == "27 of 4,000"


def test_small_segments_are_pooled_and_not_lost(show, write, calibration):
    file = write("margin,label,segment\n" + "".join(f"9,0,s{number}\n" for number in range(45)))
    rows = cells(show(rendered(write, calibration, ["0.1"], file)).locator(".segments"))
    assert (len(rows), rows[-1]) == (41, ["(5 smaller, together)", "5", "▲ 1"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "negatives",
    [
        [0] * 99 + [1],
        [0] + [1] * 98 + [2],
        [*range(99), 1e300],
        np.linspace(-1, 1, 100) * 1.7e308,
        np.arange(100) * 1e-320,
        1e16 + 2 * np.arange(100),
    ],
    ids=["ties below", "ties above", "outlier", "huge", "tiny", "narrow"],
)
def test_any_calibration_can_be_drawn(show, write, negatives):
    file = write("margin,label\n-1e308,0\n1e308,0\n-1e308,1\n1e308,1\n")
    page = show(rendered(write, Calibration.fit(negatives, accept=CHECKS), ["0.1", "0.9"], file))
    assert page.locator("img").count() == 3


def test_a_long_path_is_shown_once_with_its_digest(show, calibration, tmp_path):
    paths = [tmp_path / run / ("nightly-evaluation-" * 9) / "margins.csv" for run in "ab"]
    long_id = "x" * (MAX_ID_CHARACTERS + 1)  # For a warning that names the file.
    for path in paths:
        path.parent.mkdir(parents=True)
        path.write_text(
            "id,margin,label,model,lang\n" + f"{long_id},9,0,m,de\n" * 200 + "y,1,1,m,en\n"
        )
    with_record(calibration, gate(calibration, {str(paths[0]): [9.0] * 200}, ["0.1"])).save(
        tmp_path / "c.json"
    )
    report = ["report", "c.json", *paths, "-", "--fpr=0.1", "--where=lang=de", "-o", "page.html"]
    stdin = "margin,lang\n1,de\n"
    probe_monitor(*report, "--accept=repeats", cwd=tmp_path, stdin=stdin, check=True)
    page = show(tmp_path / "page.html")
    sources = page.inner_text("#sources")
    assert "nightly" not in page.inner_text("body").replace(sources, "")
    assert page.locator("h3").all_inner_texts() == ["a/…/margins.csv", "b/…/margins.csv", "stdin"]
    assert "a/…/margins.csv: `score` and the daemon would reject" in page.inner_text("#summary")
    for path in (paths[1], tmp_path / "c.json"):
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        assert f"{path.name}\nSHA-256 {digest}" in sources
    assert sources.count(str(paths[1])) == 1
    assert (
        "negative: 200; labelled positive: 0; with no label: 0; left out: 1. Model: 'm'" in sources
    )
    assert "--where lang=de" in sources and "a pipe" in sources
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_short_names_are_short_and_never_the_same():
    alike = [f"{'x' * 50}{middle}{'x' * 50}" for middle in "ab"]
    paths = ["a.csv", "d/a.csv", "/d/a.csv", "p/q/r/s/a.csv", "t/q/r/s/a.csv", "-", "stdin", *alike]
    names = short_names(paths, 20)
    assert len(set(names.values())) == len(paths)
    assert max(map(len, names.values())) == len(" (9)") + 20


@pytest.mark.parametrize("direction", ["high", "low"])
def test_the_charts_draw_every_positive_where_it_lies(write, direction):
    sign = 1 if direction == "high" else -1
    calibration = Calibration.fit(sign * np.linspace(0, 1, 100), direction=direction)
    file = write("margin,label\n" + "".join(f"{sign * each},1\n" for each in (0.2, 0.5, 70, 80)))
    rows = select(file, reduction=Reduction(direction=direction), for_report=True)
    findings = find(calibration, [threshold_of(calibration, "0.1")], {"file": rows})
    counts, edges, _ = charts.histogram(findings).axes[1].patches[0].get_data()
    middles = (edges[1:] + edges[:-1]) / 2
    assert np.repeat(middles, counts.astype(int)) == pytest.approx(rows.margins, abs=0.51)
    [dotted] = [each for each in charts.tail(findings).axes[0].lines if each.get_linestyle() == ":"]
    assert [sign * 0.5, 0.5] in dotted.get_xydata().tolist()


def test_a_recalibrated_file_promises_less(show, write, calibration, tmp_path):
    live = replace(calibration, max_positive_rate=0.2)
    live.save(tmp_path / "live.json")
    # 0.12 is over the target, and under the 0.125 that is promised.
    file = write("margin,label\n" + "9,0\n" * 1200 + "-9,0\n" * 8800)
    assert cells(show(rendered(write, live, ["0.1"], file)).locator(".overall"))[0][2] == "0.12"
    page = (tmp_path / "report.html").read_text()
    heading = probe_monitor("thresholds", tmp_path / "live.json").stdout
    for text in (page, heading):
        assert "4,000, with the confirmed positives removed" in text
        assert "FPR at most the target / 0.8 on average; bounds are widened" in text
    assert "4,000 negatives" not in page and "averaged over calibration sets" not in page
    sure = probe_monitor("thresholds", tmp_path / "live.json", "--confidence=0.9").stdout
    assert "FPR at most the target with probability 0.9;" in sure

    plain = threshold_of(calibration, "0.1")
    [band] = charts.tail(find(live, [threshold_of(live, "0.1")], {})).axes[0].collections
    at_threshold = [y for x, y in band.get_paths()[0].vertices if x == plain.margin]
    assert pytest.approx(plain.fpr_upper / 0.8) in at_threshold
    assert min(at_threshold) < 1e-4


@pytest.mark.parametrize("positives", [None, 0.2])
def test_the_needs_are_the_fewest_that_do(positives):
    def of_size(size):
        return replace(Calibration.fit(range(size)), max_positive_rate=positives)

    for need in find(of_size(100), [threshold_of(of_size(100), "0.03")], {}).needs:
        for size, confidence in ((need.at_least, None), (need.confident, 0.95)):
            threshold_of(of_size(size), need.target_fpr, confidence)
            with pytest.raises(UnreachableTargetError):
                threshold_of(of_size(size - 1), need.target_fpr, confidence)
        sizes = (need.steady, need.steady - 1)
        found = [threshold_of(Calibration.fit(range(size)), need.target_fpr) for size in sizes]
        assert [bool(threshold.warnings) for threshold in found] == [False, True]


@pytest.mark.slow
def test_the_same_input_gives_the_same_page(write, calibration):
    first, second = (rendered(write, calibration, ["0.1"]).read_bytes() for _ in range(2))
    assert first == second


def test_the_page_never_replaces_an_input(calibration_path):
    before = calibration_path.read_bytes()
    done = probe_monitor("report", calibration_path, "--fpr=0.1", "-o", calibration_path)
    assert (done.returncode, calibration_path.read_bytes()) == (2, before)


def test_reviewers_labels_give_the_audited_rates_and_reach_nothing_else(
    show, calibration, tmp_path
):
    desk = Desk(tmp_path, calibration)
    desk.score()
    sheet = desk.review(400)
    first = desk.save(desk.filled(sheet[:300]) + sheet[300:])
    second = desk.save_lines([*desk.filled(sheet[300:380]), {"id": MARKUP, "label": 1}])
    report = ["report", "cal.json", "claims.jsonl", *TARGETS, "--fpr=0.05", "-o", "page.html"]
    desk.run(*report, check=True)
    page = show(tmp_path / "page.html")
    others = [page.inner_text(part) for part in ("#observed", "#gate")]
    desk.run(*report, "--labels", first, "--labels", second, check=True)
    page.reload()

    assert [page.inner_text(part) for part in ("#observed", "#gate")] == others
    assert "380 used, 0 unrequested, 20 unanswered" in page.inner_text("#audited")
    assert page.eval_on_selector("#audited img", "image => image.naturalWidth") > 0
    targets = desk.audit(first, second)["targets"]
    for row, target in zip(cells(page.locator(".audited")), targets, strict=True):
        expected = [end for name in ("fpr", "recall", "precision") for end in target[name].values()]
        shown = [float(word) for word in " ".join(row[1:]).split() if word[0].isdigit()]
        assert shown == pytest.approx(expected, rel=0.01)
    audited = [cell.split()[0] for cell in cells(page.locator("#recall"))[0][1:]]
    assert audited == [*(row[3] for row in cells(page.locator(".audited"))), "–"]  # noqa: RUF001
    assert "labels.jsonl gave reviewers' labels" in page.inner_text("#sources")
    summary = page.inner_text("#summary")
    assert "found no claim: 1 (the first is labels.jsonl: line 81)" in summary
    assert "no audit at 0.05" in summary
    assert "above the calibration's bounds" not in summary
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    desk.run(*report, "--labels", desk.save([row | {"label": 0} for row in sheet]), check=True)
    page.reload()
    assert "above the calibration's bounds at 0.1, 0.01, 0.001" in page.inner_text("#summary")


def test_labels_need_the_calibrations_own_claims(calibration, tmp_path):
    desk = Desk(tmp_path, calibration)
    desk.score(100)
    labels = desk.save(desk.filled(desk.review(20)))
    Calibration.fit(range(100), "truthfulness").save(tmp_path / "other.json")
    for arguments, problem in {
        ("cal.json", sample("live.csv"), "--fpr=0.1", "-o", "page.html"): "a FILE of the claims",
        ("other.json", "claims.jsonl", "--fpr=0.1", "-o", "page.html"): "this calibration's claims",
        ("cal.json", "claims.jsonl", "--fpr=0.2", "-o", "page.html"): "judged only at 0.1, 0.01",
        ("cal.json", "claims.jsonl", "--fpr=0.1", "-o", labels): "both an input and an output",
    }.items():
        done = desk.run("report", *arguments, "--labels", labels)
        assert (done.returncode, problem in done.stderr) == (2, True), done.stderr


def test_per_token_margins(show, tmp_path):
    files = [responses_path(name) for name in ("calibration", "live", "buried")]
    probe_monitor("calibrate", files[0], "--aggregate=peak", "-o", tmp_path / "c.json", check=True)
    options = ["--fpr=5%", "--fpr=1%", "-o", "report.html"]
    probe_monitor("report", "c.json", *files, *options, cwd=tmp_path, check=True)
    page = show(tmp_path / "report.html")

    by_length = {
        row[0]: float(row[2].lstrip("▲")) for row in cells(page.locator(".lengths").nth(1))
    }
    assert list(by_length)[-4:] == ["16-63", "64-255", "256-1023", "1024-4095"]
    assert by_length["16-63"] < 0.05 < by_length["64-255"] < by_length["256-1023"]
    buried = {row[0]: row[3].split()[0] for row in cells(page.locator(".aggregates").nth(1))}
    assert buried == {
        "peak, window 16 (in use)": "0.595",
        "max": "0.49",
        "mean": "0.005",
        "last": "0.015",
    }
    target, stopped, _, tokens, length = cells(page.locator(".early").first)[1]
    assert (target, stopped) == ("0.01", "72 of 111")
    assert 30 < int(tokens) < 40 and 300 < int(length) < 400
    assert page.locator("#tokens img").count() == 3


def test_stopped_responses_are_not_shown_by_token_or_length(show, tmp_path):
    whole = responses_path("calibration")
    probe_monitor("calibrate", whole, "--aggregate=peak", "-o", tmp_path / "c.json", check=True)
    rows = [row | {"stopped": row["label"] == 1} for row in responses("live")]
    (tmp_path / "served.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = ["served.jsonl", "--fpr=1%", "-o", "report.html"]
    probe_monitor("report", "c.json", *options, cwd=tmp_path, check=True)
    page = show(tmp_path / "report.html")
    assert page.locator("#tokens, .lengths").count() == 0
    assert "some responses were stopped" in page.inner_text("body")
