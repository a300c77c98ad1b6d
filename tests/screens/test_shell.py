"""`evenkeel shell` in a pseudo-terminal, judged by what the screen shows."""

import re
import signal
import stat

import pytest

PROMPT = "evenkeel>"
UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"
DICE = (
    "CREATE TABLE dice (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '2000',"
    " 'fields.n.min' = '1', 'fields.n.max' = '{faces}');"
)


def at_prompt(text):
    return text.rsplit("\n", 1)[-1] == PROMPT


def enter(shell, keys, shown):
    """Types an entry, and waits for its answer and for the next prompt."""
    before = shell.text
    shell.send(keys + "\r")
    return shell.wait_for(lambda text: text != before and shown in text and at_prompt(text))


def rows(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.split("\n") if line.startswith("|")]


def colours(shell):
    return {cell.fg for line in shell.screen.buffer.values() for cell in line.values()}


@pytest.fixture
def start(terminal, tmp_path):
    def start(init="", **options):
        (tmp_path / "init.sql").write_text(init)
        shell = terminal("shell", "--init", "init.sql", **options)
        shell.wait_for(at_prompt)
        return shell

    return start


def test_a_statement_goes_on_until_a_bare_semicolon(start):
    shell = start()
    shell.send("SELECT 'a;\rb' AS s, -- no;\r  2 AS n\r")
    shell.wait_for("  2 AS n\n  (go on, or end it with a semicolon)")
    assert shell.text.count(PROMPT) == 1
    assert rows(enter(shell, ";", "1 row")) == [["s", "n"], ["a;\\nb", "2"]]
    assert "go on" not in shell.text


def test_lines_that_are_typed_ahead_all_run(start):
    text = enter(start(), "SELECT 1 AS a;\rSELECT 2 AS b;\rSELECT 40 + 2 AS c;", "42")
    assert rows(text) == [["a"], ["1"], ["b"], ["2"], ["c"], ["42"]]


def test_a_paste_runs_its_statements_until_one_fails(start):
    shell = start()
    text = enter(shell, "\x1b[200~SELECT 1 AS a;\n\tSELECT nope;\nSELECT 3 AS c;\n\x1b[201~", "error")
    assert rows(text) == [["a"], ["1"]]
    assert "<prompt>:2:9" in text


@pytest.mark.parametrize("leave", ["quit\r", "EXIT;\r", CTRL_D])
def test_help_and_the_ways_out(start, leave):
    shell = start()
    enter(shell, "help", "Ctrl-C  cancel")
    shell.send(leave)
    assert shell.wait_for_exit() == 0


def test_tab_completes_each_kind_of_name(start, clicks):
    shell = start(clicks(rows=8))
    shell.send("SEL\t CHAR_L\t(ur\t), user\t FR\t cl\t")
    shell.wait_for("> SELECT CHAR_LENGTH(url), user_id FROM clicks")
    enter(shell, ";", "8 rows")
    shell.send("SET 'table.exec.scan.\t")
    shell.wait_for("'table.exec.scan.batch-size'")
    enter(shell, "sh\t = 'fo\t;", "OK")
    assert ["table.exec.scan.shuffle", "forward"] in rows(enter(shell, "SET;", "| key"))


def test_an_error_points_into_an_earlier_entry_and_the_shell_goes_on(start):
    shell = start()
    enter(shell, "CREATE TABLE t (n INT)\rWITH ('connector' = 'datagn');", "OK")
    text = enter(shell, "SELECT n FROM t;", "did you mean 'datagen'?")
    assert "<prompt>:2:21" in text
    line = next(index for index, line in enumerate(shell.lines) if "^" in line)
    assert shell.lines[line].index("^") == shell.lines[line - 1].index("'datagn'")
    enter(shell, "SELECT 1;", "1 row")


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}])
def test_colours_unless_asked_for_none(start, env):
    shell = start(env=env)
    enter(shell, "SELECT nope;", "unknown column")
    assert (colours(shell) == {"default"}) == bool(env)


@pytest.mark.parametrize("hot", [None, 0.9])
def test_the_final_table_is_left_once_and_in_order(start, clicks, hot):
    shell = start(clicks(hot=hot) + "SET 'table.exec.scan.batch-size' = '4kb';")
    query = "SELECT country, COUNT(*) AS n FROM clicks GROUP BY country ORDER BY country DESC LIMIT 3;"
    text = enter(shell, query, "3 rows")
    assert rows(text) == [["country", "n"], ["US", "1000"], ["NG", "1000"], ["JP", "1000"]]
    assert text.endswith(f"3 rows\n\n{PROMPT}")


def test_an_endless_result_is_redrawn_until_ctrl_c(start):
    shell = start(DICE.format(faces=3))
    for _ in range(2):
        shell.send("\x0cSELECT n, COUNT(*) AS throws FROM dice GROUP BY n;\r")
        first = rows(shell.wait_for(lambda text: "3 rows (updating)" in text and "rows/s" in text))
        shell.wait_for(lambda text, first=first: len(rows(text)) == 4 and rows(text) != first)
        shell.send(CTRL_C)
        text = shell.wait_for(at_prompt)
        assert [row[0] for row in rows(text)] == ["n", "1", "2", "3"]
        assert text.endswith(f"+\n3 rows (incomplete)\nCancelled.\n\n{PROMPT}")
    enter(shell, "SELECT 'still' || ' here';", "still here")


