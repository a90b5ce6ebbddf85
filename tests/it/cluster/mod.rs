//! A scheduler, two workers and a driver, each a process of the real binary.

mod answers;
mod connectors;
mod ledger;
mod losses;
mod operation;

use itertools::Itertools;

use crate::harness::{KILLED, Running, Sandbox, wait_until};

/// Has even small tables divided among tasks.
const DIVIDED: &str = "-i cluster.task_rows=10";
const TASK_ENDED: &str = "a task has ended";

const EVENTS: &str = "CREATE EXTERNAL TABLE events (id INT, k INT) LOCATION 'events';";
const EVENT_COUNT: usize = 8000;

struct Cluster {
    /// Its processes know nothing of a job's folder and environment.
    home: Sandbox,
    url: String,
    scheduler: Running,
    workers: Vec<Running>,
}

impl Cluster {
    fn without_workers() -> Self {
        let home = Sandbox::new();
        let mut scheduler = home.command("cluster scheduler --listen 127.0.0.1:0").spawn();
        Self { url: scheduler.url(), home, scheduler, workers: Vec::new() }
    }

    fn start() -> Self {
        let mut cluster = Self::without_workers();
        cluster.add_worker("");
        cluster.add_worker("");
        cluster
    }

    /// Its worker is slow, so that it seldom takes all the tasks from one that is to die.
    fn with_survivor() -> Self {
        let mut cluster = Self::without_workers();
        cluster.add_worker("worker.after_report=sleep(50)");
        cluster
    }

    /// Adds a worker that dies at this fail point, and repeats `run` until it has.
    fn lose_a_worker(&mut self, kill: &str, run: impl Fn()) {
        self.add_worker(kill);
        let mut doomed = self.workers.pop().unwrap();
        wait_until(kill, || {
            run();
            doomed.has_ended()
        });
        doomed.wait().exits(KILLED);
    }

    fn add_worker(&mut self, fail_points: &str) {
        std::fs::create_dir_all(self.home.path("spill")).unwrap();
        let worker = self.home.command(&format!("cluster worker --scheduler {} --slots 1 --spill-dir spill", self.url));
        let mut worker = worker.env("FAILPOINTS", fail_points).env("TZ", "America/Lima").spawn();
        worker.url();
        self.workers.push(worker);
    }

    fn serving(&self, mut sandbox: Sandbox) -> Sandbox {
        sandbox.cluster = Some(self.url.clone());
        sandbox
    }

    fn log(&self) -> String {
        self.workers.iter().chain([&self.scheduler]).map(Running::logged).join("")
    }

    /// A line may come after the driver has exited.
    fn wait_for(&self, logged: &str) {
        wait_until(logged, || self.log().contains(logged));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.log());
        }
    }
}

/// Runs a test of the examples embedded, and then on a cluster.
pub fn both_ways(test: impl Fn(&Sandbox)) {
    test(&Sandbox::with_examples());
    let cluster = Cluster::start();
    let sandbox = cluster.serving(Sandbox::with_examples());
    test(&sandbox);
    let is_skipped = !sandbox.path("state").exists();
    if !is_skipped {
        cluster.wait_for(TASK_ENDED);
    }
}

/// With the table of [`EVENTS`] in eight files. Its `k` is the id's last three digits.
fn with_events(job: &str) -> Sandbox {
    let sandbox = Sandbox::with_job(&format!("{EVENTS} {job}"));
    for (file, ids) in (0..EVENT_COUNT).chunks(EVENT_COUNT / 8).into_iter().enumerate() {
        sandbox.write(&format!("events/{file}"), ids.map(|id| format!("{id}\x01{}\n", id % 1000)).join(""));
    }
    sandbox
}

fn event_rows() -> Vec<String> {
    (0..EVENT_COUNT).map(|id| format!("{id}|{}", id % 1000)).sorted().collect()
}
