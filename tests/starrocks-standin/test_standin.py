"""Drives the stand-in from outside, with curl, PyMySQL and the MariaDB or MySQL client."""

import base64
import bz2
import gzip
import json
import shutil
import subprocess
import zlib
from datetime import date, datetime
from decimal import Decimal

import lz4.frame
import pymysql
import pytest
import zstandard
from conftest import PASSWORD, Broken, StandIn
from pyarrow import flight

LAE, TNE = "LABEL_ALREADY_EXISTS", "TXN_NOT_EXISTS"
GAP = "stand-in: not implemented:"
ROW = "1\ta\n"
each = pytest.mark.parametrize


def refusal(sr, *statements):
    with pytest.raises(pymysql.MySQLError) as caught:
        sr.sql(*statements)
    return caught.value.args


# --- The state table

STATE_TABLE = [
    ("UNKNOWN", "begin", "OK", "", "PREPARE"),
    *[("UNKNOWN", op, "FAILED", "No transaction found", "UNKNOWN") for op in ("load", "prepare", "commit", "rollback")],
    ("PREPARE", "begin", LAE, "", "PREPARE"),
    ("PREPARE", "load", "OK", "", "PREPARE"),
    ("PREPARE", "prepare", "OK", "", "PREPARED"),
    ("PREPARE", "commit", "OK", "", "VISIBLE"),
    ("PREPARE", "rollback", "OK", "", "ABORTED"),
    ("PREPARED", "begin", LAE, "RUNNING", "PREPARED"),
    ("PREPARED", "commit", "OK", "", "VISIBLE"),
    ("PREPARED", "rollback", "OK", "", "ABORTED"),
    *[(s, "begin", LAE, "FINISHED", s) for s in ("COMMITTED", "VISIBLE")],
    *[(s, "commit", "OK", "has already committed", s) for s in ("COMMITTED", "VISIBLE")],
    *[(s, "rollback", "FAILED", "Can not abort", s) for s in ("COMMITTED", "VISIBLE")],
    ("ABORTED", "begin", "OK", "", "PREPARE"),
    ("ABORTED", "commit", "FAILED", "Can not commit", "ABORTED"),
    ("ABORTED", "rollback", "OK", "has already aborted", "ABORTED"),
    *[(s, op, TNE, "", s) for s in ("PREPARED", "COMMITTED", "VISIBLE", "ABORTED") for op in ("load", "prepare")],
]


@each("before, op, status, detail, after", STATE_TABLE)
def test_state_table(sr, before, op, status, detail, after):
    sr.reach(before)
    reply = sr.txn(op, body=ROW if op == "load" else None)
    assert reply["Status"] == status
    assert reply["ExistingJobStatus"] == detail if status == LAE else detail in reply["Message"]
    assert reply["Message"].startswith("class ") == (status == "FAILED")
    assert sr.state() == after
    assert sr.rows() == ([(1, "a")] if after == "VISIBLE" else [])


def test_reply_fields(sr):
    always = {"Status", "Message", "Label", "TxnId"}
    load = always | {"LoadBytes", "StreamLoadPlanTimeMs", "ReceivedDataTimeMs"}
    counts = {f"Number{word}Rows" for word in ("Total", "Loaded", "Filtered", "Unselected")}
    assert set(sr.txn("begin")) == always | {"BeginTxnTimeMs"}
    assert set(sr.txn("load", body=ROW)) == load
    assert set(sr.txn("prepare")) == load | counts | {"LoadTimeMs", "WriteDataTimeMs", "CommitAndPublishTimeMs"}
    assert sr.txn("commit", port="be_http")["Status"] == TNE
    assert set(sr.txn("commit")) == always
    first = sr.txn("begin", "M")["TxnId"]
    assert set(sr.txn("rollback", "M")) == always - {"TxnId"}
    assert sr.txn("begin", "M")["TxnId"] != first


def test_redirects_and_credentials(sr):
    begin = ("POST", "/api/transaction/begin", {"db": "d", "table": "t", "label": "L"})
    assert sr.curl("fe_http", *begin, follow=False)[0] == 307
    assert [sr.curl(port, *begin, user="root:no")[0] for port in ("fe_http", "be_http")] == [401, 401]
    assert sr.state() == "UNKNOWN"
    sr.control("config", follower=True)
    assert sr.curl("fe_http", *begin)[:2] == (200, 2)
    sr.control("config", follower=False, be_address=f"127.0.0.1:{sr.ports['fe_http']}")
    with pytest.raises(Broken, match="47"):  # too many redirects
        sr.curl("fe_http", *begin)


