//! Each of a cluster's processes is killed in the middle of a job.

use culvert_test_support::databases::{Database, Kind};
use culvert_test_support::starrocks::StarRocks;
use rustix::process::Signal;

use super::{Cluster, DIVIDED, event_rows, with_events};
use crate::harness::{KILLED, Sandbox, wait_until};

/// One stage, which scans and writes.
const COPY: &str = "SELECT * FROM events";
/// The same rows, through three shuffles. Two tries of a task send a row different ways in the first.
const SHUFFLED: &str = "SELECT l.id, r.k FROM
    (SELECT max(id) AS id FROM (SELECT id, uuid() AS lot FROM events) GROUP BY lot) l JOIN events r ON l.id = r.id";

/// Where a worker dies: in a scan, a shuffle and a write, and on each side of a task's report.
const KILLS: [(&str, &str); 7] = [
    (SHUFFLED, "worker.scan=2*off->return"),
    (SHUFFLED, "worker.output=return"),
    (SHUFFLED, "worker.shuffle=1*off->return"),
    (SHUFFLED, "worker.after_report=1*off->return"),
    (COPY, "worker.scan=3*off->return"),
    (COPY, "worker.output=return"),
    (COPY, "worker.after_report=return"),
];

fn append(table: &str, query: &str) -> String {
    format!("SET cluster.broadcast_size = 0; CREATE TABLE t {table}; INSERT INTO t {query}")
}

/// `take` gives the table's rows and empties it.
fn survives_the_loss_of_a_worker(table: &str, take: impl Fn(&Sandbox) -> Vec<String>) {
    let mut cluster = Cluster::with_survivor();
    for (query, kill) in KILLS {
        let sandbox = cluster.serving(with_events(&append(table, query)));
        cluster.lose_a_worker(kill, || {
            println!("{kill}: {}", sandbox.culvert(&format!("run job.sql {DIVIDED}")).succeeds().stderr);
            assert!(take(&sandbox) == event_rows(), "{kill}");
            assert_eq!(sandbox.staged_files(), [""; 0], "{kill}");
        });
    }
}

#[test]
fn a_folder_gets_each_row_once_when_a_worker_dies() {
    survives_the_loss_of_a_worker("USING parquet OPTIONS (path 't')", |sandbox| {
        let rows = sandbox.rows("t");
        std::fs::remove_dir_all(sandbox.path("t")).unwrap();
        rows
    });
}

#[test]
fn starrocks_gets_each_row_once_when_a_worker_dies() {
    let Some(server) = StarRocks::stand_in() else { return };
    server.sql("CREATE TABLE t (id INT, k INT) DUPLICATE KEY (id) DISTRIBUTED BY HASH (id)");
    survives_the_loss_of_a_worker(&format!("USING starrocks OPTIONS ({})", server.options_sql("t")), |_| {
        assert_eq!((server.tables(), server.open_labels()), (vec!["t".to_owned()], vec![]));
        let rows = server.rows("t");
        server.sql("TRUNCATE TABLE t");
        rows
    });
    let labels = server.labels();
    assert!(labels.iter().all(|label| label.loads == 0 || label.table != "t"), "{labels:?}");
}

#[test]
fn postgres_gets_each_row_once_when_a_worker_dies() {
    let Some(database) = Database::create(Kind::Postgres) else { return };
    database.sql("CREATE TABLE t (id int, k int)");
    survives_the_loss_of_a_worker(&format!("USING jdbc OPTIONS (url '{}', dbtable 't')", database.url), |_| {
        assert_eq!(database.staging(), [""; 0]);
        let rows = database.rows("SELECT * FROM t");
        database.sql("DELETE FROM t");
        rows
    });
}

fn with_held_workers() -> (Cluster, Sandbox) {
    let mut cluster = Cluster::without_workers();
    (0..2).for_each(|_| cluster.add_worker("worker.shuffle=1*sleep(2000)"));
    let sandbox = cluster.serving(with_events(&append("USING parquet OPTIONS (path 't')", SHUFFLED)));
    (cluster, sandbox)
}

const RUN: &str = "run job.sql --run-id night -i cluster.task_rows=10 --log fail_point=trace";
const SHUFFLING: &str = "passing worker.shuffle";

#[test]
fn a_driver_that_is_killed_and_retried_publishes_once() {
    let (cluster, sandbox) = with_held_workers();
    let driver = sandbox.command(RUN).spawn();
    cluster.wait_for(SHUFFLING);
    driver.signal(Signal::KILL);
    driver.wait().exits(KILLED);
    for point in ["journal.before_decided", "journal.after_decided"] {
        assert_eq!(sandbox.rows("t"), [""; 0]);
        sandbox.command(RUN).kill_at(point).run().exits(KILLED);
    }
    sandbox.culvert(RUN).succeeds();
    sandbox.culvert(RUN).succeeds().says("already done");
    assert!(sandbox.rows("t") == event_rows());
    assert_eq!(sandbox.staged_files(), [""; 0]);
    wait_until("the shuffles to be removed", || cluster.home.files("spill").is_empty());
}

#[test]
fn a_signal_to_the_driver_ends_the_workers_tasks() {
    let (cluster, sandbox) = with_held_workers();
    let driver = sandbox.command(RUN).spawn();
    cluster.wait_for(SHUFFLING);
    driver.signal(Signal::TERM);
    driver.wait().exits(128 + Signal::TERM.as_raw());
    wait_until("the shuffles to be removed", || cluster.home.files("spill").is_empty());
    assert_eq!((sandbox.rows("t"), sandbox.staged_files()), (vec![], vec![]));
}

#[test]
fn without_its_scheduler_a_job_exits_75_and_the_workers_join_the_next() {
    let (mut cluster, sandbox) = with_held_workers();
    let driver = sandbox.command(RUN).spawn();
    cluster.wait_for(SHUFFLING);
    cluster.scheduler.signal(Signal::KILL);
    driver.wait().exits(75).says("scheduler");
    sandbox.culvert(RUN).exits(75).says("cannot reach the scheduler");
    assert_eq!((sandbox.rows("t"), sandbox.staged_files()), (vec![], vec![]));

    let address = cluster.url.trim_start_matches("http://");
    cluster.scheduler = cluster.home.command(&format!("cluster scheduler --listen {address}")).spawn();
    wait_until("the workers to join", || cluster.workers.iter().all(|worker| worker.printed().lines().count() == 2));
    sandbox.culvert(RUN).succeeds();
    assert!(sandbox.rows("t") == event_rows());
}

#[test]
fn a_job_goes_on_when_its_only_worker_is_replaced() {
    let mut cluster = Cluster::without_workers();
    let sandbox = cluster.serving(with_events(&append("USING parquet OPTIONS (path 't')", SHUFFLED)));
    sandbox.culvert(RUN).exits(75).says("has no worker");
    cluster.add_worker("worker.shuffle=return");
    let driver = sandbox.command(RUN).spawn();
    cluster.workers.remove(0).wait().exits(KILLED);
    cluster.add_worker("");
    driver.wait().succeeds();
    assert!(sandbox.rows("t") == event_rows());
}
