"""The report files, read by a real browser and by parsers that are not savecheck's."""

import json
import os
import pty
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import pytest
import tomllib
from gate_support import CHECKOUT, IN_PLACE, LOAD, QUICK, RENAME, call, judge, program, report
from jsonschema import Draft202012Validator
from markdown_it import MarkdownIt
from playwright.sync_api import Browser, Page, sync_playwright

MARKUP = "<img src=x onerror=alert(1)>]]>&amp;'\"$(touch pwned)[a](b)*c*|```"
RAW = MARKUP.encode() + b"\x1b[2J\x07\r\n\xff\xe2\x80\xae."
SHOWN = MARKUP + r"\x1b[2J\x07\r\n\xff\u{202e}."
HOSTILE = f"""
import os
RAW = {RAW!r}
def state(version): return bytes([version]) * 5000
def shout():
    os.write(2, b"Error: </pre></details>\\n```\\n<script>Error: " + RAW[:-7] + b"\\xff")
    os._exit(1)
def save(state, dir):
    try:
        (dir / os.fsdecode(RAW)).write_bytes(state)  # </small><script>alert(1)</script>
    except OSError:
        shout()
def load(dir):
    data = (dir / os.fsdecode(RAW)).read_bytes()
    return data if len(data) == 5000 else shout()
"""
CONTRASTS = """() => {
  const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((part) => part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4)
    .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  return [...document.querySelectorAll("body, body *")].map((element) =>
    [luminance(getComputedStyle(element).color), luminance(behind(element))]);
}"""


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


def visit(browser: Browser, out: Path, scheme: Literal["light", "dark"] = "light") -> Page:
    page = browser.new_page(color_scheme=scheme, offline=True)
    requests: list[str] = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((out / "report.html").resolve().as_uri())
    assert len(requests) == 1, requests
    return page


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_says_everything_in_words(
    browser: Browser, scheme: Literal["light", "dark"]
) -> None:
    judge(RENAME, "--depth=quick", "--faults=kill,power", status=1)
    page = visit(browser, Path("savecheck-out"), scheme)
    assert page.locator("h1").inner_text() == "FAIL run"
    kill, power = (row.locator("td") for row in page.locator(".grid tbody tr").all())
    assert kill.all_inner_texts()[1:] == ["-", "✓ held", "✓ held", "-", "-", "✓ held"]
    assert power.all_inner_texts()[2:5] == ["✗ BROKEN"] * 3
    steps = page.locator(".timeline tbody tr").all_inner_texts()
    assert steps[0].startswith("create <temp>\t✓ safe")
    assert steps[-1].startswith("the save has returned\t✗ wrong data")

    power.nth(3).locator("a").click()
    finding = page.locator("article:target").inner_text()
    for words in ["model is renamed into place", "fsync the temp file first", "◀ lost", "◀ fault"]:
        assert words in finding
    call("sh", "-c", page.locator("article:target .replay").first.inner_text(), status=1)

    luminances = page.evaluate(CONTRASTS)
    text, background = luminances[0]
    assert (text > background) == (scheme == "dark")
    assert min(max(pair) / min(pair) for pair in luminances) >= 4.5
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def run_hostile() -> tuple[str, Path]:
    """With hostile text in a file name, messages, a source line, the name and the out folder."""
    Path("hostile.py").write_text(HOSTILE)
    out = Path(os.fsdecode(RAW))
    name = f"--name={MARKUP}\x1b[2J\n# big"
    return call("savecheck", "run", "hostile.py", *QUICK, name, "--out", out, status=1), out


def test_hostile_text_stays_text_in_the_page(browser: Browser) -> None:
    page = visit(browser, run_hostile()[1])
    assert page.locator("img, script").count() == 0
    assert page.locator("h1").inner_text() == f"FAIL {MARKUP}\\x1b[2J\\n# big"
    assert page.locator("h3 code").first.inner_text() == SHOWN
    assert "</pre></details>\n```\n<script>" in page.locator("dd pre").first.inner_text()