@each("headers", [{"Expect": "100-continue"}, {"Expect": ""}, {"Transfer-Encoding": "chunked"}])
def test_large_body_through_the_fe_arrives_once(sr, headers):
    assert sr.load_all("1\ta\n" * 30_000, **headers)["NumberLoadedRows"] == 30_000
    assert sr.sql("SELECT count(*), sum(k) FROM t") == [(30_000, 30_000)]


def test_plain_stream_load(sr):
    assert "100-continue" in sr.plain(ROW, Expect="")["Message"]
    assert sr.plain(ROW, label="L")["Status"] == "Success"
    again = sr.plain(ROW, label="L")
    assert (again["Status"], again["ExistingJobStatus"]) == ("Label Already Exists", "FINISHED")
    assert sr.plain("x\n")["Status"] == "Fail"
    sr.plain('k,v\n2,"b,"""\n', column_separator=",", enclose='"', skip_header=1)
    assert sr.rows() == [(1, "a"), (2, 'b,"')]


@each("op", ["prepare", "commit"])
def test_nothing_sent_rolls_back(sr, op):
    sr.txn("begin")
    assert "hasn't send any data yet" in sr.txn(op)["Message"]
    assert sr.state() == "ABORTED"


def test_changed_options_roll_back(sr):
    sr.reach("PREPARE")
    assert sr.txn("load", body=ROW, table="other")["Status"] == "INVALID_ARGUMENT"
    assert sr.txn("load", body=ROW, strict_mode="true")["Message"] == "load request not equal last."
    assert sr.state() == "ABORTED"


def test_json_limit_is_summed(sr):
    body = b'{"k":1}' + b" " * (51 << 20)
    assert "exceed the max size" in sr.load_all(body, body, format="json")["Message"]
    assert sr.load_all(body, body, format="json", ignore_json_size="true")["NumberLoadedRows"] == 2


def test_overlap_is_refused_and_a_broken_upload_stays(sr):
    sr.txn("begin")
    token = base64.b64encode(f"root:{PASSWORD}".encode()).decode()
    with sr.socket("be_http") as slow:
        slow.sendall(
            f"PUT /api/transaction/load HTTP/1.1\r\nAuthorization: Basic {token}\r\ndb: d\r\ntable: t\r\n"
            f"label: L\r\nContent-Length: 8\r\n\r\n{ROW}".encode()
        )
        sr.until(lambda: sr.control("labels")[0]["bytes"] == 4)
        for op in ("load", "prepare", "commit"):
            assert sr.txn(op, body="9\tz\n" if op == "load" else None)["Status"] == "TXN_IN_PROCESSING"
    sr.until(lambda: sr.txn("commit")["Status"] == "OK")
    assert sr.rows() == [(1, "a")]


def test_label_rules(sr):
    assert [sr.txn("begin", label)["Status"] for label in ("a.b", "x" * 129)] == ["ANALYSIS_ERROR"] * 2
    sr.control("config", max_running_txns=1, second_begin_aborts=True)
    sr.txn("begin")
    assert "current running txns on db" in sr.txn("begin", "M")["Message"]
    assert (sr.txn("begin")["Status"], sr.state()) == (LAE, "ABORTED")


def test_evicted_label_loads_again(sr):
    sr.load_all(ROW)
    sr.txn("begin", "open")
    assert sr.control("evict-labels") == {"evicted": ["L"]}
    assert (sr.state(), sr.txn("commit")["Status"]) == ("UNKNOWN", "FAILED")
    sr.load_all(ROW)
    assert len(sr.rows()) == 2


@each(
    "state, seconds, after",
    [
        ("PREPARE", 500, "PREPARE"),
        ("PREPARE", 601, "ABORTED"),
        ("PREPARED", 601, "PREPARED"),
        ("PREPARED", 86401, "ABORTED"),
        ("VISIBLE", 259201, "UNKNOWN"),
    ],
)
def test_timeouts(sr, state, seconds, after):
    sr.reach(state)
    sr.control("clock", seconds=seconds)
    assert sr.state() == after


