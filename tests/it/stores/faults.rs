//! A store that throttles, hangs up, or changes under a job.

use std::collections::HashSet;

use culvert_connector::Settings;
use culvert_storage::Location;
use culvert_test_support::proxy::{Fault, Proxy};
use culvert_test_support::s3::{self, Bucket};
use rustix::process::Signal;

use super::{data_keys, litter_in, rows_in};
use crate::harness::{Sandbox, wait_until};

/// Copies `in`, whose lines of 1 KB make an upload of two parts, to `out`. The journal is in the bucket too.
fn copying(bucket: &Bucket) -> (Sandbox, Proxy, String) {
    let proxy = Proxy::to(&bucket.endpoint);
    bucket.put("in/0.txt", lines());
    let sandbox = Sandbox::with_job(&format!(
        "{}SET fs.s3a.attempts.maximum = 3;
         CREATE TABLE copy (value STRING) USING text LOCATION '{}'; INSERT INTO copy SELECT * FROM text.`{}`;",
        s3::set(&proxy.url),
        bucket.url("out"),
        bucket.url("in")
    ));
    (sandbox, proxy, format!("run job.sql --memory-limit 180MiB --run-id 1 --state {}", bucket.url("state")))
}

fn lines() -> String {
    (0..9000).map(|line| format!("{line:01000}\n")).collect()
}

fn copied(bucket: &Bucket) -> Vec<u8> {
    let files = data_keys(bucket).into_iter().filter(|key| key.starts_with("out/"));
    let text = String::from_utf8(files.flat_map(|key| bucket.get(&key).unwrap()).collect()).unwrap();
    itertools::sorted(text.split_inclusive('\n')).collect::<String>().into()
}

#[test]
fn a_job_succeeds_though_every_request_fails_at_first() {
    let faults = [Fault::Refuse(503, "SlowDown"), Fault::CutRequest, Fault::DropReply, Fault::Reset, Fault::CutReply];
    std::thread::scope(|scope| {
        for (number, fault) in faults.into_iter().enumerate() {
            let Some(bucket) = Bucket::create() else { return };
            scope.spawn(move || {
                let (sandbox, proxy, run) = copying(&bucket);
                let mut seen = HashSet::new();
                proxy.set_rule(move |request| if seen.insert(request.to_owned()) { fault } else { Fault::None });
                sandbox.culvert(&run).succeeds();
                assert!(copied(&bucket) == lines().as_bytes(), "fault {number}");
                assert_eq!(litter_in(&bucket), [""; 0], "fault {number}");
            });
        }
    });
}

#[test]
fn a_fault_that_lasts_asks_for_a_retry_and_changes_nothing() {
    let Some(bucket) = Bucket::create() else { return };
    let (sandbox, proxy, run) = copying(&bucket);
    let cases = [
        ("/in/0.txt", Fault::CutReply, "connection"),
        ("partNumber=2", Fault::CutRequest, "connection"),
        ("partNumber=2", Fault::Refuse(503, "SlowDown"), "503: SlowDown"),
    ];
    for (sign, fault, message) in cases {
        proxy.set_rule(move |request| if request.contains(sign) { fault } else { Fault::None });
        sandbox.culvert(&run).exits(75).says(message);
        assert_eq!((bucket.keys("out"), bucket.open_uploads()), (vec![], vec![]));
    }
    proxy.set_rule(|_| Fault::None);
    sandbox.culvert(&run).succeeds();
    assert!(copied(&bucket) == lines().as_bytes());
}

