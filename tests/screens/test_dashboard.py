"""The page of `--ui`, in headless Chromium, against the real binary."""

import json
import os
import re
import signal
import socket
import subprocess
from itertools import pairwise

import pytest
from dashboard import DEADLINE, boxes, figure, metric, photograph, probes, send
from playwright.sync_api import expect

# Under `adaptive`, decoders share the work evenly only when there is enough for all.
FLAT_OUT = 10**9
COUNT = "SELECT region, COUNT(*) FROM requests GROUP BY region;"


def requests(hot=0.9, partitions=8, rate=1000):
    """A table that outlasts any test. It is bounded, so its splits' shares hold however slow the machine is."""
    batch = "64kb" if rate == FLAT_OUT else "512b"
    return f"""
        SET 'parallelism.default' = '4';
        SET 'table.exec.scan.batch-size' = '{batch}';
        CREATE TABLE requests (region INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH (
          'connector' = 'datagen', 'rows-per-second' = '{rate}', 'seed' = '1', 'partitions' = '{partitions}',
          'hot-partition-share' = '{hot}', 'fields.region.min' = '1', 'fields.region.max' = '5',
          'number-of-rows' = '10000000000');
    """


def heights(page, verdict):
    """Waits for a verdict, and returns the columns of splits and of decoders as they were then drawn.

    Each is its height on the screen, as a share of all splits' together.
    """
    drawn = page.wait_for_function(
        """verdict => new RegExp(verdict).test(document.querySelector(".verdict")?.textContent) &&
          [".splits", ".decoders"].map(side =>
            [...document.querySelectorAll(`${side} .bar`)].map(bar => bar.getBoundingClientRect().height))""",
        arg=verdict,
    )
    splits, decoders = drawn.json_value()
    return [[height / sum(splits) for height in side] for side in (splits, decoders)]


def test_skew_that_reaches_an_idle_decoder_is_no_alarm_and_has_a_remedy(run, page, clicks):
    watched = clicks(hot=0.74, rows=2000).replace("WITH (", "WITH ('source.monitor-interval' = '1 s', ")
    run(watched + "SELECT COUNT(*) FROM clicks;", "--set", "table.exec.scan.shuffle=forward", "--set", "parallelism.default=2")
    verdict = r"Uneven, at no cost now.*'partition-0.json' has 7\d%.*decoder . has 7\d%.*shuffle' = 'adaptive'"
    splits, decoders = heights(page, verdict)
    assert sorted(splits) == pytest.approx([0.09, 0.09, 0.09, 0.74], abs=0.03)
    assert sorted(decoders) == pytest.approx([0.26, 0.74], abs=0.03)
    expect(page.locator(".verdict.plain")).to_be_visible()
    expect(page.locator(".column.hot")).to_have_count(1)
    expect(page.locator(".stage h3").first).to_contain_text("decode clicks")


def test_under_adaptive_the_skew_is_absorbed(run, page):
    run(requests(rate=FLAT_OUT) + COUNT)
    splits, decoders = heights(page, r"Skew absorbed.*partition 0. has (89|90|91)%")
    assert splits[0] == pytest.approx(0.9, abs=0.03)
    assert len(decoders) == 4 and max(decoders) < 0.4
    assert sum(decoders) == pytest.approx(1, abs=0.03)
    expect(page.locator(".exchange")).to_contain_text(["adaptive", "hash(region)", "gather"])


def test_even_input_is_called_even(run, page):
    run(requests(hot=0.125, rate=FLAT_OUT) + COUNT)
    splits, _ = heights(page, r"Even load.*No split has more than 1[34]%")
    assert splits == pytest.approx([0.125] * 8, abs=0.03)
    expect(page.locator(".column.hot")).to_have_count(0)


def test_a_large_job_stays_readable_on_a_desktop_and_on_a_phone(run, page):
    name = "requests_of_the_storefront_in_all_regions_before_any_cleaning"
    script = requests(hot=0.5, partitions=300) + "SELECT MOD(region, 2) + region, COUNT(*) FROM requests GROUP BY MOD(region, 2) + region;"
    run(script.replace("requests", name).replace("'4'", "'200'"), "--set", "table.exec.scan.shuffle=global")
    expect(page.locator(".splits")).to_contain_text("300 splits")
    expect(page.locator(".verdict")).to_contain_text("'partition 0'")
    expect(page.locator(".caption")).to_contain_text(re.compile("Not shown: 236 splits.*is decoder 0\\."))
    photograph(page, "large")
    for width in [1280, 380]:
        page.set_viewport_size({"width": width, "height": 800})
        expect(page.locator(".graph" if width > 600 else ".stage-list")).to_contain_text(f"decode {name}")
        assert page.locator(".decoders .column").count() == 200
        # The hot split reaches its share only some time after each of the others has given its first batch.
        page.wait_for_function("""() => [".splits", ".decoders"].every(side => {
          const bar = document.querySelector(`${side} .tallest .bar`).getBoundingClientRect();
          return bar.width >= 5 && bar.height > 50;
        })""")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        cut = "parts => parts.filter(part => part.scrollWidth > part.clientWidth + 1 && part.clientWidth).length"
        assert page.locator("h1, h2, .stage, .stage *, .tile *, .exchange").evaluate_all(cut) == 0
    gaps = [below["top"] - above["bottom"] for above, below in pairwise(boxes(page, ".stage"))]
    assert gaps and all(0 < gap < 20 for gap in gaps), gaps