@each("state, after", [("PREPARE", "ABORTED"), ("PREPARED", "PREPARED")])
def test_backend_restart(sr, state, after):
    sr.reach(state)
    sr.control("restart-be")
    assert sr.state() == after


def test_cancel(sr):
    sr.reach("PREPARED")
    assert [sr.call("fe_http", "POST", "/api/d/L/_cancel")["status"] for _ in range(2)] == ["OK", "FAILED"]
    assert sr.state() == "ABORTED"


# --- Faults

EFFECTS = {
    "begin": ("UNKNOWN", "PREPARE"),
    "load": ("PREPARE", "PREPARE"),
    "prepare": ("PREPARE", "PREPARED"),
    "commit": ("PREPARED", "VISIBLE"),
    "rollback": ("PREPARED", "ABORTED"),
}
TAKES_EFFECT = {
    "drop_before": False,
    "drop_after": True,
    "hang_before": False,
    "hang_after": True,
    "cut_body": True,
    "http_500": False,
}


@each("kind", TAKES_EFFECT)
@each("op", EFFECTS)
def test_http_fault(sr, op, kind):
    def happened():
        return sr.control("labels")[0]["loads"] == 2 if op == "load" else sr.state() == EFFECTS[op][1]

    sr.reach(EFFECTS[op][0])
    sr.control("fault", op=op, kind=kind)
    with pytest.raises(AssertionError if kind == "http_500" else Broken) as caught:
        sr.txn(op, body=ROW if op == "load" else None, wait=1 if kind.startswith("hang") else 30)
    assert (
        ("500" in str(caught.value)) if kind == "http_500" else (caught.value.args == (28,)) == kind.startswith("hang")
    )
    assert happened() == TAKES_EFFECT[kind]
    assert [entry["op"] for entry in sr.control("log") if entry["fault"] == kind] == [op]
    if kind == "hang_before":
        sr.control("release")
        sr.until(happened)


@each("kind", TAKES_EFFECT)
def test_sql_fault(sr, kind):
    sr.sql("CREATE TABLE s LIKE t", "INSERT INTO s VALUES (1, 'a')")
    sr.control("fault", op="sql", regex="swap with", kind=kind)
    connection = sr.connect(read_timeout=3 if kind.startswith("hang") else 30)
    with pytest.raises(pymysql.MySQLError):
        connection.cursor().execute("ALTER TABLE t SWAP WITH s")
    assert len(sr.rows()) == TAKES_EFFECT[kind]


def test_fault_counts_calls_not_hops(sr):
    sr.control("fault", op="begin", kind="error", status="NEW_WORD", regex="^a", nth=2, times=2)
    statuses = [sr.txn("begin", label)["Status"] for label in ("a1", "b1", "a2", "a3", "a4")]
    assert statuses == ["OK", "OK", "NEW_WORD", "NEW_WORD", "OK"]
    assert sr.control("faults")[0]["fired"] == 2


@each(
    "body",
    [
        {"op": "begin", "kind": "publish_timeout"},
        {"op": "x", "kind": "cut_body"},
        {"op": "load", "kind": "cut_body", "nht": 2},
    ],
)
def test_meaningless_fault_is_refused(sr, body):
    assert sr.curl("control", "POST", "/fault", body=json.dumps(body))[0] == 400


def test_resending_a_cut_upload_duplicates_rows(sr):
    sr.txn("begin")
    sr.control("fault", op="load", kind="cut_body")
    with pytest.raises(Broken):
        sr.txn("load", body="1\ta\n2\tb\n")
    sr.txn("load", body="1\ta\n2\tb\n")
    sr.txn("commit")
    assert sr.rows() == [(1, "a"), (1, "a"), (2, "b")]


@each("state, status", [("PREPARED", "FAILED"), ("PREPARE", "PUBLISH_TIMEOUT")])
def test_publish_timeout_is_committed(sr, state, status):
    sr.reach(state)
    sr.control("fault", op="commit", kind="publish_timeout", seconds=600)
    reply = sr.txn("commit")
    assert reply["Status"] == status and "publish timeout" in reply["Message"].lower()
    assert (sr.state(), sr.rows()) == ("COMMITTED", [])
    sr.control("release")
    assert (sr.state(), sr.rows()) == ("VISIBLE", [(1, "a")])


