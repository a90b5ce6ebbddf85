//! A server that is killed or stopped, and started again.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use super::{STREAM, Server, append};
use crate::harness::{KILLED, Sandbox};

#[test]
fn a_batch_job_that_is_killed_at_any_step_of_its_commit_publishes_once() {
    let points = [
        "journal.after_attempted",
        "journal.after_decided",
        "commit.after",
        "journal.after_done",
        "history.before_end",
    ];
    for point in points {
        let sandbox = Sandbox::new();
        Server::start(sandbox.serving("").kill_at(point)).dies_of("night", &append("out", "SELECT * FROM range(3)"));
        sandbox.serve("").ends("night", "FINISHED");
        assert_eq!(sandbox.rows("out"), ["0", "1", "2"], "{point}");
        assert_eq!(sandbox.serve("").job("night")["jobStatus"], "FINISHED");
    }
}

#[test]
fn a_stream_and_the_queue_behind_it_outlive_a_kill_and_a_stop() {
    let sandbox = Sandbox::new();
    let server = Server::start(sandbox.serving("--max-running 1").env("FAILPOINTS", "commit.after=1*off->return"));
    server.submit("stream", STREAM);
    server.submit("waiting", &append("later", "SELECT 1 AS id"));
    server.has_checkpoint("stream", 0);
    sandbox.add_id(1);
    server.running.wait().exits(KILLED);

    let server = sandbox.serve("--max-running 1");
    sandbox.serving("").run().exits(1).says("another server");
    sandbox.add_id(2);
    server.has_checkpoint("stream", 2);
    sandbox.add_id(3);
    server.running.signal(Signal::TERM);
    server.running.wait().succeeds();
    assert_eq!((sandbox.rows("out").len(), sandbox.rows("later").len()), (3, 0));

    let server = sandbox.serve("");
    server.ends("waiting", "FINISHED");
    sandbox.add_id(4);
    server.has_checkpoint("stream", 1);
    assert_eq!(sandbox.rows("out"), ["1", "2", "3", "4"]);
}

#[test]
fn a_job_s_secrets_are_kept_for_the_owner_alone_and_only_until_it_ends() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("");
    let text = format!("SET my.password = '${{password}}'; {STREAM}");
    server.post("/api/jobs", json!({"jobId": "a", "text": text, "variables": {"password": "hunter2"}})).json();
    server.has_checkpoint("a", 0);
    let holds_it = |file: &String| {
        std::fs::read_to_string(sandbox.path("state").join(file)).unwrap_or_default().contains("hunter2")
    };
    let holders = || sandbox.files("state").into_iter().filter(holds_it).collect::<Vec<_>>();
    assert_eq!(holders(), ["server/jobs/a.json"]);
    let mode = |path| std::fs::metadata(sandbox.path(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("state/server/jobs"), mode("state/server/jobs/a.json")), (0o700, 0o600));
    for path in ["/api/jobs", "/api/jobs/a", "/job-info/a", "/logs/job-a.log"] {
        assert!(!server.get(path).text.contains("hunter2"), "{path}");
    }
    server.post("/stop-job", json!({"jobId": "a"})).json();
    server.ends("a", "CANCELED");
    assert_eq!(holders(), [""; 0]);
}

#[test]
fn a_job_whose_include_has_changed_is_held_and_a_damaged_record_hides_no_other() {
    let (sandbox, first) = (Sandbox::new(), append("out", "SELECT 1 AS id"));
    sandbox.write("included.sql", &first);
    let server = Server::start(sandbox.serving("").kill_at("history.before_end"));
    server.dies_of("a", &format!("SOURCE '{}'", sandbox.path("included.sql").display()));

    sandbox.write("state/server/jobs/torn.json", "{");
    let more = format!("{first}; CREATE TABLE u USING parquet OPTIONS (path 'u'); INSERT INTO u SELECT 1 AS id");
    for (text, why) in [(more.as_str(), "no longer those"), ("SELEC", "is held")] {
        sandbox.write("included.sql", text);
        let server = sandbox.serve("");
        let job = server.job("a");
        assert!(job["jobStatus"] == "PENDING" && job["report"].to_string().contains(why), "{job}");
        server.running.wait_for("torn.json is damaged");
    }
    sandbox.write("included.sql", &first);
    sandbox.serve("").ends("a", "FINISHED");
    assert_eq!(sandbox.rows("out"), ["1"]);
}

#[test]
fn a_waiting_job_that_has_published_is_not_reported_as_cancelled() {
    let (sandbox, job) = (Sandbox::new(), append("sums", "SELECT 1 AS id"));
    let server = sandbox.serve("--max-running 1");
    server.submit("a", &job);
    server.ends("a", "FINISHED");
    server.submit("stream", STREAM);
    server.submit("a", &job);
    server.post("/stop-job", json!({"jobId": "a"})).json();
    server.ends("a", "FINISHED");
    assert_eq!(sandbox.rows("sums"), ["1"]);
}

#[test]
fn a_secret_variable_that_an_error_would_quote_is_kept_nowhere() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve("--log debug");
    let submission =
        json!({"jobId": "a", "text": "ASSERT int('${api_token}') > 0", "variables": {"api_token": "hunter2"}});
    server.post("/api/jobs", submission).json();
    assert!(server.ends("a", "FAILED")["report"]["error"]["message"].as_str().unwrap().contains("***"));
    server.running.signal(Signal::TERM);
    server.running.wait().succeeds().never_says("hunter2");
    for file in sandbox.files("state/server") {
        assert!(
            !std::fs::read_to_string(sandbox.path("state/server").join(&file)).unwrap().contains("hunter2"),
            "{file}"
        );
    }
}
