//! Each fault gives one clear error, the right exit code, and an unchanged target.

use std::fs;

use culvert_test_support::ports::DeadPort;
use culvert_test_support::starrocks::{PASSWORD, StarRocks};

use crate::harness::{Ended, Sandbox};

const OUT: &str = "INSERT OVERWRITE DIRECTORY 'out' USING parquet";
const PEOPLE: &str = "CREATE EXTERNAL TABLE people (id INT, name STRING) LOCATION 'people';";

fn with_old_rows() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("people/0", "1\x01Ada\n");
    sandbox.run(&format!("{OUT} SELECT 'old' AS v;")).succeeds();
    sandbox
}

#[track_caller]
fn fails(sandbox: &Sandbox, code: i32, second_line: &str) -> Ended {
    let ended = sandbox.run(&format!("{PEOPLE}\n{second_line}")).exits(code);
    assert_eq!(ended.stderr.lines().filter(|line| line.starts_with("error")).count(), 1, "{}", ended.stderr);
    assert_eq!(sandbox.rows("out"), ["old"]);
    ended
}

#[test]
fn a_slip_is_underlined_and_the_near_name_suggested() {
    let sandbox = with_old_rows();
    for (job, slip, meant) in [
        (format!("{OUT} SELECT id FROM peple;"), "peple", "people"),
        (format!("{OUT} SELECT nmae FROM people;"), "nmae", "name"),
        (format!("{OUT} SELECT uper(name) AS n FROM people;"), "uper", "upper"),
        (format!("{OUT} OPTIONS (compresion 'zstd') SELECT 1 AS n;"), "compresion", "compression"),
        (format!("SET day=1; {OUT} SELECT ${{dya}} AS n;"), "${dya}", "day"),
        (format!("SET long=id, id + 1 AS b; {OUT} SELECT ${{long}}, nmae FROM people;"), "nmae", "name"),
        ("INSERT INTO peopel SELECT 1, 'a';".to_owned(), "peopel", "people"),
        ("INSRT INTO people SELECT 1;".to_owned(), "INSRT", "INSERT"),
        ("CREATE TABLE t (a STRNG) USING parquet LOCATION 'p';".to_owned(), "STRNG", "STRING"),
        ("CREATE TABLE t (a INT) USING parquet LOCATON 'p';".to_owned(), "LOCATON", "LOCATION"),
    ] {
        let place = format!("job.sql:2:{}", job.find(slip).unwrap() + 1);
        fails(&sandbox, 1, &job).says(&place).underlines(slip).says(&format!("did you mean `{meant}`?"));
    }
}