def test_publish_timeout_of_plain_load_and_insert_ends_by_itself(sr):
    sr.control("fault", op="load", kind="publish_timeout")
    assert sr.plain(ROW)["Status"] == "Publish Timeout"
    sr.control("fault", op="sql", kind="publish_timeout", seconds=600)
    sr.sql("INSERT INTO t WITH LABEL L VALUES (2, 'b')")
    assert sr.state() == "COMMITTED"
    sr.control("clock", seconds=601)
    sr.until(lambda: len(sr.rows()) == 2)


def test_short_count(sr):
    sr.control("fault", op="prepare", kind="short_count")
    assert sr.load_all(ROW * 3)["NumberLoadedRows"] == len(sr.rows()) == 2


# --- Parsing

JSON = {"format": "json"}


@each(
    "bodies, headers, rows",
    [
        (["1\t\\N\n\n2\t\n"], {}, [(1, None), (2, "")]),
        (['1\t"a"\n'], {"enclose": '"', "skip_header": 1}, [(1, '"a"')]),
        (["1\ta", "2\n"], {}, [(1, "a2")]),
        (["1\x01a\nb\x02"], {"column_separator": "\\x01", "row_delimiter": "\\x02"}, [(1, "a\nb")]),
        (["x\ta\n2\tééé\n2147483648\téé\n"], {}, [(None, "a"), (None, "éé"), (2, None)]),
        (["1\n2\tb\n", b"3\t\xff\n"], {"max_filter_ratio": 0.7}, [(2, "b")]),
        (['{"K":1,"v":"a","z":1}\n{"k":1.9}'], {**JSON, "strict_mode": "true"}, [(None, "a"), (1, None)]),
        (
            ['[{"k":1,"v":true}]', '[{"k":"2","v":1.50}]'],
            {**JSON, "strip_outer_array": "true"},
            [(1, "1"), (2, "1.50")],
        ),
        (['{"a":{"b":[7]},"c":"x"}'], {**JSON, "jsonpaths": '["$.a.b[0]","$.c"]'}, [(7, "x")]),
        (["a\t2\nb\tx\n"], {"columns": "`v`, n, k = n * 10", "strict_mode": "true"}, [(None, "b"), (20, "a")]),
        (["1\ta\n2\tb\n"], {"where": "k > 1"}, [(2, "b")]),
        (["1\ta\t1\n"], {"columns": "k, v, __op"}, [(1, "a")]),
    ],
)
def test_what_gets_loaded(sr, bodies, headers, rows):
    assert sr.load_all(*bodies, **headers)["NumberLoadedRows"] == len(rows)
    assert sr.rows() == rows


@each("body", ["x\ta\n", "1\tééé\n", "2147483648\ta\n", "1\n", b"1\t\xff\n"])
def test_strict_mode_fails_only_at_prepare(sr, body):
    sr.txn("begin")
    assert sr.txn("load", body=body, strict_mode="true")["Status"] == "OK"
    reply = sr.txn("prepare")
    assert (reply["Message"], sr.state()) == ("too many filtered rows", "ABORTED")
    assert "Error" in sr.curl("be_http", "GET", "/" + reply["ErrorURL"].split("/", 3)[3])[2]


@each("body", ['{"k":1', '[{"k":1}]', '{"k":NaN}'])
def test_malformed_json_fails_the_load(sr, body):
    assert sr.load_all(body, format="json", max_filter_ratio=1)["Status"] == "DATA_QUALITY_ERROR"


CODECS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "lz4": lz4.frame.compress,
    "zstd": zstandard.compress,
    "deflate": zlib.compress,
}


@each("codec", CODECS)
def test_compression(sr, codec):
    assert sr.load_all(CODECS[codec](ROW.encode()), format=codec)["NumberLoadedRows"] == 1
    body, name = CODECS[codec](b'{"k":1}'), codec.replace("lz4", "lz4_frame")
    both = {"compression": name, "Content-Encoding": name}
    assert sr.load_all(body, label="M", **JSON, **both)["Status"] == "INVALID_ARGUMENT"
    assert sr.load_all(body[:-3], label="M", **JSON, compression=name)["Status"] != "OK"
    reply = sr.load_all(body, body, label="M", **JSON, compression=name)
    assert reply.get("NumberLoadedRows") == (None if codec == "deflate" else 2)


