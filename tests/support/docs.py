"""Reads the code blocks of the docs, so that tests run what readers copy."""

import re
import shlex

from tests.support.services import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def snippets(page, heading, lake, **replacements):
    """Returns the code blocks from a heading onwards, with the test server's address in them."""
    _, found, section = (ROOT / page).read_text(encoding="utf-8").partition(f"# {heading}\n")
    assert found, f"{page} has no heading {heading!r}"
    section = section.replace("http://127.0.0.1:8181", lake.url)
    blocks = [block.partition("\n")[2] for block in section.split("```")[1::2]]
    for old, new in replacements.items():
        blocks = [block.replace(old, new) for block in blocks]
    return blocks


def snippet(page, heading, lake, **replacements):
    """Returns the first code block after a heading."""
    return snippets(page, heading, lake, **replacements)[0]


def run(lake, line):
    """Runs a `lakepact` command that must succeed."""
    result = lake.cli(*shlex.split(line, comments=True)[1:])
    assert (result.status, result.err) == (0, ""), line
    return result.out


def follow(lake, page, heading, block=0):
    """Runs the commands in a block under a heading. In a transcript, they start with `$`."""
    commands = re.findall(r"^(?:\$ )?(lakepact .*)$", snippets(page, heading, lake)[block], re.MULTILINE)
    assert commands, heading
    for command in commands:
        run(lake, command)


def assert_prints(lake, command, output):
    """In a terminal, warnings come between the other lines. They go to standard error."""
    varying = r"\d{4}-\d\d-\d\dT[\d:.]+Z|(?:(?<=Plan )|(?<=Plan: ))[0-9a-f]{12}"
    result = lake.cli(*shlex.split(command, comments=True)[1:])
    shown, out, err = (re.sub(varying, "...", text).splitlines() for text in (output, result.out, result.err))
    warnings = [line for line in shown if ": warning: " in line]
    expected = (0, [line for line in shown if line not in warnings], warnings)
    assert (result.status, out, err) == expected, result.out + result.err


def follow_transcript(lake, page, heading, block=0):
    """Runs the commands in a transcript, and compares what each prints."""
    entries = snippets(page, heading, lake)[block].split("$ ")[1:]
    assert entries, heading
    for entry in entries:
        command, _, output = entry.partition("\n")
        assert_prints(lake, command, output)


def prose(path):
    """Returns a page's text without its code blocks."""
    return "".join(path.read_text(encoding="utf-8").split("```")[::2])


def anchors(path):
    """Returns the anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