#[test]
fn what_is_malformed_or_not_built_is_refused_by_name() {
    let sandbox = with_old_rows();
    let insert = format!("{OUT} SELECT 1 AS n;");
    for (job, message) in [
        (format!("{OUT} SELECT 'abc;"), "quote is never closed"),
        (format!("/* {insert}"), "comment is never closed"),
        (format!("SET a=b\n{insert}"), "runs on into the next INSERT"),
        (format!("MSCK REPAIR TABLE people\n{insert}"), "expected `;`"),
        (format!("{OUT} SELECT 1 AS n\n{insert}"), "expected `;`"),
        (format!("{OUT} SELECT '${{env:CULVERT_NOT_SET}}' AS n;"), "`CULVERT_NOT_SET` is not set"),
        (format!("{OUT} SELECT id, name AS ID FROM people;"), "written twice"),
        (format!("SET allow_empty=maybe; {insert}"), "expected true or false"),
        (format!("CREATE TEMP VIEW v AS SELECT * FROM v; {OUT} SELECT * FROM v;"), "`v` reads itself"),
        (format!("{PEOPLE} {insert}"), "already declared"),
        (format!("ADD JAR udf.jar; {insert}"), "ADD JAR is not supported"),
        (format!("DROP TABLE people; {OUT} SELECT * FROM people;"), "unknown table `people`"),
        (format!("ALTER TABLE people RENAME TO p; {insert}"), "ALTER TABLE, other than"),
        (format!("{insert} INSERT OVERWRITE DIRECTORY 'out/in' USING parquet SELECT 1;"), "one inside the other"),
        ("CREATE TABLE t USING parquet LOCATION 'out' AS SELECT 1;".to_owned(), "`t` exists"),
        ("CREATE TABLE t USING hudi LOCATION 'p';".to_owned(), "`hudi` is not supported"),
        ("INSERT OVERWRITE DIRECTORY 'json' STORED AS JSONFILE SELECT 1;".to_owned(), "writing with a JsonSerDe"),
        ("INSERT INTO people PARTITION (dt = 2024-01-01) SELECT 1;".to_owned(), "must be a literal"),
        ("INSERT INTO people SELECT 1, 'a\\nb';".to_owned(), "would be cut at"),
        ("SELECT * FROM people;".to_owned(), "nowhere to show it"),
        ("SET dt=; INSERT OVERWRITE DIRECTORY 'out/${dt}' USING parquet SELECT 1;".to_owned(), "`dt` is empty"),
        (String::new(), "no INSERT"),
    ] {
        fails(&sandbox, 1, &job).says(message);
    }
    sandbox.write("job.sql", b"-- fine\n-- \xc9\xcf\xba\xa3\n");
    sandbox.culvert("run job.sql").exits(1).says("job.sql:2: the file is not UTF-8");
}

#[test]
fn a_job_past_a_limit_is_refused() {
    let sandbox = with_old_rows();
    fails(&sandbox, 1, &format!("SET a=xx;{}", "SET a=${a}${a};".repeat(40))).says("larger than 32 MiB");
    let views: String = (1..=101).map(|n| format!("CREATE TEMP VIEW v{n} AS SELECT * FROM v{};", n - 1)).collect();
    fails(&sandbox, 1, &format!("{views} {OUT} SELECT * FROM v101;")).says("nested more than 100 deep");
}

#[test]
fn a_wrong_command_line_exits_2() {
    let sandbox = with_old_rows();
    for (arguments, message) in [
        ("run missing.sql", "no job file missing.sql"),
        ("run job.sql -i dt", "KEY=VALUE"),
        ("run job.sql -i a=1 -i a=2", "two values"),
        ("run job.sql --rerun", "--run-id"),
        ("run job.sql --memory-limit lots", "2GB"),
        ("run job.sql --report no/such/folder.json", "--report"),
        ("run job.sql --report ./job.sql", "own file"),
        ("run job.sql --state ftp://server/state", "`ftp:` is not supported"),
        ("runs show nothing", "no run `nothing`"),
        ("connectors starocks", "did you mean `starrocks`?"),
    ] {
        sandbox.culvert(arguments).exits(2).says(message);
    }
}

#[test]
fn a_truncated_file_is_named() {
    let sandbox = with_old_rows();
    let whole =
        fs::read(sandbox.path("out").join(sandbox.files("out").iter().find(|f| f.ends_with(".parquet")).unwrap()));
    let whole = whole.unwrap();
    sandbox.write("cut/a.parquet", &whole);
    sandbox.write("cut/b.parquet", &whole[..whole.len() - 20]);
    fails(&sandbox, 1, &format!("{OUT} SELECT * FROM parquet.`./cut`;")).says("cut/b.parquet");
}

#[test]
fn a_full_disk_exits_75() {
    let big = "SELECT id, concat('row ', id * id) AS text FROM range(100000)";
    let spooled = format!("CREATE TEMP VIEW v AS {big}; ASSERT (SELECT count(*) FROM v) > 0; {OUT} SELECT * FROM v;");
    for job in [format!("{OUT} {big};"), spooled] {
        let sandbox = with_old_rows();
        let before = sandbox.files("out");
        sandbox.write("job.sql", job);
        let limited = ["-c", "ulimit -f 64; exec \"$0\" run job.sql", env!("CARGO_BIN_EXE_culvert")];
        sandbox.program("sh").args(limited).run().exits(75).says("File too large");
        assert_eq!((sandbox.files("out"), sandbox.staged_files()), (before, vec![]));
    }
}