def test_types_are_exact_and_survive_a_copy(sr):
    sr.sql(
        """CREATE TABLE x (l LARGEINT, d DECIMAL(38,10), ts DATETIME, day DATE, ok BOOLEAN, f FLOAT, g DOUBLE, s STRING,
        b VARBINARY, a ARRAY<INT>, m MAP<INT,STRING>, r STRUCT<p INT, q DATE>, j JSON)""",
        "CREATE TABLE y LIKE x",
    )
    big, exact = 2**127 - 1, "9999999999999999999999999999.0123456789"
    body = (
        f'{{"l":{big},"d":{exact},'
        '"ts":"9999-12-31 23:59:59.000001","day":"0001-01-01","ok":true,"f":0.1,"g":5e-324,'
        '"s":"a\\u0000\\n\\\\N😀","h":"00ff","a":[1,"x"],"m":{"1":"a"},"r":{"p":1},"j":{"b":1,"a":[]}}'
    )
    sr.load_all(
        body, table="x", **JSON, strict_mode="true", columns="l,d,ts,day,ok,f,g,s,h,a,m,r,j,b=to_binary(h,'hex')"
    )
    sr.sql("INSERT INTO y SELECT * FROM x")
    assert (
        sr.rows("x")
        == sr.rows("y")
        == [
            (
                str(big),
                Decimal(exact),
                datetime(9999, 12, 31, 23, 59, 59, 1),
                date(1, 1, 1),
                1,
                0.1,
                5e-324,
                "a\0\n\\N😀",
                b"\0\xff",
                "[1,null]",
                '{1:"a"}',
                '{"p":1,"q":null}',
                '{"a": [], "b": 1}',
            )
        ]
    )
    assert sr.control("sql", sql="SELECT l, d, b, ok FROM x", db="d")["rows"] == [[str(big), exact, "00ff", True]]


def test_primary_key_table(sr):
    sr.sql("CREATE TABLE p (k STRING, a INT, b INT DEFAULT '7') PRIMARY KEY(k) DISTRIBUTED BY HASH(k)")
    sr.load_all("x\t1\t1\t0\ny\t2\t2\t0\nx\t3\t3\t0\nz\t4\t4\t0\ny\t0\t0\t1\n", table="p", columns="k,a,b,__op")
    assert sr.rows("p") == [("x", 3, 3), ("z", 4, 4)]
    sr.plain("x\t5\nw\t6\n", "p", columns="k,a", partial_update="true")
    sr.plain("z\t5\n", "p", columns="k,a", partial_update="TRUE")  # not partial: b is reset
    assert sr.rows("p") == [("w", 6, 7), ("x", 5, 3), ("z", 5, 7)]
    sr.plain("x\t4\t0\nz\t5\t0\n", "p", merge_condition="a")
    sr.plain('{"k":"w","__op":1}', "p", **JSON)
    assert sr.rows("p") == [("x", 5, 3), ("z", 5, 0)]
    assert [sr.plain(f"{key}\t1\t1\n", "p")["Status"] for key in ("\\N", "k" * 129)] == ["Fail", "Fail"]
    sr.sql("DELETE FROM p WHERE a + b = 8")
    assert sr.rows("p") == [("z", 5, 0)]


# --- SQL

RANGED = """CREATE TABLE r (k INT NOT NULL, v STRING) DUPLICATE KEY(k) PARTITION BY RANGE(k)
    (PARTITION p1 VALUES LESS THAN ("10"), PARTITION p2 VALUES [("10"), ("20"))) DISTRIBUTED BY HASH(k) BUCKETS 2
    PROPERTIES ("replication_num" = "1")"""


def partition_names(sr, table, word=""):
    return sorted(row[1] for row in sr.sql(f"SHOW {word} PARTITIONS FROM {table}"))


def test_connection(sr):
    assert refusal(sr, "SELECT @@max_allowed_packet,@@wait_timeout,@@socket")[0] == 1193
    assert sr.sql("SET query_timeout = 9", "SELECT current_version(), version(), database(), @@query_timeout") == [
        ("3.5.0-standin", "8.0.33", "d", 9)
    ]
    with pytest.raises(pymysql.OperationalError, match="1045"):
        sr.connect(password="no")


