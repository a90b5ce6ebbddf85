//! A cluster's log, its security, and the other ways to use it.

use culvert_test_support::ports::DeadPort;
use itertools::Itertools;
use rustix::process::Signal;

use super::{Cluster, DIVIDED, TASK_ENDED, event_rows, with_events};
use crate::harness::{Sandbox, wait_until};

const COPY: &str = "INSERT OVERWRITE DIRECTORY 'out' USING parquet SELECT * FROM events";

#[test]
fn workers_log_with_the_job_s_ids_and_their_counts_reach_the_summary() {
    let cluster = Cluster::start();
    let sandbox = cluster.serving(with_events(COPY));
    sandbox.write("events/8", "x\x011\n");
    let run = format!("run job.sql {DIVIDED} --log culvert=debug");
    let driver = sandbox.culvert(&run).succeeds().says("8,001 rows").says("1 unreadable value");
    let job = driver.stderr.split_whitespace().find(|word| word.starts_with("job{job=")).unwrap();
    wait_until("both tasks' lines", || cluster.log().matches(TASK_ENDED).count() >= 2);
    let log = cluster.log();
    let lines = |text| log.lines().filter(move |line| line.contains(text)).collect_vec();
    assert_eq!(lines(TASK_ENDED).len(), 2);
    for line in [lines(TASK_ENDED), lines(": reading")].concat() {
        assert!([job, "pipeline=", "task="].iter().all(|id| line.contains(id)), "{line}");
    }
    for file in 0..=8 {
        assert_eq!(lines(": reading").iter().filter(|line| line.contains(&format!("events/{file}"))).count(), 1);
    }
}

#[test]
fn broadcasts_fit_the_smallest_worker_unless_their_size_is_set() {
    let cluster = Cluster::start();
    let worker = format!("cluster worker --scheduler {} --slots 2 --memory-limit 600MiB", cluster.url);
    let mut worker = cluster.home.command(&worker).spawn();
    worker.url();
    let broadcast_bytes = |flags: &str| -> u64 {
        let driver = cluster.serving(with_events(COPY)).culvert(&format!("run job.sql --log culvert=debug {flags}"));
        let log = driver.succeeds().says("slots=4").stderr;
        log.split_whitespace().find_map(|word| word.strip_prefix("broadcast_bytes=")).unwrap().parse().unwrap()
    };
    assert!((16 << 20..100 << 20).contains(&broadcast_bytes("")));
    assert_eq!(broadcast_bytes("-i cluster.broadcast_size=2GiB"), 2 << 30);
}

#[test]
fn a_level_that_changes_on_the_driver_changes_on_the_workers() {
    let mut cluster = Cluster::without_workers();
    cluster.add_worker("worker.scan=sleep(700)");
    let sandbox = cluster.serving(with_events(COPY));
    sandbox.write("levels", "");
    let driver = sandbox.command("run job.sql --log-filter-file levels").spawn();
    driver.wait_for("submitted to the cluster");
    assert!(!cluster.log().contains("DEBUG"));
    sandbox.write("levels", "debug");
    driver.signal(Signal::HUP);
    driver.wait().succeeds();
    cluster.wait_for("DEBUG");
}

#[test]
fn the_scheduler_sees_nothing_of_a_job_and_no_log_has_its_secrets() {
    let Some(server) = culvert_test_support::starrocks::StarRocks::stand_in() else { return };
    let home = Sandbox::new();
    let mut scheduler = home.command("cluster scheduler --listen 127.0.0.1:0 --log trace").spawn();
    let url = scheduler.url();
    let mut worker = home.command(&format!("cluster worker --scheduler {url} --log trace")).spawn();
    worker.url();
    let options = server.options_sql("t").replace(&server.password, "${env:SR_PASSWORD}");
    let sandbox = with_events(&format!(
        "CREATE TABLE t USING starrocks OPTIONS ({options}); INSERT INTO t SELECT id, 'a literal' AS remark FROM events"
    ));
    let run = sandbox.command(&format!("run job.sql {DIVIDED} --cluster {url} --log trace"));
    run.env("SR_PASSWORD", &server.password).run().succeeds().never_says(&server.password);
    assert_eq!(server.query("SELECT count(*) FROM t"), ["8000"]);
    worker.wait_for(TASK_ENDED);
    assert!(!worker.has_logged(&server.password));
    for word in [&server.password, "a literal", "remark"] {
        assert!(!scheduler.has_logged(word), "{word}");
    }
}

#[test]
fn an_address_beyond_loopback_needs_tls_or_a_trusted_network() {
    let sandbox = with_events(COPY);
    for command in [
        "cluster scheduler --listen 0.0.0.0:0",
        "cluster worker --scheduler 127.0.0.1:1 --listen 0.0.0.0:0",
        "run job.sql --cluster 127.0.0.1:1 --driver-listen 0.0.0.0:0",
    ] {
        sandbox.culvert(command).exits(2).says("--trusted-network");
    }
}

