"""Runs a script with `--ui`, and reads its page in headless Chromium."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

DEADLINE = int(os.environ.get("DEADLINE", "120"))
# Without these, Chromium calls its maker's hosts.
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=DEADLINE * 1000)


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium")
    assert path, "these tests need `chromium` on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A page, whose test fails if it logs an error of its own or asks another origin for anything."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, reduced_motion="reduce")
    page = context.new_page()
    page.set_default_timeout(DEADLINE * 1000)
    errors, asked = [], []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: asked.append((request.url, request.is_navigation_request())))
    yield page
    context.close()
    # To lose its connection is what a page does when the process ends.
    assert [error for error in errors if "net::ERR_" not in error] == []
    origins = tuple(url for url, is_opened in asked if is_opened)
    assert [url for url, _ in asked if not url.startswith(origins)] == []


@pytest.fixture
def run(evenkeel, page, tmp_path):
    """Runs a script with `--ui`, opens the page, and returns the process."""
    started = []

    def start(script, *flags, stdout=subprocess.DEVNULL, state="running"):
        (tmp_path / "job.sql").write_text(script)
        log = tmp_path / "stderr"
        with log.open("w") as stderr:
            command = [evenkeel, "run", tmp_path / "job.sql", "--ui", "127.0.0.1:0", *flags]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr)
        started.append(process)
        end = time.monotonic() + DEADLINE
        while not (found := re.search(r"the dashboard is at (\S+)\n", log.read_text())):
            assert process.poll() is None and time.monotonic() < end, log.read_text()
            time.sleep(0.05)
        page.goto(found[1])
        expect(page.locator(".state")).to_contain_text(state)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdin.close()


def figure(page, name):
    return page.get_by_role("group", name=name).locator("b")


def tile(page, name):
    return page.get_by_role("group", name=name)


def boxes(page, selector):
    """The matching elements' places, and the `name` of each stage.

    One call reads all, since a redraw between two calls can replace or move them.
    """
    return page.evaluate(
        """selector => [...document.querySelectorAll(selector)].map(element =>
          ({ ...element.getBoundingClientRect().toJSON(), name: element.querySelector("h3 span")?.textContent }))""",
        selector,
    )


def metric(page, name, **labels):
    """The values of a metric's series that have these labels."""
    lines = page.request.get(page.url + "metrics").text().splitlines()
    wanted = [f'{label}="{value}"' for label, value in labels.items()]
    own = [line for line in lines if line.startswith(f"evenkeel_{name}{{") and all(part in line for part in wanted)]
    return [float(line.split()[-1]) for line in own]


def probes(page):
    return [page.request.get(page.url + probe).status for probe in ("healthz", "readyz")]


def photograph(page, name):
    """If SCREENSHOTS names a folder, saves the page there for a desktop and a phone, in light and dark."""
    if folder := os.environ.get("SCREENSHOTS"):
        size = page.viewport_size
        for device, width in [("desktop", 1280), ("phone", 380)]:
            for scheme in ["dark", "light"]:
                page.set_viewport_size({"width": width, "height": 800})
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=Path(folder, f"{name}-{device}-{scheme}.png"), full_page=True)
        page.set_viewport_size(size)


def send(folder, name, rows):
    """Makes a file appear whole in a watched folder."""
    (folder / ".draft").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / ".draft").rename(folder / name)