def test_length_counts_bytes(sr):
    assert sr.sql("SELECT length('é'), char_length('é'), length(x'00ff00')") == [(2, 1, 3)]


def test_reset_forgets_a_stuck_commit(sr):
    sr.reach("COMMITTED")
    sr.control("reset")
    assert sr.control("labels") == sr.control("log") == sr.control("faults") == []
    sr.prepare_table()
    sr.control("config", max_running_txns=1)
    assert sr.txn("begin")["Status"] == "OK"


def test_command_line_client(sr):
    client = shutil.which("mariadb") or shutil.which("mysql") or pytest.skip("no mariadb or mysql client")
    done = subprocess.run(
        [
            client,
            "--no-defaults",
            "-h127.0.0.1",
            f"-P{sr.ports['mysql']}",
            "-uroot",
            f"-p{PASSWORD}",
            "-N",
            "-e",
            "USE d; INSERT INTO t VALUES (1, 'a'); SELECT * FROM t",
        ],
        check=False,
        capture_output=True,
        text=True,
    )
    assert done.stdout == ROW, done.stderr


def test_swap_toggles_and_a_prepared_load_follows_its_table(sr):
    sr.reach("PREPARED")
    sr.sql("CREATE TABLE s LIKE t", "ALTER TABLE t SWAP WITH s")
    sr.txn("commit")
    assert (sr.rows("t"), sr.rows("s")) == ([], [(1, "a")])
    sr.sql("ALTER TABLE d.t SWAP WITH s", "DROP TABLE s", "ALTER TABLE t RENAME u")
    assert (sr.sql("SHOW TABLES LIKE 'u%'"), sr.rows("u")) == ([("u",)], [(1, "a")])


def test_replace_partition_consumes_the_temporary_one(sr):
    sr.sql(
        RANGED,
        "INSERT INTO r VALUES (1, 'old'), (11, 'old')",
        'ALTER TABLE r ADD TEMPORARY PARTITION tp VALUES [("10"), ("20"))',
    )
    assert [sr.plain(row, "r", **h)["Status"] for row, h in (("20\tx\n", {}), (ROW, {"partitions": "p2"}))] == [
        "Fail"
    ] * 2
    sr.load_all("12\tnew\n", table="r", temporary_partitions="tp")
    assert len(sr.rows("r")) == 2 and sr.rows("r TEMPORARY PARTITION (tp)") == [(12, "new")]
    assert "temp partitions" in refusal(sr, "ALTER TABLE r ADD COLUMN c INT")[1]
    assert "matched" in refusal(sr, "ALTER TABLE r REPLACE PARTITION (p1) WITH TEMPORARY PARTITION (tp)")[1]
    replace = "ALTER TABLE r REPLACE PARTITION (p2) WITH TEMPORARY PARTITION (tp)"
    assert "Unknown partition 'tp'" in refusal(sr, replace, replace)[1]
    assert (sr.rows("r"), partition_names(sr, "r")) == ([(1, "old"), (12, "new")], ["p1", "p2"])


@each("scheme", ["date_trunc('day', k)", "(k)"])
@each(
    "statements, kept",
    [
        (["INSERT OVERWRITE e VALUES ('2024-01-02', 9)"], [9]),
        (["INSERT OVERWRITE e PARTITION (p20240102) WITH LABEL o SELECT '2024-01-02', 9"], [1, 9]),
        (["INSERT OVERWRITE e PARTITION (k = '2024-01-03') SELECT '2024-01-03', 9"], [1, 2, 9]),
        (["SET dynamic_overwrite = true", "INSERT OVERWRITE e VALUES ('2024-01-02', 9)"], [1, 9]),
        (["INSERT /*+ SET_VAR(dynamic_overwrite = true) */ OVERWRITE e SELECT k, 9 FROM e WHERE v = 2"], [1, 9]),
        (["SELECT /*+ SET_VAR(dynamic_overwrite = true) */ 1", "INSERT OVERWRITE e SELECT * FROM e WHERE v = 2"], [2]),
        (["TRUNCATE TABLE e PARTITION (p20240101)"], [2]),
        (["DELETE FROM e WHERE k = '2024-01-02' AND v IN (2, 3)"], [1]),
    ],
)
def test_expression_partitions(sr, scheme, statements, kept):
    sr.sql(f"CREATE TABLE e (k DATE, v INT) PARTITION BY {scheme}")
    sr.load_all("2024-01-01\t1\n2024-01-02\t2\n", table="e")
    assert partition_names(sr, "e") == ["p20240101", "p20240102"]
    sr.sql(*statements)
    assert [v for _, v in sr.rows("e")] == kept