#[test]
fn a_request_that_is_under_way_at_a_signal_leaves_nothing() {
    let Some(bucket) = Bucket::create() else { return };
    let proxy = Proxy::to(&bucket.endpoint);
    let sandbox = Sandbox::with_job(&format!(
        "{}INSERT OVERWRITE DIRECTORY '{}' USING csv SELECT repeat('x', 500) FROM range(100000000000);",
        s3::set(&proxy.url),
        bucket.url("t")
    ));
    for (method, sign) in [("PUT", ".upload"), ("POST", "?uploads")] {
        let is_late = move |request: &str| request.starts_with(method) && request.contains(sign);
        proxy.set_rule(move |request| if is_late(request) { Fault::Delay } else { Fault::None });
        let running = sandbox.command("run job.sql").spawn();
        wait_until(sign, || proxy.take_requests().iter().any(|request| is_late(request)));
        running.signal(Signal::TERM);
        running.wait().exits(143);
        wait_until("the requests to land", || proxy.is_idle());
        assert_eq!((bucket.keys(""), bucket.open_uploads()), (vec![], vec![]), "{sign}");
    }
}

#[test]
fn a_delete_that_is_tried_again_spares_a_newer_file_of_the_same_name() {
    let Some(bucket) = Bucket::create() else { return };
    let proxy = Proxy::to(&bucket.endpoint);
    let sandbox = Sandbox::with_job(&format!(
        "{}INSERT OVERWRITE DIRECTORY '{}' USING text SELECT 'new';",
        s3::set(&proxy.url),
        bucket.url("out")
    ));
    for fault in [Fault::Refuse(503, "SlowDown"), Fault::CutRequest] {
        ["out/000000_0", "out/000001_0"].iter().for_each(|key| bucket.put(key, "old\n"));
        let running = sandbox.command("run job.sql").freeze_at("folder.before_remove");
        bucket.put("out/000000_0", "newer\n");
        let mut fault = Some(fault);
        proxy.set_rule(move |request| fault.take_if(|_| request.contains("?delete")).unwrap_or(Fault::None));
        running.resume().succeeds();
        assert_eq!(String::from_utf8(copied(&bucket)).unwrap(), "new\nnewer\n");
    }
}

#[test]
fn a_file_that_changes_after_it_was_listed_fails_the_job() {
    let Some(bucket) = Bucket::create() else { return };
    let sandbox = Sandbox::with_job(&format!(
        "{}INSERT OVERWRITE DIRECTORY '{}' USING parquet SELECT * FROM text.`{}`;",
        bucket.set(),
        bucket.url("out"),
        bucket.url("in")
    ));
    bucket.put("in/0", "a\n");
    for (replacement, message) in [(Some("c\n"), "was changed after"), (None, "was removed after")] {
        bucket.put("in/1", "b\n");
        let running = sandbox.command("run job.sql").freeze_at("staging.after_begin");
        replacement.map_or_else(|| bucket.delete("in/1"), |text| bucket.put("in/1", text));
        running.resume().exits(75).says(message).says("/in/1");
        assert_eq!(rows_in(&bucket, "out"), [""; 0]);
    }
}

/// As when a stream's old copy writes to a checkpoint that the new copy is forgetting.
#[tokio::test]
async fn a_local_file_is_written_though_its_folder_is_being_removed() {
    let sandbox = Sandbox::new();
    let folder = Location::parse(sandbox.path("folder").to_str().unwrap(), &Settings::new("UTC")).unwrap();
    for round in 0..200 {
        let file = folder.join(&round.to_string()).unwrap();
        let remove = async {
            folder.remove_files(&folder.names().await.unwrap()).await.unwrap();
            folder.remove_if_empty().await;
        };
        assert!(tokio::join!(file.create("text"), remove).0.unwrap());
    }
}

#[test]
fn a_store_that_ignores_put_if_absent_is_refused() {
    let Some(bucket) = Bucket::create() else { return };
    let (sandbox, proxy, run) = copying(&bucket);
    let mut written = HashSet::new();
    proxy.set_rule(move |request| match request.starts_with("PUT") && !written.insert(request.to_owned()) {
        true => Fault::Accept,
        false => Fault::None,
    });
    sandbox.culvert(&run).exits(1).says("ignores put-if-absent").says("/state");
    sandbox.culvert("run job.sql").exits(1).says("ignores put-if-absent").says("/out");
    assert_eq!(bucket.keys(""), ["in/0.txt"]);
}
