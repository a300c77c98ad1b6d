"""That the page and `/metrics` tell the truth about a job: in one process, on workers, and on Kafka."""

import json
import os
import re
import socket
import subprocess
import uuid

import pytest
from dashboard import DEADLINE, boxes, figure, metric, photograph, probes, send, tile
from playwright.sync_api import expect

PLACES = ["here", "workers", pytest.param("kafka", marks=pytest.mark.kafka)]
COLUMNS = "(ts TIMESTAMP(3), url STRING, n INT, WATERMARK FOR ts AS ts)"
KAFKA = f"""'connector' = 'kafka', 'properties.bootstrap.servers' = '127.0.0.1:{os.environ.get("KAFKA_PORT", "9092")}',
    'scan.startup.mode' = 'earliest-offset'"""


def flags(place):
    return ["--set", "parallelism.default=2"] + (["--local-workers", "2"] if place == "workers" else [])


class Folders:
    """Two watched folders, of which `quiet` starts empty."""

    holder, table, first_watermark = "table 'quiet', which has no split yet", "quiet", "None"

    def __init__(self, folder):
        self.folder, self.script = folder, ""
        for name in ["busy", "quiet"]:
            (folder / name).mkdir()
            self.script += f"""CREATE TABLE {name} {COLUMNS} WITH ('connector' = 'filesystem', 'path' = '{name}',
                'format' = 'json', 'source.monitor-interval' = '100 ms');"""
        self.script += "CREATE VIEW events AS SELECT * FROM busy UNION ALL SELECT * FROM quiet;"

    def send(self, name, rows):
        send(self.folder / name, f"{uuid.uuid4()}.json", rows)


class Topics:
    """One table over two topics, of which `quiet` starts with one early row."""

    table, first_watermark = "events", "11:00:00"

    def __init__(self, folder, evenkeel):
        self.folder, self.evenkeel, self.prefix = folder, evenkeel, uuid.uuid4().hex[:8]
        self.holder = f"table 'events', split '{self.prefix}-quiet-0'"
        self.script = f"""CREATE TABLE events {COLUMNS}
            WITH ({KAFKA}, 'topic' = '{self.prefix}-busy;{self.prefix}-quiet', 'format' = 'json');"""
        self.send("quiet", [{"ts": "2026-01-01 11:00:00", "url": "/", "n": 1}])

    def send(self, name, rows):
        (self.folder / "send.sql").write_text(f"""
            CREATE TABLE lines (line STRING) WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'raw');
            CREATE TABLE topic (line STRING) WITH ({KAFKA}, 'topic' = '{self.prefix}-{name}', 'format' = 'raw');
            INSERT INTO topic SELECT * FROM lines;""")
        text = "".join(json.dumps(row) + "\n" for row in rows)
        subprocess.run([self.evenkeel, "run", self.folder / "send.sql"], input=text, text=True, check=True)


def visits(clock):
    """500 rows at one time, of which 60% have one URL."""
    return [{"ts": f"2026-01-01 {clock}", "url": "/hush" if n % 5 < 3 else f"/{n}", "n": n} for n in range(500)]


