//! Many jobs in one process.

use std::collections::HashSet;

use culvert_test_support::databases::{Database, Kind};
use culvert_test_support::kafka::Broker;
use culvert_test_support::starrocks::StarRocks;
use itertools::Itertools;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{STREAM, Server, append};
use crate::harness::{Sandbox, wait_until};

#[test]
fn each_line_of_twenty_jobs_at_once_has_its_own_job_s_ids() {
    let (Some(postgres), Some(mysql)) = (Database::create(Kind::Postgres), Database::create(Kind::MySql)) else {
        return;
    };
    let Some(starrocks) = StarRocks::start() else { return };
    let (sandbox, broker) = (Sandbox::new(), Broker::start());
    let server = sandbox.serve("--max-running 20 --log culvert=debug --log-format json");
    // Whatever a job reads or writes has its mark in its name, so a line shows whose it is.
    let marks = (0..20).map(|number| format!("mark{number:02}")).collect_vec();
    let jobs = marks.iter().enumerate().map(|(number, mark)| {
        let source = if number % 2 == 0 {
            sandbox.write(&format!("in/{mark}/0.json"), r#"{"id": 1}"#);
            format!("json OPTIONS (path 'in/{mark}')")
        } else {
            let topic = broker.create_topic(mark, 1);
            broker.produce(&topic, 0, [r#"{"id": 1}"#]);
            format!(
                "kafka OPTIONS (`bootstrap.servers` '{}', topic '{topic}', start_mode 'earliest')",
                broker.address()
            )
        };
        let target = match number % 5 {
            0 => format!("parquet OPTIONS (path '{mark}')"),
            1 => format!("delta LOCATION '{mark}'"),
            2 => format!("jdbc OPTIONS (url '{}', dbtable '{mark}')", postgres.url),
            3 => format!("jdbc OPTIONS (url '{}', dbtable '{mark}')", mysql.url),
            _ => format!("starrocks OPTIONS ({})", starrocks.options_sql(mark)),
        };
        format!(
            "CREATE TABLE from_{mark} (id INT) USING {source}; CREATE TABLE to_{mark} (id INT) USING {target};
             INSERT INTO to_{mark} SELECT max(id) FROM from_{mark} GROUP BY id % 2"
        )
    });
    let (jobs, client) = (jobs.collect_vec(), &server);
    std::thread::scope(|scope| {
        marks.iter().zip(&jobs).for_each(|(mark, text)| _ = scope.spawn(move || client.submit(mark, text)))
    });
    marks.iter().for_each(|mark| _ = server.ends(mark, "FINISHED"));
    let own_lines = server.lines("mark07");
    server.running.signal(Signal::TERM);

    let (log, mut with_task) = (server.running.wait().succeeds().stderr, HashSet::new());
    for text in log.lines() {
        let line: Value = serde_json::from_str(text).expect(text);
        let Some(job) = line["job"].as_str() else {
            assert!(line["target"].as_str().unwrap().starts_with("culvert::server::listen"), "no job: {text}");
            continue;
        };
        assert!(marks.iter().all(|mark| mark == job || !text.contains(mark)), "another job's line: {text}");
        if line["message"].as_str().unwrap().starts_with("reading") {
            assert_eq!((&line["pipeline"], line["task"].is_null()), (&json!(format!("to_{job}")), false), "{text}");
            with_task.insert(job.to_owned());
        }
    }
    assert_eq!(with_task.len(), 20);
    assert_eq!(own_lines.len(), log.lines().filter(|line| line.contains("mark07")).count());
}

#[test]
fn raising_one_job_s_level_changes_only_its_lines() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("");
    server.submit("loud", STREAM);
    server.submit("quiet", &STREAM.replace("'out'", "'other'"));
    let mut rows = 0;
    let mut debug_lines_after_a_row = || {
        rows += 1;
        sandbox.add_id(rows);
        ["loud", "quiet"].map(|id| {
            server.has_checkpoint(id, rows.into());
            server.lines(id).iter().filter(|line| line["level"] == "DEBUG").count()
        })
    };
    assert_eq!(debug_lines_after_a_row(), [0, 0]);
    server.post("/loggers/job-loud?level=DEBUG", "").json();
    assert_eq!(server.job("loud")["logLevel"], "debug");
    assert!(
        server.get("/loggers").json()["loggers"]
            .as_array()
            .unwrap()
            .contains(&json!({"name": "job-loud", "level": "debug"}))
    );
    assert!(matches!(debug_lines_after_a_row(), [(1..), 0]));
    server.send("DELETE /loggers/job-loud", "", b"").json();
    let settled = debug_lines_after_a_row();
    assert_eq!(debug_lines_after_a_row(), settled);
    server.post("/loggers/culvert_connector?level=debug", "").json();
    assert!(matches!(debug_lines_after_a_row(), [_, (1..)]));
}

#[test]
fn a_job_that_fails_or_panics_does_not_touch_another() {
    let sandbox = Sandbox::new();
    let server = Server::start(sandbox.serving("").env("FAILPOINTS", "journal.before_started=1*off->1*panic(boom)"));
    server.submit("stream", &STREAM.replace("= 50", "= 1h"));
    server.running.wait_for("streaming run=");
    // The stream's second generation or this job meets the panic, whichever comes first.
    server.submit("victim", "ASSERT true");
    let failed = || ["victim", "stream"].into_iter().find(|id| server.job(id)["jobStatus"] == "FAILED");
    wait_until("the panic", || failed().is_some());
    assert!(server.lines(failed().unwrap()).iter().any(|line| line["message"].as_str().unwrap().contains("boom")));
    server.submit("fails", &append("bad", "SELECT 1 / (id - 1) AS x FROM range(3)"));
    server.submit("passes", &append("good", "SELECT 1 AS id"));
    assert_eq!(server.ends("fails", "FAILED")["report"]["exit_code"], 1);
    server.ends("passes", "FINISHED");
    assert_eq!(server.get("/finished-jobs/FAILED").json().as_array().unwrap().len(), 2);
}

#[test]
fn two_thousand_jobs_leave_memory_files_and_scratch_space_as_they_were() {
    const AT_ONCE: usize = 20;
    let sandbox = Sandbox::new();
    sandbox.write("spill/.keep", "");
    let server = sandbox.serve(&format!("--max-running {AT_ONCE} --max-history 100 --spill-dir spill --log warn"));
    let figure = |name: &str| -> u64 {
        let metrics = server.get("/metrics").text;
        metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).expect(&metrics)
    };
    let open_files = || std::fs::read_dir(format!("/proc/{}/fd", server.running.id())).unwrap().count();
    // The view has two readers, so each job has a spill file.
    let job = |number: usize| {
        let view = format!("CREATE TEMPORARY VIEW v AS SELECT {number} AS id;");
        format!("{view} {}", append(&format!("out/{number}"), "SELECT * FROM v UNION ALL SELECT * FROM v"))
    };
    let run = |numbers: std::ops::Range<usize>| {
        for some in &numbers.clone().chunks(10 * AT_ONCE) {
            let last = some.inspect(|number| server.submit(&number.to_string(), &job(*number))).last().unwrap();
            let ended = |status| figure(&format!("culvert_jobs_ended_total{{status=\"{status}\"}}"));
            wait_until("the jobs to end", || {
                std::thread::sleep(std::time::Duration::from_millis(50));
                ended("FINISHED") + ended("FAILED") > last as u64
            });
            assert_eq!(ended("FAILED"), 0);
        }
    };
    // It opens some more after it has told its address.
    assert_eq!(figure("culvert_spill_bytes"), 0);
    let files_at_start = open_files();
    run(0..400);
    let resident_when_warm = figure("culvert_resident_bytes");
    run(400..2000);
    assert_eq!(sandbox.rows("out/1999"), ["1999", "1999"]);
    wait_until("the files to be closed", || open_files() <= files_at_start + 1);
    assert_eq!((figure("culvert_spill_bytes"), sandbox.files("spill").len()), (0, 1));
    wait_until("the history to be trimmed", || sandbox.files("state/server/jobs").len() == 100);
    let resident = figure("culvert_resident_bytes");
    assert!(resident < resident_when_warm + (48 << 20), "{resident_when_warm} bytes grew to {resident}");
}

#[test]
fn busy_jobs_and_idle_connections_lock_nobody_out() {
    let sandbox = Sandbox::new();
    let server = Server::start(sandbox.serving("").env("TOKIO_WORKER_THREADS", "1"));
    let slow = "SELECT sum(levenshtein(repeat(string(id), 200000), repeat('b', 400000))) AS n FROM range(100)";
    server.submit("busy", &append("out", slow));
    wait_until("the plan", || server.job("busy")["graph"]["vertices"] != json!([]));
    let idle = (0..300).map(|_| std::net::TcpStream::connect(server.host()).unwrap()).collect_vec();
    assert_eq!(server.job("busy")["jobStatus"], "RUNNING");
    assert_eq!(std::io::Read::read(&mut &idle[0], &mut [0]).unwrap_or(0), 0);
}
