//! A scheduler stops a job half-way, and starts its retry at once.

use culvert_test_support::starrocks::StarRocks;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Sandbox, wait_until};

fn job(table: &str, verb: &str, rows: u64) -> String {
    format!("{table}; INSERT {verb} t SELECT id FROM range({rows});")
}

const ENDLESS: u64 = 1 << 50;
const FOLDER: &str = "CREATE TABLE t (id BIGINT) USING parquet LOCATION 't'";

#[test]
fn a_signal_before_the_decision_aborts_a_folders_staging() {
    for signal in [Signal::INT, Signal::TERM] {
        let sandbox = Sandbox::new();
        sandbox.run(&job(FOLDER, "INTO", 1)).succeeds();
        let before = sandbox.files("t");
        sandbox.write("job.sql", job(FOLDER, "OVERWRITE", ENDLESS));
        let running = sandbox.command("run job.sql --report report.json").spawn();
        wait_until("staging", || !sandbox.staged_files().is_empty());
        running.signal(signal);
        running.wait().exits(128 + signal.as_raw()).says("nothing was published");
        assert_eq!((sandbox.files("t"), sandbox.staged_files()), (before, vec![]));
        assert_eq!(sandbox.json("report.json")["exit_code"], 128 + signal.as_raw());
    }
}

#[test]
fn a_stopped_starrocks_load_cannot_publish_and_its_retry_leaves_one_copy() {
    let Some(server) = StarRocks::stand_in() else { return };
    let table = format!("CREATE TABLE t USING starrocks OPTIONS ({})", server.options_sql("t"));
    for verb in ["INTO", "OVERWRITE"] {
        for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
            server.reset();
            server.sql("CREATE TABLE t (id BIGINT) DUPLICATE KEY (id) DISTRIBUTED BY HASH (id)");
            server.fault(json!({"op": "load", "kind": "hang_after", "seconds": 600}));
            let sandbox = Sandbox::with_job(&job(&table, verb, 1000));
            let stopped = sandbox.command("run job.sql --run-id night").spawn();
            server.wait_until("a load", |server| server.faults_fired() > 0);
            stopped.signal(signal);
            if signal == Signal::INT {
                stopped.wait().exits(130);
                assert_eq!((server.tables(), server.open_labels()), (vec!["t".to_owned()], vec![]));
            }

            sandbox.culvert("run job.sql --run-id night").succeeds();
            server.release();
            assert_eq!(server.query("SELECT count(*), count(DISTINCT id) FROM t"), ["1000|1000"]);
            assert_eq!((server.tables(), server.open_labels()), (vec!["t".to_owned()], vec![]));
        }
    }
}

#[test]
fn a_transaction_that_begins_after_the_signal_is_rolled_back() {
    let Some(server) = StarRocks::stand_in() else { return };
    let table = format!("CREATE TABLE t USING starrocks OPTIONS ({})", server.options_sql("t"));
    for (verb, rows) in [("INTO", ENDLESS), ("INTO", 3), ("OVERWRITE", 3)] {
        server.reset();
        server.sql("CREATE TABLE t (id BIGINT) DUPLICATE KEY (id) DISTRIBUTED BY HASH (id)");
        server.fault(json!({"op": "begin", "kind": "hang_before", "seconds": 1}));
        let sandbox = Sandbox::with_job(&job(&table, verb, rows));
        let running = sandbox.command("run job.sql").spawn();
        server.wait_until("the request", |server| server.faults_fired() > 0);
        running.signal(Signal::TERM);
        running.wait().exits(143);
        server.wait_until("the transaction", |server| !server.labels().is_empty());
        assert_eq!((server.tables(), server.open_labels()), (vec!["t".to_owned()], vec![]), "{verb} {rows}");
    }
}

#[test]
fn a_signal_after_the_decision_lets_the_commit_finish() {
    let sandbox = Sandbox::with_job(&job(FOLDER, "INTO", 2));
    let running = sandbox.command("run job.sql").freeze_at("journal.after_decided");
    running.signal(Signal::TERM);
    running.resume().succeeds();
    assert_eq!(sandbox.rows("t"), ["0", "1"]);
}

#[test]
fn a_commit_that_hangs_is_left_for_the_next_attempt() {
    let Some(server) = StarRocks::stand_in() else { return };
    server.sql("CREATE TABLE t (id BIGINT) DUPLICATE KEY (id) DISTRIBUTED BY HASH (id)");
    server.fault(json!({"op": "commit", "kind": "hang_before", "seconds": 600}));
    let sandbox = Sandbox::with_job(&job(
        &format!("CREATE TABLE t USING starrocks OPTIONS ({})", server.options_sql("t")),
        "INTO",
        2,
    ));
    let running = sandbox.command("run job.sql --run-id night").spawn();
    server.wait_until("the commit", |server| server.faults_fired() > 0);
    running.signal(Signal::TERM);
    running.wait().exits(143);
    sandbox.culvert("run job.sql --run-id night").succeeds().says("earlier attempt");
    assert_eq!(server.rows("t"), ["0", "1"]);
}