def test_insert_label_and_failure(sr):
    insert = "INSERT INTO t WITH LABEL once (v, k) VALUES ('a', -1), (concat('b', 'c'), DEFAULT)"
    assert "already been used" in refusal(sr, insert, insert)[1]
    assert "filtered data" in refusal(sr, "INSERT OVERWRITE t WITH LABEL bad VALUES (1, 'too long')")[1]
    assert sr.rows() == [(None, "bc"), (-1, "a")]
    assert [sr.sql(f"SHOW LOAD FROM d WHERE LABEL = '{label}'")[0][2] for label in ("once", "bad")] == [
        "FINISHED",
        "CANCELLED",
    ]
    assert sr.sql("SELECT state, sink_rows FROM information_schema.loads WHERE label = 'once'") == [("FINISHED", 2)]


def test_schema_reports(sr):
    sr.reach("PREPARED")
    sr.sql("INSERT INTO t VALUES (0, 'z')", "ALTER TABLE t ADD COLUMN c DECIMAL(9,2) NOT NULL DEFAULT '1.5'")
    sr.txn("commit")
    assert sr.rows() == [(0, "z", Decimal("1.50")), (1, "a", Decimal("1.50"))]
    assert sr.sql("DESC t")[1] == ("v", "varchar(4)", "YES", "false", None, "")
    assert sr.sql("""SELECT column_name, data_type, column_key, numeric_scale FROM information_schema.COLUMNS
        WHERE table_schema = database() AND TABLE_NAME = "t" ORDER BY ordinal_position""") == [
        ("k", "int", "DUP", 0),
        ("v", "varchar", "", None),
        ("c", "decimal", "", 2),
    ]
    assert sr.sql("""SELECT c.table_model, t.table_rows FROM information_schema.tables_config c
        JOIN information_schema.tables t ON c.table_name = t.table_name""") == [("DUP_KEYS", 2)]


@each(
    "ddl",
    [
        RANGED,
        'CREATE TABLE r (k DATE) PARTITION BY RANGE(k) (START ("2024-01-01") END ("2024-04-01") EVERY (INTERVAL 1 MONTH))',
        "CREATE TABLE r (`order` CHAR(2), n INT) PARTITION BY LIST(`order`, n) (PARTITION p VALUES IN (('a', '1'), ('b', '2')))",
        """CREATE TABLE r (k LARGEINT, t DATETIME DEFAULT CURRENT_TIMESTAMP COMMENT 'it''s', s ARRAY<STRUCT<a INT>>)
       PRIMARY KEY(k, t) PARTITION BY date_trunc('month', t) DISTRIBUTED BY HASH(k) ORDER BY (t)""",
    ],
)
def test_show_create_table_can_be_run(sr, ddl):
    shown = sr.sql(ddl, "SHOW CREATE TABLE r")
    assert sr.sql("DROP TABLE r FORCE", shown[0][1], "SHOW CREATE TABLE r") == shown


@each(
    "statement",
    [
        "CREATE TABLE t (k INT)",
        "CREATE TABLE x (a INT, b INT) DUPLICATE KEY(b)",
        "CREATE TABLE x (a DOUBLE) DUPLICATE KEY(a)",
        "CREATE TABLE x (a INT NULL) PRIMARY KEY(a) DISTRIBUTED BY HASH(a)",
        "CREATE TABLE x (a INT, b INT) PRIMARY KEY(a) DISTRIBUTED BY HASH(b)",
        "CREATE TABLE x (a INT, b VARCHAR(1048577))",
        "CREATE TABLE x (a INT, order INT)",
        "SELECT * FROM T",
        "DELETE FROM t",
        "DELETE FROM t WHERE k = 1 OR k = 2",
        "INSERT INTO t VALUES (1)",
    ],
)
def test_refused_as_starrocks_would(sr, statement):
    assert not refusal(sr, statement)[1].startswith("stand-in")