#[test]
fn with_certificates_only_their_holders_take_part() {
    let sandbox = with_events(&COPY.replace("SELECT *", "SELECT DISTINCT *"));
    let openssl = |more: String| {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
        sandbox.program("openssl").args(request.split(' ').chain(more.split(' '))).run().succeeds();
    };
    for name in ["own", "other"] {
        openssl(format!("-subj /CN={name} -keyout {name}-ca.key -out {name}-ca.crt"));
        openssl(format!(
            "-subj /CN=culvert-cluster -keyout {name}.key -out {name}.crt -CA {name}-ca.crt -CAkey {name}-ca.key \
             -addext subjectAltName=DNS:culvert-cluster -addext basicConstraints=critical,CA:FALSE"
        ));
    }
    let holding = |name: &str, command: &str| {
        sandbox
            .command(&format!("{command} --cluster-ca own-ca.crt --cluster-cert {name}.crt --cluster-key {name}.key"))
    };
    let mut scheduler = holding("own", "cluster scheduler --listen 127.0.0.1:0").spawn();
    let url = scheduler.url();
    let join = |name| holding(name, &format!("cluster worker --scheduler {url} --slots 1")).spawn();
    let (mut workers, stranger) = ([join("own"), join("own")], join("other"));
    assert!(workers.iter_mut().all(|worker| worker.url().starts_with("https://")));
    stranger.wait_for("waiting for the scheduler");

    let run = format!("run job.sql {DIVIDED} --cluster {url}");
    holding("other", &run).run().exits(75).says("scheduler");
    sandbox.culvert(&run).exits(2).says("needs --cluster-ca");
    sandbox.culvert(&run.replace("https", "http")).exits(75).says("scheduler");
    assert_eq!(sandbox.rows("out"), [""; 0]);
    holding("own", &run).run().succeeds();
    assert!(sandbox.rows("out") == event_rows() && stranger.printed().is_empty());
}

#[test]
fn a_stream_is_refused_with_the_reason() {
    let sandbox = Sandbox::with_job(
        "SET job.mode = STREAMING; CREATE TABLE out USING parquet OPTIONS (path 'out');
         CREATE TABLE events (id INT) USING json OPTIONS (path 'events', discovery_mode 'continuous');
         INSERT INTO out SELECT * FROM events;",
    );
    sandbox.culvert("run job.sql --cluster 127.0.0.1:1").exits(1).says("a stream cannot run on a cluster, since");
}

#[test]
fn a_server_runs_several_jobs_on_the_workers_at_once() {
    let cluster = Cluster::start();
    let sandbox = with_events(&COPY.replace("'out'", "'out${n}'"));
    let mut server = sandbox.command(&format!("serve --listen 127.0.0.1:0 --cluster {}", cluster.url)).spawn();
    let submit = format!("jobs submit job.sql {DIVIDED} --server {}", server.url());
    let clients = (0..4).map(|n| sandbox.command(&format!("{submit} -i n={n} --run-id job-{n}")).spawn()).collect_vec();
    for (n, client) in clients.into_iter().enumerate() {
        client.wait().succeeds();
        assert!(sandbox.rows(&format!("out{n}")) == event_rows());
        let id = format!("job-{n}");
        wait_until(&id, || cluster.log().lines().any(|line| line.contains(TASK_ENDED) && line.contains(&id)));
    }
}

#[test]
fn a_worker_waits_for_its_scheduler_and_both_end_on_a_signal() {
    let (sandbox, dead) = (Sandbox::new(), DeadPort::take());
    let address = dead.address;
    let mut worker = sandbox.command(&format!("cluster worker --scheduler {address}")).spawn();
    worker.wait_for("waiting for the scheduler");
    let scheduler = sandbox.command(&format!("cluster scheduler --listen {address}")).spawn();
    worker.url();
    worker.signal(Signal::TERM);
    worker.wait().succeeds();
    wait_until("the worker to leave", || scheduler.has_logged("a worker has left"));
    scheduler.signal(Signal::TERM);
    scheduler.wait().succeeds();
}

#[test]
fn seatunnel_s_flags_take_a_scheduler_but_no_cluster_s_name() {
    let (cluster, sandbox) = (Cluster::start(), Sandbox::with_examples());
    sandbox.culvert("--config examples/customers.conf --cluster nightly").exits(2).says("not a cluster's name");
    sandbox.culvert(&format!("--config examples/customers.conf --cluster {}", cluster.url)).succeeds();
    cluster.wait_for(TASK_ENDED);
}