@pytest.mark.parametrize("place", PLACES)
def test_a_job_is_held_by_a_silent_input_and_resumes_and_fails(run, page, evenkeel, tmp_path, place):
    feed = Topics(tmp_path, evenkeel) if place == "kafka" else Folders(tmp_path)
    script = f"""
        SET 'pipeline.name' = 'visits'; SET 'execution.checkpointing.dir' = 'saved';
        {feed.script}
        CREATE TABLE hits (url STRING, total INT) WITH ('connector' = 'blackhole');
        INSERT INTO hits SELECT url, SUM(n) FROM TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' DAY)
        GROUP BY url, window_start, window_end;"""
    feed.send("busy", visits("12:00:00"))
    process = run(script, *flags(place))
    assert probes(page) == [200, 200]

    stuck = f"other input has reached 2026-01-01 12:00:00. Its results wait for {feed.holder}."
    stuck += " If it may be silent, set 'table.exec.source.idle-timeout'."
    expect(page.locator(".note.stuck")).to_contain_text(stuck)
    expect(figure(page, "Watermark")).to_have_text(feed.first_watermark)
    expect(tile(page, "Watermark")).to_contain_text(feed.holder)
    assert metric(page, "job_watermark_stuck", pipeline_name="visits") == [1]
    assert metric(page, "scan_holds_watermark", table=feed.table) == [1]

    note = page.locator(".note.hot-key").text_content()
    found = re.search(r"Stage (\d) \(windowaggregate\), task (\d): one value of \(url\) has about 60%", note)
    assert found and "costs nothing" in note, note
    assert metric(page, "task_hot_key_ratio", stage=found[1], task=found[2]) == [pytest.approx(0.6, abs=0.01)]
    frame = page.evaluate("new Promise(done => new EventSource('events').onmessage = event => done(event.data))")
    assert "hush" not in frame + page.request.get(page.url + "metrics").text()

    window = page.locator(".stage", has_text="windowaggregate")
    expect(window).to_contain_text(re.compile(r"state in memory[\d.]+ kBstate on disk0 B"))
    assert metric(page, "state_bytes", stage=found[1], location="memory")[0] > 1000
    assert metric(page, "job_resumed") == [0] and "resumed" not in page.locator("header").text_content()
    photograph(page, f"stuck-{place}")
    process.terminate()
    assert process.wait(DEADLINE) == 0

    run(script, *flags(place), "--set", "table.exec.hot-keys=values")
    expect(page.locator("header")).to_contain_text(re.compile(r"visits.*resumed from checkpoint \d"))
    assert metric(page, "job_resumed") == [1]
    feed.send("busy", visits("12:10:00"))
    feed.send("quiet", visits("12:05:00"))
    expect(figure(page, "Watermark")).to_have_text("12:05:00")
    expect(page.locator(".note.stuck")).to_have_count(0)
    expect(page.locator(".note.hot-key")).to_contain_text("url = '/hush' has about")
    assert "hush" not in page.request.get(page.url + "metrics").text()
    photograph(page, f"resumed-{place}")

    feed.send("busy", [{"ts": "2026-01-01 12:11:00", "url": "/", "n": "private"}])
    failure = r"The job has failed in stage 2 \(decode (busy|events)\)\. A bad record could not be decoded\."
    expect(page.get_by_role("status")).to_contain_text(re.compile(failure))
    expect(page.locator(".stage.failed h3")).to_contain_text("decode")
    expect(page.locator(".verdict.good")).to_have_count(0)
    assert "private" not in page.content() and "waits" not in tile(page, "Watermark").text_content()
    photograph(page, f"failed-{place}")


def test_only_an_operator_that_waits_for_the_watermark_can_be_stuck(run, page, tmp_path):
    first = "SELECT n FROM (SELECT n, ROW_NUMBER() OVER (PARTITION BY url ORDER BY ts {}) r FROM events) WHERE r = 1"
    waiting = [
        "SELECT n FROM events ORDER BY ts",
        "SELECT SUM(n) OVER (ORDER BY ts) FROM events",
        "SELECT SUM(n) FROM events GROUP BY SESSION(ts, INTERVAL '1' MINUTE)",
        "SELECT a.n FROM busy a LEFT JOIN quiet b ON a.url = b.url AND a.ts = b.ts",
        "SELECT m FROM events MATCH_RECOGNIZE (ORDER BY ts MEASURES a.n AS m PATTERN (a) DEFINE a AS n > 0)",
        first.format("ASC"),
    ]
    others = [
        first.format("DESC"),
        "SELECT SUM(n) OVER (ORDER BY clock) FROM (SELECT n, PROCTIME() AS clock FROM events)",
        "SELECT SUM(n) FROM events GROUP BY url",
    ]
    feed = Folders(tmp_path)
    feed.send("busy", visits("12:00:00")[:5])
    # Those that must not be stuck start first, so they have had the time for it.
    inserts = "".join(f"INSERT INTO sink {query};" for query in others + waiting)
    script = f"{feed.script} CREATE TABLE sink (n INT) WITH ('connector' = 'blackhole'); {inserts}"
    run(script, "--set", "parallelism.default=1", "--set", "table.exec.source.idle-timeout=1h")
    expect(page.locator("header")).to_contain_text("job 9 of 9")
    expect(page.locator(".note.stuck")).to_contain_text("They go on once it has been silent for 3600 s.")
    assert metric(page, "job_watermark_stuck") == [0] * len(others) + [1] * len(waiting)