def test_a_large_result_fits_a_small_terminal(start):
    shell = start(DICE.format(faces=100), rows=16, columns=50)
    shell.send("SELECT n, REPEAT('漢', 40) AS wide, COUNT(*) AS throws FROM dice GROUP BY n;\r")
    shell.wait_for(lambda text: re.search(r"100 rows, \d+ not shown", text))
    shell.send(CTRL_C)
    text = shell.wait_for(at_prompt)
    numbers = [row[0] for row in rows(text)]
    assert numbers[:2] == ["n", "1"] and numbers[-1] == "100" and "…" in numbers
    assert all(len(row) == 3 for row in rows(text)) and numbers.count("n") == 1


def test_explain_analyze_shows_the_hot_split_and_reports_after_ctrl_c(start, clicks):
    shell = start(clicks(hot=0.9) + DICE.format(faces=3), rows=80)
    text = enter(shell, "EXPLAIN ANALYZE SELECT COUNT(url) FROM clicks;", "Bottleneck")
    assert re.search(r"partition-0.json .* (89|90|91)%", text)
    shell.send("EXPLAIN ANALYZE SELECT n FROM dice;\r")
    shell.wait_for("rows/s")
    shell.send(CTRL_C)
    assert "rows/s" not in shell.wait_for(lambda text: "Stopped after" in text and at_prompt(text))


def test_a_job_with_checkpoints_prints_its_changes_and_stops_at_one(start):
    shell = start(DICE.format(faces=1) + "SET 'execution.checkpointing.dir' = 'state';")
    shell.send("SELECT COUNT(*) FROM dice;\r")
    shell.wait_for("| +U")
    shell.send(CTRL_C)
    assert "stopped at a checkpoint" in shell.wait_for(at_prompt)
    assert ["n", "BIGINT", "TRUE", "", "", ""] in rows(enter(shell, "DESC dice;", "1 row"))


def test_ctrl_c_drops_what_is_typed(start):
    shell = start()
    shell.send("SELECT 'never\r")
    shell.wait_for("a closing quote")
    shell.send(CTRL_C)
    shell.wait_for(lambda text: text.count(PROMPT) == 2)
    assert rows(enter(shell, "SELECT 2 AS n;", "1 row")) == [["n"], ["2"]]


def test_kill_ends_a_shell_with_a_running_job(start):
    shell = start(DICE.format(faces=1))
    shell.send("SELECT COUNT(*) FROM dice;\r")
    shell.wait_for("updating")
    shell.child.kill(signal.SIGTERM)
    assert shell.wait_for_exit() == 143


def test_lost_rows_and_idle_keys_are_warned_of(start, clicks, tmp_path):
    shell = start(clicks(rows=8))
    (tmp_path / "clicks/broken.json").write_text("{oops\n")
    enter(shell, "SET 'taskmanager.numberOfTaskSlots' = '4';", "no effect here: taskmanager")
    text = enter(shell, "SELECT COUNT(*) AS n FROM clicks /*+ OPTIONS('json.ignore-parse-errors' = 'true') */;", "1 row")
    assert "broken.json" in text and text.count("no effect") == 1


def test_history_outlives_the_shell_but_its_secrets_do_not(start, tmp_path):
    shell = start(env={"KEY": "hush"})
    enter(shell, "SET 's3.access-key' = '${KEY}';", "OK")
    enter(shell, "SELECT 6 *\r7 AS answer;", "1 row")
    shell.send("SET 's3.secret-key' = 'hush';\r")
    shell.wait_for(lambda text: text.count("OK") == 2 and at_prompt(text))
    shell.send(UP)
    shell.wait_for(lambda text: text.count("hush") == 2)

    history = tmp_path / ".evenkeel_history"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    assert "${KEY}" in history.read_text() and "hush" not in history.read_text()
    assert rows(enter(start(), UP, "1 row")) == [["answer"], ["42"]]


def test_a_cancelled_insert_resumes_when_it_is_entered_again(start, tmp_path):
    shell = start(
        "SET 'execution.checkpointing.dir' = 'saved'; SET 'execution.checkpointing.interval' = '20 ms';"
        "CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '20', 'partitions' = '1',"
        " 'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '100');"
        "CREATE TABLE o (n INT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');"
    )

    def published():
        return sorted(int(n) for part in tmp_path.glob("out/part-*") for n in part.read_text().split())

    shell.send("INSERT INTO o SELECT n FROM t;\r")
    shell.wait_for(lambda _: published())
    shell.send(CTRL_C)
    shell.wait_for(lambda text: "Cancelled." in text and at_prompt(text))
    assert "resuming from" in enter(shell, "INSERT INTO o SELECT n FROM t;", "OK")
    assert published() == list(range(1, 101))