def test_more_than_six_tabs_follow_a_job_to_its_end(run, page):
    process = run("""
        CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv');
        SELECT SUM(n) FROM t;
    """)
    tabs = [page] + [page.context.new_page() for _ in range(6)]
    for tab in tabs[1:]:
        tab.goto(page.url)
    for tab in tabs:
        expect(tab.locator(".state")).to_contain_text("running")
    process.stdin.write(b"12\n")
    process.stdin.flush()
    expect(tabs[-1].locator("summary").first).to_contain_text("3 B read")
    assert tabs[-1].get_by_role("status").text_content() == ""
    process.stdin.close()
    for tab in tabs:
        expect(tab.get_by_role("status")).to_contain_text("The job has finished")


def test_idle_connections_are_limited_and_lock_no_probe_out(run, page):
    run(requests() + COUNT)
    host, port = page.url.split("/")[2].split(":")
    idle = [socket.create_connection((host, int(port)), timeout=DEADLINE) for _ in range(100)]
    assert [connection.recv(1) for connection in idle[:36]] == [b""] * 36
    assert probes(page) == [200, 200]
    for connection in idle:
        connection.close()


def test_jobs_that_run_side_by_side_link_to_each_other(run, page):
    tables = "".join(
        f"CREATE TABLE {name} (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '10');"
        f"SET 'pipeline.name' = 'copy {name}'; CREATE TABLE of_{name} WITH ('connector' = 'blackhole') AS SELECT * FROM {name};"
        for name in ["one", "two"]
    )
    run(tables)
    expect(page.locator("header")).to_contain_text(re.compile("copy two.*job 2 of 2"))
    assert metric(page, "job_state", state="running", job_number=1, pipeline_name="copy one") == [1]
    page.get_by_role("link", name="Show job 1").click()
    expect(page.locator(".scan h2")).to_have_text("Scan of one")
    expect(page.get_by_role("link", name="Show job 2")).to_be_visible()


def test_a_join_with_two_sinks_is_drawn_as_a_graph(run, page):
    run(
        requests()
        + """
        CREATE TABLE regions (id INT) WITH ('connector' = 'datagen',
          'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '5');
        CREATE TABLE joined (id INT) WITH ('connector' = 'blackhole');
        CREATE TABLE counted (region INT, n BIGINT) WITH ('connector' = 'blackhole');
        EXECUTE STATEMENT SET BEGIN
          INSERT INTO joined SELECT id FROM requests JOIN regions ON region = id;
          INSERT INTO counted SELECT region, COUNT(*) FROM requests GROUP BY region;
        END;
        """
    )
    expect(page.locator(".scan h2")).to_have_text(["Scan of requests", "Scan of regions"])
    expect(page.locator(".exchange", has_text="hash(id)")).to_be_visible()
    stages = {box["name"]: box for box in boxes(page, ".stage")}
    for before, after in [("decode requests", "join"), ("decode regions", "join"), ("join", "write joined")]:
        assert stages[before]["right"] < stages[after]["left"]
    one, other = stages["write joined"], stages["write counted"]
    assert one["x"] != other["x"] or abs(one["y"] - other["y"]) > one["height"]


def test_a_job_on_workers_shows_them_and_its_checkpoints(run, page, tmp_path):
    checkpoints = f"""
        SET 'execution.checkpointing.dir' = '{tmp_path / "checkpoints"}';
        SET 'execution.checkpointing.interval' = '300 ms';
    """
    process = run(checkpoints + requests() + COUNT, "--local-workers", "2")
    expect(page.locator(".verdict")).to_contain_text(re.compile("partition 0. has (89|90|91)%"))
    expect(figure(page, "Checkpoints")).to_have_text(re.compile(r"^[1-9]\d*$"))
    expect(figure(page, "Watermark")).to_have_text(re.compile(r"\d\d:\d\d:\d\d"))
    page.get_by_text("on 2 workers").click()
    expect(page.locator("#tasks tbody tr").first).to_contain_text("127.0.0.1:")

    process.send_signal(signal.SIGINT)
    expect(page.get_by_role("status")).to_contain_text("The job was stopped")
    assert process.wait(DEADLINE) == 0


