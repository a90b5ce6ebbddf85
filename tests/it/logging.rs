//! The log of the real binary.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use culvert_test_support::databases::Database;
use culvert_test_support::s3::{self, Bucket};
use culvert_test_support::web::{Reply, Server};
use itertools::Itertools;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Running, Sandbox, wait_until};

const JOB: &str = "CREATE TABLE numbers (n INT) USING json OPTIONS (path 'numbers');
CREATE TABLE t (n INT) USING parquet LOCATION 't';
INSERT OVERWRITE t SELECT n FROM numbers;";

const STREAM: &str = "SET job.mode = STREAMING; SET checkpoint.interval = 50;
CREATE TABLE numbers (n INT) USING json OPTIONS (path 'numbers', discovery_mode 'continuous', file_settle_millis '0');
CREATE TABLE t USING parquet OPTIONS (path 't');
INSERT INTO t SELECT n FROM numbers;";

fn with_numbers(job: &str) -> Sandbox {
    let sandbox = Sandbox::with_job(job);
    add_file(&sandbox, "first");
    sandbox
}

/// It appears whole.
fn add_file(sandbox: &Sandbox, name: &str) {
    sandbox.write("draft", r#"{"n": 1}"#);
    fs::create_dir_all(sandbox.path("numbers")).unwrap();
    fs::rename(sandbox.path("draft"), sandbox.path(&format!("numbers/{name}.json"))).unwrap();
}

fn objects(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn has(line: &Value, text: &str) -> bool {
    line["message"].as_str().unwrap().contains(text)
}

#[test]
fn all_of_stderr_can_be_json_and_the_jobs_file_has_the_same_lines() {
    let sandbox = with_numbers(JOB);
    let lines = objects(&sandbox.culvert("run job.sql --log debug --log-format json --log-dir logs").succeeds().stderr);
    let reading = lines.iter().find(|line| has(line, "reading split=")).unwrap();
    assert!(reading["pipeline"] == "t" && reading["task"].is_u64(), "{reading}");
    let of_job = lines.iter().filter(|line| line["job"] == reading["job"]).collect_vec();
    assert!(of_job.iter().any(|line| line["target"].as_str().unwrap().starts_with("datafusion")));

    let name = format!("job-{}.log", reading["job"].as_str().unwrap());
    assert_eq!(sandbox.files("logs"), [name.as_str()]);
    let kept = objects(&fs::read_to_string(sandbox.path("logs").join(name)).unwrap());
    assert_eq!(kept.iter().counts(), of_job.into_iter().counts());

    sandbox.write("job.sql", "INSERT INTO nowhere VALUES (1)");
    let failure = objects(&sandbox.culvert("run job.sql --log-format json").exits(1).stderr);
    assert!(failure.iter().any(|line| line["level"] == "ERROR" && has(line, "nowhere")), "{failure:?}");
}

#[test]
fn the_summary_comes_after_the_lines_and_stays_when_the_log_is_off() {
    let sandbox = with_numbers(JOB);
    let is_logged = |line: &&str| line.split(' ').next().unwrap().parse::<chrono::DateTime<chrono::Utc>>().is_ok();
    let summary = sandbox.culvert("run job.sql --log off").succeeds().stderr;
    assert!(!summary.is_empty() && !summary.lines().any(|line| is_logged(&line)), "{summary}");
    let all = sandbox.culvert("run job.sql --log trace").succeeds().says("committed table=").stderr;
    assert_eq!(all.lines().skip_while(is_logged).count(), summary.lines().count());
}

#[test]
fn sighup_reads_the_filter_file_again() {
    let sandbox = with_numbers(STREAM);
    let publish = |running: &Running, name: &str, checkpoint: usize| {
        add_file(&sandbox, name);
        running.wait_for(&format!("published checkpoint={checkpoint}"));
    };
    sandbox.write("levels", "# nothing yet\n");
    let running = sandbox.command("run job.sql --log-filter-file levels").spawn();
    running.wait_for("published checkpoint=1");

    sandbox.write("levels", "culvert_connector=loud\n");
    running.signal(Signal::HUP);
    running.wait_for("the levels stay as they are");
    publish(&running, "second", 2);
    assert!(!running.has_logged("DEBUG"));

    sandbox.write("levels", "culvert_connector=debug\n");
    running.signal(Signal::HUP);
    running.wait_for("read the levels");
    publish(&running, "third", 3);
    running.signal(Signal::TERM);
    running.wait().succeeds().says("third.json").never_says("second.json");
}

#[test]
fn without_a_filter_file_sighup_ends_the_process() {
    let sandbox = with_numbers(STREAM);
    // Where the tests run under nohup, the process would otherwise inherit an ignored SIGHUP.
    let command = ["--default-signal=HUP", env!("CARGO_BIN_EXE_culvert"), "run", "job.sql"];
    let running = sandbox.program("env").args(command).spawn();
    running.wait_for("streaming run=");
    running.signal(Signal::HUP);
    running.wait().exits(128 + Signal::HUP.as_raw());
}

#[test]
fn a_job_publishes_while_nobody_reads_its_stderr() {
    let sandbox = with_numbers(JOB);
    // Their names alone overfill a pipe.
    (0..500).for_each(|number| add_file(&sandbox, &format!("{number:0200}")));
    let mut command = Command::new(env!("CARGO_BIN_EXE_culvert"));
    command.args(["run", "job.sql", "--state", "state", "--log", "culvert=debug"]).current_dir(sandbox.path(""));
    let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the job to end", || child.try_wait().unwrap().is_some());
    assert!(child.wait().unwrap().success());
    assert_eq!(sandbox.rows("t").len(), 501);
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(!lines.any(|line| line.unwrap().contains("committed")), "the pipe was never full");
}

#[test]
fn a_literal_cannot_forge_a_line() {
    let sandbox = Sandbox::with_job(
        "CREATE TABLE t (n INT) USING parquet LOCATION 't';
        INSERT OVERWRITE t SELECT length(concat(CAST(id AS STRING), '\\nFORGED\\u001b[2K')) FROM range(3)",
    );
    let ended = sandbox.culvert("run job.sql --log debug").succeeds().says("FORGED").never_says("\x1b");
    assert!(ended.stderr.lines().filter(|line| line.contains("FORGED")).all(|line| line.contains(" DEBUG ")));
}

#[test]
fn no_level_shows_a_secret() {
    const PASSWORD: &str = "open-sesame";
    let mut job = String::new();
    let (databases, bucket) = (Database::servers().collect_vec(), Bucket::create());
    for (index, database) in databases.iter().enumerate() {
        database.sql("CREATE TABLE t (name varchar(99))");
        job += &format!("CREATE TABLE d{index} USING jdbc OPTIONS (url '{}', dbtable 't');", database.url);
        job += &format!("INSERT INTO d{index} VALUES ('a');");
    }
    if let Some(bucket) = &bucket {
        job += &format!("{} INSERT OVERWRITE DIRECTORY '{}' USING csv SELECT 1;", bucket.set(), bucket.url("out"));
    }
    // The plans have this one as a literal, where only a mask can hide it.
    job += &format!(
        "CREATE TABLE unused USING jdbc OPTIONS (url 'jdbc:sqlite:a.db', dbtable 't', password '{PASSWORD}');
         INSERT OVERWRITE DIRECTORY 'out' USING csv SELECT concat('<{PASSWORD}>', CAST(id AS STRING)) FROM range(2);"
    );
    let sandbox = Sandbox::with_job(&job);
    let filter = "trace,sqlparser=trace,hyper=trace,h2=trace,aws=trace,tokio_postgres=trace,datafusion=trace";
    let ended = sandbox.culvert(&format!("run job.sql --log {filter} --log-dir logs")).succeeds().says("<***>");
    let file = fs::read_to_string(sandbox.path("logs").join(&sandbox.files("logs")[0])).unwrap();
    for secret in [PASSWORD, s3::SECRET_KEY, s3::ACCESS_KEY] {
        let shown = ended.stderr.lines().chain(file.lines()).find(|line| line.contains(secret));
        assert_eq!(shown, None);
    }
}

#[test]
fn lines_reach_a_collector_and_one_that_is_down_fails_nothing() {
    let (sandbox, collector) = (with_numbers(JOB), Server::start(|_| Reply::ok("{}")));
    sandbox
        .culvert(&format!("run job.sql --log info,hyper=debug --log-otlp {}", collector.url))
        .succeeds()
        .never_says("hyper");
    let sent = collector.requests().iter().map(|request| &request.body).join("");
    assert!(sent.contains("committed table=") && sent.contains("culvert.job.id"), "{sent}");

    let down = Server::start(|_| Reply::new(503, "{}"));
    sandbox.culvert(&format!("run job.sql --log-otlp {}", down.url)).succeeds().says("reached the collector");
}

#[test]
fn a_bad_flag_is_a_usage_error() {
    let sandbox = with_numbers(JOB);
    for (flag, complaint) in [
        ("--log dbug", "`dbug` is no level"),
        ("--log culvert-jdbc=debug", "is no module's name"),
        ("--log-filter-file missing", "--log-filter-file missing"),
        ("--log-format xml", "xml"),
        ("--log-dir job.sql", "cannot keep logs in job.sql"),
        ("--log-file-size 2GiB", "from 1KiB to 1GiB"),
        ("--log-keep-days 0", "--log-keep-days"),
        ("--log-otlp collector", "--log-otlp: expected a URL"),
    ] {
        sandbox.culvert(&format!("run job.sql {flag}")).exits(2).says(complaint);
    }
    assert!(sandbox.files("t").is_empty());
}