@each(
    "statement",
    [
        "UPDATE t SET k = 1",
        "BEGIN",
        "SHOW BACKENDS",
        "SET pipeline_dop = 1",
        "SELECT 1; SELECT 2",
        "SELECT bitmap_empty()",
        "SELECT /*+ SET_VAR(pipeline_dop = 1) */ 1",
        "SELECT * FROM information_schema.views",
        "ALTER TABLE t DROP COLUMN v",
        "CREATE TABLE x AS SELECT 1",
        "CREATE TABLE x (k INT) UNIQUE KEY(k)",
        "CREATE TABLE x (k INT, v BITMAP)",
        'CREATE TABLE x (k INT) PROPERTIES ("partition_live_number" = "1")',
        "DROP TABLE t CASCADE",
        "CREATE TABLE x (k DATETIME) PARTITION BY time_slice(k, INTERVAL 7 day)",
        'INSERT INTO t SELECT * FROM FILES("path" = "x", "format" = "parquet")',
    ],
)
def test_gaps_say_so(sr, statement):
    assert refusal(sr, statement)[1].startswith(GAP)
    assert sr.sql("SHOW TABLES") == [("t",)]


def test_http_gaps_say_so(sr):
    assert sr.txn("begin", transaction_type="multi")["Message"].startswith(GAP)
    assert GAP in sr.curl("fe_http", "POST", "/api/d/t/_query_plan")[2]


# --- Arrow Flight SQL


def flight_command(statement):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    kind = b"type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery"
    return flight.FlightDescriptor.for_command(field(1, kind) + field(2, field(1, statement.encode())))


def test_flight_logs_in_at_the_fe_and_reads_at_the_be(sr):
    sr.sql("INSERT INTO t VALUES (1, 'a'), (2, NULL)")
    ports, command = sr.control("flight"), flight_command("SELECT k, v, CAST(`k` AS STRING) FROM d.t ORDER BY 1")
    with flight.connect(("127.0.0.1", ports["fe"])) as frontend:
        with pytest.raises(flight.FlightUnauthenticatedError):
            frontend.authenticate_basic_token("root", "wrong")
        session = flight.FlightCallOptions(headers=[frontend.authenticate_basic_token("root", PASSWORD)])
        (endpoint,) = frontend.get_flight_info(command, session).endpoints
        assert endpoint.locations[0].uri.decode() == f"grpc+tcp://127.0.0.1:{ports['be']}"
        with flight.connect(endpoint.locations[0]) as backend:
            table = backend.do_get(endpoint.ticket).read_all()
        assert [str(kind) for kind in table.schema.types] == ["int32", "string", "string"]
        assert [column.to_pylist() for column in table.columns] == [[1, 2], ["a", None], ["1", "2"]]
        list(frontend.do_action("CloseSession", session))
        with pytest.raises(flight.FlightUnauthenticatedError):
            frontend.get_flight_info(command, session)


# --- The process


def test_discard_counts_and_keeps_states(discarding):
    reply = discarding.load_all("not\njson\n", "at\nall", **JSON)
    assert (reply["NumberLoadedRows"], reply["LoadBytes"]) == (4, 15)
    assert discarding.load_all(gzip.compress(b"a\nb\n"), label="M", **JSON, compression="gzip")["NumberLoadedRows"] == 2
    assert (discarding.state(), discarding.txn("begin")["Status"], discarding.rows()) == ("VISIBLE", LAE, [])


def test_ports_and_sigterm():
    standin = StandIn()
    with standin.socket("mysql"):
        assert standin.stop() == 0
    assert set(standin.ports) == {"fe_http", "be_http", "mysql", "control"}


def test_labels_beyond_the_count_are_cleaned(sr):
    sr.control("config", label_keep_max_num=2)
    for label in "ABC":
        sr.load_all("1\ta\n", label=label)
    assert sr.state("A") == "VISIBLE"
    sr.control("clock", seconds=4 * 3600)
    assert [sr.state(label) for label in "ABC"] == ["UNKNOWN", "VISIBLE", "VISIBLE"]