def test_a_stalled_sink_shows_as_backpressure(run, page):
    process = run(
        requests()
        + "CREATE TABLE console (region INT, ts TIMESTAMP(3)) WITH ('connector' = 'print');"
        + "INSERT INTO console SELECT * FROM requests;",
        "--set",
        "table.exec.exchange.output-buffer-size=8kb",
        stdout=subprocess.PIPE,
    )
    expect(figure(page, "Backpressure")).to_have_text(re.compile(r"^([5-9]\d|100)%"))
    expect(page.locator(".stage", has_text="read requests")).to_contain_text(re.compile(r"blocked([5-9]\d|100)%"))
    expect(page.locator(".graph")).to_contain_text(re.compile(r"output buffers[1-9]"))
    process.stdout.close()


def test_lost_rows_are_counted_and_names_stay_text_and_secrets_stay_home(run, page, tmp_path):
    name = '<img src=x onerror="document.title=1">'
    feed = tmp_path / "feed"
    feed.mkdir()
    process = run(f"""
        SET 's3.access-key' = 'hush-access';
        SET 's3.secret-key' = 'hush-password';
        CREATE TABLE `{name}` (ts TIMESTAMP(3), n INT, WATERMARK FOR ts AS ts) WITH (
          'connector' = 'filesystem', 'path' = 'feed', 'format' = 'json',
          'json.ignore-parse-errors' = 'true', 'source.monitor-interval' = '100 ms');
        CREATE TABLE sums (n INT) WITH ('connector' = 'print', 'print-identifier' = 'hush-option');
        INSERT INTO sums SELECT SUM(n) FROM TUMBLE(TABLE `{name}`, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
        WHERE CAST(ts AS STRING) <> 'hush-literal' GROUP BY window_start, window_end;
    """)
    rows = [("12:00", 1), ("12:05", "hush-record"), ("11:00", 1), ("11:30", 1)]
    send(feed, "<script>.json", [{"ts": f"2026-01-01 {clock}:00", "n": n} for clock, n in rows])
    expect(figure(page, "Late rows")).to_have_text("2")
    expect(figure(page, "Bad records")).to_have_text("1")
    expect(page.locator(".notes")).to_contain_text(f"dropped 2 late rows of table '{name}'")
    expect(page.locator(".scan h2")).to_have_text(f"Scan of {name}")
    expect(page.locator(".splits .label")).to_have_text("<script>.json")
    expect(page.locator("main img, main script")).to_have_count(0)

    frame = page.evaluate("new Promise(done => new EventSource('events').onmessage = event => done(event.data))")
    metrics = page.request.get(page.url + "metrics").text()
    assert 'evenkeel_late_rows_total{job_number="1"} 2\n' in metrics
    assert json.loads(frame)["snapshot"]["bad_records"] == 1
    assert "hush" not in frame + metrics + page.content()

    process.kill()
    expect(page.get_by_role("status")).to_contain_text("The process is gone")
    expect(figure(page, "Late rows")).to_have_text("2")


@pytest.mark.parametrize(("last", "ending"), [(b"2\n", "The job has finished"), (b"hush\n", "The job has failed")])
def test_it_follows_each_job_and_says_how_the_last_ended(run, page, tmp_path, last, ending):
    os.mkfifo(tmp_path / "pipe")
    process = run("""
        CREATE TABLE first (n INT) WITH ('connector' = 'filesystem', 'path' = 'pipe', 'format' = 'csv');
        CREATE TABLE later (n INT) WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv');
        SELECT SUM(n) FROM first;
        SELECT SUM(n) FROM later;
    """)
    expect(page.locator("header")).to_contain_text("job 1 of 2")
    expect(page.locator(".scan h2")).to_have_text("Scan of first")
    (tmp_path / "pipe").write_text("1\n")
    expect(page.locator("header")).to_contain_text("job 2 of 2")
    process.communicate(b"1\n" + last, timeout=DEADLINE)
    expect(page.get_by_role("status")).to_contain_text(ending)
    expect(page.locator(".scan h2")).to_have_text("Scan of later")
    assert "hush" not in page.content()


def test_a_busy_port_stops_the_script_before_its_first_job(run, page, evenkeel, tmp_path):
    run(requests() + COUNT)
    (tmp_path / "second.sql").write_text("SELECT 1;")
    address = page.url.split("/")[2]
    command = [evenkeel, "run", tmp_path / "second.sql", "--ui", address]
    second = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, check=False)
    assert (second.returncode, second.stdout) == (1, "")
    assert f"cannot serve the dashboard on '{address}'" in second.stderr