def test_hostile_text_stays_text_everywhere_else() -> None:
    terminal, out = run_hostile()
    files = [file.read_bytes().decode() for file in out.iterdir() if file.is_file()]
    assert len(files) == 4
    for text in [terminal, *files]:
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text)
    assert SHOWN in terminal

    failure = ElementTree.parse(out / "junit.xml").find(".//failure")
    assert failure is not None
    assert SHOWN in failure.attrib["message"]
    assert f"<script>Error: {MARKUP}" in (failure.text or "")

    blocks = MarkdownIt("commonmark").enable("table").parse((out / "summary.md").read_text())
    inline = [token for block in blocks for token in block.children or []]
    assert {token.type for token in inline} <= {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert SHOWN in [token.content for token in inline if token.type == "code_inline"]
    html = "".join(block.content for block in blocks if block.type == "html_block")
    assert set(re.findall(r"</?(\w+)", html)) == {"details", "summary"}
    assert [block.tag for block in blocks if block.type == "heading_open"] == ["h2", "h3"]

    findings = report(out)["scenarios"][0]["findings"]
    replay = next(finding["replay"] for finding in findings if finding["fault"] == "kill")
    assert replay in terminal
    for shell in ["sh", "bash"]:
        assert "still there" in call(shell, "-c", f"{replay} --extract {shell}", status=1)
        assert os.listdir(shell.encode()) == [RAW]
    assert not Path("pwned").exists()
    assert SHOWN in call("savecheck", "diff", out, out)


def junit_counts() -> list[int]:
    root = ElementTree.parse("savecheck-out/junit.xml").getroot()
    assert set(root.attrib) <= {"name", "time", "tests", "failures", "errors"}, "Jenkins refuses it"
    assert all("skipped" in suite.attrib for suite in root)
    return [len(root.findall(f".//{kind}")) for kind in ["failure", "error", "skipped"]]


def test_junit_agrees_with_the_exit_status() -> None:
    judge(IN_PLACE, "--faults=kill", status=1)
    assert junit_counts() == [2, 0, 0]
    Path("savecheck-out/report.json").rename("known.json")
    judge(IN_PLACE, "--faults=kill", "--baseline=known.json", status=0)
    assert junit_counts() == [0, 0, 2]
    judge(RENAME, "--faults=kill", "--require=durable", status=3)
    assert junit_counts() == [0, 1, 0]
    judge("false", status=2)
    assert junit_counts() == [0, 1, 0]
    assert "could not be run" in Path("savecheck-out/summary.md").read_text()
    assert "NOT RUN" in Path("savecheck-out/report.html").read_text()


def validator(name: str) -> Any:
    schema = json.loads((CHECKOUT / f"schemas/{name}.schema.json").read_bytes())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_real_reports_fit_their_schema() -> None:
    schema = validator("report")
    judge(IN_PLACE, "--depth=quick", "--out=all", status=1)
    judge(RENAME, *QUICK, "--baseline=all", "--shard=1/2", "--out=shard", status=0)
    judge("false", "--out=error", status=2)
    for folder in ["all", "shard", "error", f"{CHECKOUT}/tests/samples/format-1"]:
        schema.validate(report(folder))
    wrong = report("all")
    wrong["scenarios"][0]["guarantees"]["atomic"] = "fine"
    assert not schema.is_valid(wrong)
    assert not schema.is_valid({**report("all"), "format": 2})


def test_real_scenario_files_fit_their_schema() -> None:
    schema = validator("scenario")
    files = [CHECKOUT / "src/starters/scenario.toml", *CHECKOUT.glob("tests/samples/*/*.toml")]
    files += CHECKOUT.glob("scenarios/*/*.toml")
    for file in files:
        schema.validate(tomllib.loads(file.read_text()))
    schema.validate({"faults": "enospc, kill", "timeout": 1.5, "cumulative": True, "shard": "1/2"})
    for wrong in [{"fault": ["kill"]}, {"faults": ["fire"]}, {"depth": 3}, {"save": 1}]:
        assert not schema.is_valid(wrong), wrong


def on_a_terminal(**env: str) -> bytes:
    screen, terminal = pty.openpty()
    argv = ["timeout", "300", "savecheck", "run", "--save", IN_PLACE, "--load", LOAD, *QUICK]
    env = {"PATH": os.environ["PATH"], "TERM": "xterm", **env}
    shown = b""
    with subprocess.Popen(argv, stdout=terminal, stderr=terminal, env=env) as process:
        os.close(terminal)
        # Linux ends a terminal's output with EIO.
        with open(screen, "rb", buffering=0) as output, pytest.raises(OSError):
            while True:
                shown += output.read(4096)
    assert process.returncode == 1, shown
    return shown


def test_colour_is_only_for_a_terminal_that_wants_it() -> None:
    colour = re.compile(rb"\x1b\[[0-9;]*m")
    assert colour.search(on_a_terminal())
    assert not any(b"\x1b" in file.read_bytes() for file in Path("savecheck-out").glob("*.*"))
    assert not colour.search(on_a_terminal(NO_COLOR="1", CLICOLOR_FORCE="1"))
    piped = judge(IN_PLACE, *QUICK, status=1)
    assert piped.startswith("run: running without faults\n")
    assert not re.search("[\x1b\r]", piped)
