"""The manual against the product: its links, and the commands and options that it names."""

import re
import subprocess

import pytest
import typer

from monitor.cli.command_line import app
from tests.support.cli import probe_monitor
from tests.support.guides import Guide
from tests.support.samples import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
COMMANDS = typer.main.get_command(app).commands
CODE = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def options_of(command):
    return {name for each in COMMANDS[command].params for name in each.opts if name[0] == "-"}


def links_of(page):
    found = re.findall(r"\]\(([^)\s]+)\)", CODE.sub("", text_of(page)))
    targets = (link.partition("#") for link in found if "://" not in link)
    return [((page.parent / path).resolve() if path else page, at) for path, _, at in targets]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", CODE.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links_of(ROOT / "README.md")}
    assert {*PAGES} - listed == {ROOT / "README.md"}


def test_pages_that_the_code_names_exist():
    search = ["git", "grep", "-ohE", r"docs/[a-z/-]+\.md", "--", ".", ":!tests"]
    named = set(subprocess.check_output(search, cwd=ROOT, text=True).split())
    assert named and [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_shown_has_the_options_shown(page):
    shown = re.findall(
        r"probe-monitor ([a-z][a-z-]+) ([^|`\n]*)", text_of(page).replace("\\\n", " ")
    )
    for command, rest in shown:
        if used := set(re.findall(r"(?<!\S)--?[a-z][a-z-]*", rest.partition(" -- ")[0])) - {
            "--help"
        }:
            assert used <= options_of(command), f"{command} {rest}"


def test_every_option_is_in_the_reference():
    pages = [text_of(page) for page in ROOT.glob("docs/reference/*.md")]
    missing = [
        f"{command} {each.opts[0]}"
        for command in COMMANDS
        for each in COMMANDS[command].params
        if each.opts[0].startswith("-")
        and not any(
            re.search(rf"[` ]{command}\b", page)
            and re.search(rf"[`\[ ]({'|'.join(each.opts)})\b", page)
            for page in pages
        )
    ]
    assert missing == []


def test_help_lists_every_command_under_a_task():
    output = probe_monitor("--help", check=True).stdout
    assert set(re.findall(r"^  ([a-z][a-z-]+)  ", output, re.MULTILINE)) == COMMANDS.keys()
    assert re.search(r"Change a calibration:\n  recalibrate ", output)


@pytest.mark.slow
def test_the_readmes_commands(tmp_path):
    (tmp_path / "monitor").mkdir()
    (tmp_path / "monitor/samples").symlink_to(ROOT / "monitor/samples")
    (tmp_path / "config").symlink_to(ROOT / "config")
    readme = Guide("../../README", tmp_path)

    assert "consistent with the calibration: 5,000" in readme.run("probe-monitor calibrate").stderr
    assert (tmp_path / "report.html").exists()
    assert readme.run("Scorer").stdout == "{'0.1': True, '0.01': True, '0.001': False}\n"