@pytest.mark.parametrize("place", PLACES)
def test_a_job_that_falls_behind_says_so_and_what_to_set(run, page, evenkeel, tmp_path, place):
    """A hot split comes faster than its one decoder can hash it."""
    source = """(n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '5000', 'partitions' = '2',
        'hot-partition-share' = '0.9999', 'scan.batch-size' = '100b')"""
    writer = None
    if place == "kafka":
        hot, cold = (f"{uuid.uuid4().hex[:8]}-{name}" for name in ["hot", "cold"])
        sink = f"(n INT) WITH ({KAFKA}, 'format' = 'csv', 'scan.batch-size' = '100b', 'topic' = '{{}}')".format
        (tmp_path / "write.sql").write_text(f"""
            CREATE TABLE t {source}; CREATE TABLE hot {sink(hot)}; CREATE TABLE cold {sink(cold)};
            INSERT INTO cold VALUES (1); INSERT INTO hot VALUES (1); SELECT 'written'; INSERT INTO hot SELECT * FROM t;""")
        writer = subprocess.Popen([evenkeel, "run", tmp_path / "write.sql"], stdout=subprocess.PIPE)
        writer.stdout.readline()
        source = sink(f"{hot};{cold}")
    try:
        script = f"CREATE TABLE t {source}; SELECT MAX(SHA2(REPEAT(CAST(n AS STRING), 20000), 512)) FROM t;"
        run(script, *flags(place), "--set", "table.exec.scan.shuffle=forward")
        behind = r"The backlog is [\d.]+k records.*grows by [\d.]+k records a second. The slowest stage is 1 \(decode t\)"
        expect(page.locator(".note.behind")).to_contain_text(re.compile(behind))
        expect(tile(page, "Backlog")).to_contain_text(re.compile(r"k recordsgrowing"))
        expect(figure(page, "Backpressure")).to_have_text(re.compile(r"Building|^([5-9]\d|100)%"))
        assert metric(page, "job_backlog_growing") == [1] and metric(page, "job_backlog_records")[0] > 5000
        expect(page.locator(".verdict.bad")).to_contain_text(re.compile("Skew slows the job.*shuffle' = 'adaptive'"))
        expect(page.locator(".decoders .hot")).to_have_count(1)
        assert metric(page, "scan_skew_costly") == [1]
        photograph(page, f"behind-{place}")
    finally:
        if writer:
            writer.kill()
            writer.wait()


def test_a_hot_key_that_limits_a_join_is_an_alarm(run, page):
    run("""SET 'parallelism.default' = '2'; SET 'table.exec.scan.batch-size' = '1kb';
        CREATE TABLE t (n INT, k AS IF(n < 990, 0, n)) WITH ('connector' = 'datagen', 'rows-per-second' = '5000',
          'fields.n.min' = '0', 'fields.n.max' = '999');
        SELECT MAX(SHA2(REPEAT(name || CAST(n AS STRING), 20000), 512))
        FROM t JOIN (VALUES (0, 'zero'), (-1, 'none')) v(id, name) ON k = id;""")
    alarm = r"\(join\), task \d: one value of \(k\) has about (9\d|100)%.*limits the job.*BROADCAST"
    expect(page.locator(".note.hot-key.bad")).to_contain_text(re.compile(alarm))
    expect(page.locator(".stage.bottleneck")).to_contain_text(re.compile(r"join.*hot key(9\d|100)% in task \d"))
    assert metric(page, "task_hot_key_costly") == [1]
    assert max(box["height"] for box in boxes(page, ".exchange.raw")) < 20
    photograph(page, "hot-key")


def test_rows_that_were_read_and_wait_in_buffers_are_backlog(run, page):
    """Nothing reads the output, and the buffers are far from full, so the source has no lag."""
    run(
        """CREATE TABLE t (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '5000');
        CREATE TABLE console (n BIGINT) WITH ('connector' = 'print');
        INSERT INTO console SELECT * FROM t;""",
        stdout=subprocess.PIPE,
    )
    expect(tile(page, "Backlog")).to_contain_text(re.compile(r"\d\d[\d.]*k recordsgrowing, [\d.]+ [kM]B in buffers"))
    assert metric(page, "scan_lag_records")[0] < 5000 < metric(page, "scan_backlog_records")[0]


def test_state_that_has_spilled_is_shown_on_disk(run, page):
    run("""SET 'table.exec.state.memory-limit' = '1mb'; SET 'parallelism.default' = '1';
        CREATE TABLE t (k STRING) WITH ('connector' = 'datagen', 'rows-per-second' = '3000', 'fields.k.length' = '500');
        SELECT k, COUNT(*) FROM t GROUP BY k;""")
    expect(tile(page, "State")).to_contain_text(re.compile(r"in memory, [\d.]+ [kM]B on disk"))
    assert metric(page, "state_bytes", location="disk")[0] > 100_000
    expect(page.locator(".note.hot-key")).to_have_count(0)


@pytest.mark.parametrize(("place", "state"), [("here", "starting"), ("workers", "waiting")])
def test_a_job_whose_broker_is_down_is_alive_but_neither_green_nor_ready(run, page, place, state):
    """In one process, a job starts only once its sinks are open. On workers, their tasks open them."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        script = f"""CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '200');
            CREATE TABLE topic (n INT) WITH ('connector' = 'kafka', 'topic' = 'out', 'format' = 'csv',
              'properties.default.api.timeout.ms' = '600000',
              'properties.bootstrap.servers' = '127.0.0.1:{closed.getsockname()[1]}');
            INSERT INTO topic SELECT * FROM t;"""
        run(script, *flags(place), "--set", "table.exec.scan.shuffle=rebalance", state=state)
        if state == "waiting":
            expect(page.get_by_role("status")).to_contain_text("waiting for an outside service that fails (kafka)")
            expect(page.locator("header")).to_contain_text(re.compile(r"\d+ requests? retried"))
            photograph(page, "waiting")
        assert page.locator(".verdict.good").count() == 0 and probes(page) == [200, 503]
