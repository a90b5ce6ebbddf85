//! A scratch folder in which the real binary runs, and a reader of its output that shares no code with it.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
/// The exit code of a process that a fail point has killed.
pub const KILLED: i32 = 128 + 9;

/// Only so that a hang fails its test.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Sandbox {
    folder: tempfile::TempDir,
    processes: AtomicUsize,
    /// The URL of the scheduler on whose workers its jobs run.
    pub cluster: Option<String>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), processes: AtomicUsize::new(0), cluster: None }
    }

    /// With this text as `job.sql`.
    pub fn with_job(job: &str) -> Self {
        let sandbox = Self::new();
        sandbox.write("job.sql", job);
        sandbox
    }

    /// With the repository's `examples` folder in it.
    pub fn with_examples() -> Self {
        let sandbox = Self::new();
        std::os::unix::fs::symlink(format!("{REPOSITORY}/examples"), sandbox.path("examples")).unwrap();
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// `arguments` are separated by spaces.
    pub fn command(&self, arguments: &str) -> Invocation<'_> {
        self.program(env!("CARGO_BIN_EXE_culvert")).args(arguments.split_whitespace())
    }

    pub fn program(&self, program: &str) -> Invocation<'_> {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        for inherited in [
            "CULVERT_LOG",
            "CULVERT_MEMORY_LIMIT",
            "CULVERT_SERVER",
            "CULVERT_TOKEN",
            "FAILPOINTS",
            "HIVE_CONF_DIR",
            "NO_COLOR",
        ] {
            command.env_remove(inherited);
        }
        // Nothing of this machine's clouds and clusters may reach a test.
        for (name, _) in std::env::vars().filter(|(name, _)| {
            ["AWS_", "HADOOP_", "KRB5", "OPENLINEAGE_", "CULVERT_LOG_", "CULVERT_CLUSTER"]
                .iter()
                .any(|it| name.starts_with(it))
        }) {
            command.env_remove(name);
        }
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_CONFIG_FILE", self.path("aws/config"));
        command.env("AWS_SHARED_CREDENTIALS_FILE", self.path("aws/credentials"));
        command.env("KRB5_CONFIG", self.path("krb5.conf")).env("KRB5CCNAME", self.path("tickets"));
        command.env("CULVERT_STATE", self.path("state")).env("XDG_STATE_HOME", self.path("home")).env("TZ", "UTC");
        command.envs(self.cluster.iter().map(|url| ("CULVERT_CLUSTER", url)));
        Invocation { sandbox: self, command }
    }

    pub fn culvert(&self, arguments: &str) -> Ended {
        self.command(arguments).run()
    }

    /// Runs this text as `job.sql`.
    pub fn run(&self, job: &str) -> Ended {
        self.write("job.sql", job);
        self.culvert("run job.sql")
    }

    /// Every file under a folder, by its relative path.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let root = self.path(folder);
        walk(&root).iter().map(|file| file.strip_prefix(&root).unwrap().display().to_string()).sorted().collect()
    }

    /// The files that the Parquet sink has staged, beside its tables.
    pub fn staged_files(&self) -> Vec<String> {
        self.files("").into_iter().filter(|file| file.starts_with(".culvert-")).collect()
    }

    /// A Parquet folder's rows, sorted, with `|` between the values. Partition folders come last, as `k=v`.
    pub fn rows(&self, folder: &str) -> Vec<String> {
        rows_of_files(self.files(folder), |file| fs::read(self.path(folder).join(file)).unwrap())
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }
}

fn walk(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { walk(&path) } else { vec![path] }).collect()
}

/// As [`Sandbox::rows`].
pub fn rows_of_files(files: Vec<String>, read: impl Fn(&str) -> Vec<u8>) -> Vec<String> {
    let rows_of = |file: String| {
        let partition = file.split('/').filter(|part| part.contains('=')).map(|part| format!("|{part}")).join("");
        parquet_rows(read(&file)).into_iter().map(move |row| row + &partition)
    };
    files.into_iter().filter(|file| file.ends_with(".parquet")).flat_map(rows_of).sorted().collect()
}

pub fn parquet_rows(file: Vec<u8>) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(file)).unwrap().build().unwrap() {
        let batch = batch.unwrap();
        let columns =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect_vec();
        rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row)).join("|")));
    }
    rows
}

pub struct Invocation<'a> {
    sandbox: &'a Sandbox,
    command: Command,
}

impl Invocation<'_> {
    pub fn args<'s>(mut self, arguments: impl IntoIterator<Item = &'s str>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn kill_at(self, point: &str) -> Self {
        self.env("FAILPOINTS", &format!("{point}=return"))
    }

    pub fn spawn(mut self) -> Running {
        let number = self.sandbox.processes.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] = ["stdout", "stderr"].map(|stream| self.sandbox.path(&format!("{number}.{stream}")));
        self.command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Running { child: self.command.spawn().unwrap(), stdout, stderr }
    }

    /// Starts the process and freezes it at a fail point, until it is resumed.
    pub fn freeze_at(self, point: &str) -> Running {
        let mut running = self.env("FAILPOINTS", &format!("{point}=1*return(stop)")).spawn();
        wait_until(point, || {
            assert!(!running.has_ended(), "it ended before {point}: {}", running.logged());
            running.is_frozen()
        });
        running
    }

    pub fn run(self) -> Ended {
        self.spawn().wait()
    }
}

pub struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !happened() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl Running {
    pub fn wait_for(&self, logged: &str) {
        wait_until(logged, || self.has_logged(logged));
    }

    pub fn printed(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn logged(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn has_logged(&self, text: &str) -> bool {
        self.logged().contains(text)
    }

    /// Waits for a server to print it.
    pub fn url(&mut self) -> String {
        wait_until("a server to listen", || self.printed().ends_with('\n') || self.has_ended());
        let url = self.printed().lines().next().and_then(|line| line.strip_prefix("Listening on ")).map(str::to_owned);
        url.unwrap_or_else(|| panic!("{}", self.logged()))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The most that it has held in memory so far, or 0 once it has ended.
    pub fn peak_kib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        peak.map_or(0, |kib| kib.parse().unwrap())
    }

    pub fn is_frozen(&self) -> bool {
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), stopped), Ok(Some(_)))
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn resume(self) -> Ended {
        self.signal(Signal::CONT);
        self.wait()
    }

    pub fn wait(mut self) -> Ended {
        wait_until("culvert to end", || self.has_ended());
        let status = self.child.wait().unwrap();
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        Ended { code, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[derive(Debug)]
pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        for sign in ["panicked", "internal error", "backtrace"] {
            assert!(!self.stderr.contains(sign), "{}", self.stderr);
        }
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text) || self.stdout.contains(text),
            "no `{text}` in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stderr.contains(text) && !self.stdout.contains(text),
            "`{text}` in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// The text above the error's carets.
    #[track_caller]
    pub fn underlines(self, text: &str) -> Self {
        let (line, carets) =
            self.stderr.lines().tuple_windows().find(|(_, next)| next.contains('^')).expect(&self.stderr);
        let underlined: String =
            line.chars().zip(carets.chars()).filter(|(_, mark)| *mark == '^').map(|(c, _)| c).collect();
        assert_eq!(underlined, text, "{}", self.stderr);
        self
    }
}