#[test]
fn an_unreachable_server_exits_75() {
    let sandbox = with_old_rows();
    let dead = DeadPort::take();
    let address = dead.address.to_string();
    fails(&sandbox, 75, &format!("SET hive.metastore.uris=thrift://{address}; {OUT} SELECT * FROM dw.t;"))
        .says(&address);
    let options = format!("nodeUrls '{address}', `base-url` 'jdbc:mysql://{address}/', username 'u', password ''");
    let table = format!("CREATE TABLE t USING starrocks OPTIONS ({options}, database 'd', table 't');");
    fails(&sandbox, 75, &format!("{table} {OUT} SELECT 1 AS n; INSERT INTO t SELECT 1 AS n;")).says(&address);
}

#[test]
fn an_error_beside_a_password_hides_it() {
    let sandbox = with_old_rows();
    for line in [
        "CREATE TABLE t USING starrocks OPTIONS (password 'hunter2', nodeUrl 'x');",
        "CREATE TABLE t USING starrocks OPTIONS (pasword 'hunter2');",
        "CREATE TABLE t USING starrocks OPTIONS ('password' = \"hunter2\" table 't');",
        "CREATE TABLE t USING starrocks OPTIONS (password hunter2);",
        "CREATE TABLE t USING starrocks OPTIONS (username 'etl, password 'hunter2');",
        "CREATE TABLE t USING starrocks OPTIONS (password 'it's'hunter2');",
        "CREATE TABLE t USING starrocks OPTIONS (password\n'hunter2', oops 1);",
        "CREATE TABLE t USING starrocks OPTIONS (`base-url` 'jdbc:mysql://u:hunter2@h/', oops 1);",
        "CREATE TABLE t USING starrocks OPTIONS (`base-url` 'jdbc:mysql://h/?password=hunter2', oops 1);",
        "CREATE TABLE t USING starrocks OPTIONS (nodeUrls 'root:hunter2@h:8030');",
        "SET pw2 = hunter2; oops;",
        "SET fs.s3a.secret.key=hunter2; oops;",
        "SET fs.azure.account.key.lake.dfs.core.windows.net=hunter2; oops;",
        "SET fs.s3a.encryption.key=hunter2; oops;",
    ] {
        fails(&sandbox, 1, line).says("***").never_says("hunter2");
    }
    sandbox.culvert("run job.sql -i a=1 password=hunter2").exits(2).never_says("hunter2");
}

#[test]
fn no_password_reaches_the_log_the_report_or_the_journal() {
    let Some(server) = StarRocks::stand_in() else { return };
    let options = server.options_sql("t").replace(PASSWORD, "${login}");
    let sandbox =
        Sandbox::with_job(&format!("CREATE TABLE t USING starrocks OPTIONS ({options}); INSERT INTO t SELECT 1 n;"));
    let run = |password: &str| sandbox.culvert(&format!("run job.sql --log trace --report r.json -i login={password}"));
    run("wrong-0ne").exits(1).never_says("wrong-0ne");
    let basic = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("root:{PASSWORD}"));
    run(PASSWORD).succeeds().never_says(PASSWORD).never_says(&basic);

    for file in sandbox.files("state").iter().map(|file| format!("state/{file}")).chain(["r.json".to_owned()]) {
        assert!(!fs::read_to_string(sandbox.path(&file)).unwrap().contains(PASSWORD), "{file}");
    }
    // Both were attempts at one run: a password is no part of its key.
    assert_eq!(sandbox.culvert("runs").succeeds().stdout.lines().count(), 2);
}
