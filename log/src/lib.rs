//! One log for the engine, its connectors and their dependencies.
//!
//! A line takes its ids from the spans named `job`, `pipeline` and `task` that it is made in, each of which has a field
//! of its own name. It is masked once, and then goes to stderr, to its job's file and to a collector.

mod console;
mod files;
mod jobs;
mod layer;
mod levels;
mod otlp;
mod process;
mod queue;
mod record;
mod secrets;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use culvert_connector::{Error, Result};
use parking_lot::{Mutex, RwLock};
use tracing::Dispatch;
use tracing::level_filters::LevelFilter;
use tracing_log::AsLog;
use tracing_subscriber::layer::SubscriberExt;

use self::console::Console;
use self::files::Folder;
pub use self::files::{Line, Retention};
use self::jobs::Jobs;
pub use self::layer::{current_job, hide};
use self::levels::Levels;
pub use self::levels::{Filter, Scope};
pub use self::otlp::Collector;
use self::otlp::Exporter;
pub use self::record::Format;

pub struct Options {
    pub filter: Filter,
    pub stderr: Box<dyn Write + Send>,
    pub format: Format,
    /// A progress line tells what the info lines would, so stderr leaves them out until a level is chosen.
    pub has_progress_line: bool,
    /// Where each job gets a file.
    pub dir: Option<PathBuf>,
    pub retention: Retention,
    pub collector: Option<Collector>,
}

#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    levels: RwLock<Levels>,
    /// Held from a change of the levels until `tracing` has heard of it.
    changing: Mutex<()>,
    jobs: Jobs,
    console: Console,
    has_progress_line: bool,
    folder: OnceLock<Folder>,
    retention: Retention,
    exporter: Option<Exporter>,
    dropped: Arc<AtomicU64>,
}

impl Log {
    /// Nothing reaches it until it is [installed](Self::install).
    pub fn new(options: Options) -> Result<Self> {
        let dropped = Arc::<AtomicU64>::default();
        let console = Console::start(options.stderr, options.format, Arc::clone(&dropped))?;
        let export = |collector| Exporter::start(collector, console.clone(), Arc::clone(&dropped));
        let log = Self(Arc::new(Shared {
            levels: RwLock::new(Levels::new(options.filter)),
            changing: Mutex::default(),
            jobs: Jobs::default(),
            exporter: options.collector.map(export).transpose()?,
            console,
            has_progress_line: options.has_progress_line,
            folder: OnceLock::new(),
            retention: options.retention,
            dropped,
        }));
        options.dir.map(|dir| log.keep_job_files(&dir)).transpose()?;
        Ok(log)
    }

    /// The log as a subscriber, for a program that does not give it the whole process.
    pub fn dispatch(&self) -> Dispatch {
        Dispatch::new(tracing_subscriber::registry().with(layer::Lines(Arc::clone(&self.0))))
    }

    /// `None` undoes an earlier call.
    pub fn set_level(&self, scope: Scope, level: Option<LevelFilter>) -> Result<()> {
        scope.validate()?;
        self.change_levels(|levels| levels.set(scope, level));
        Ok(())
    }

    /// Replaces the filter that the log began with. What [`set_level`](Self::set_level) has set stays.
    pub fn set_filter(&self, filter: Filter) {
        self.change_levels(|levels| levels.set_filter(filter));
    }

    /// Those in force: the root's, then the modules' and the jobs' by name.
    pub fn levels(&self) -> Vec<(Scope, LevelFilter)> {
        self.0.levels.read().list()
    }

    /// The job's own level, or else the most detail that any of Culvert's modules has been asked for. `None` if no level
    /// has been chosen.
    pub fn chosen_level(&self, job: &str) -> Option<LevelFilter> {
        self.0.levels.read().chosen(job)
    }

    fn change_levels(&self, change: impl FnOnce(&mut Levels)) {
        let _changing = self.0.changing.lock();
        change(&mut self.0.levels.write());
        tracing::callsite::rebuild_interest_cache();
        tracing_log::log::set_max_level(LevelFilter::current().as_log());
    }

    /// Gives each job a file in `dir`, unless the log has a folder already.
    pub fn keep_job_files(&self, dir: &Path) -> Result<()> {
        if self.0.folder.get().is_none() {
            let refused = |error| Error::usage(format!("cannot keep logs in {}: {error}", dir.display()));
            self.0.folder.set(Folder::open(dir, self.0.retention).map_err(refused)?).ok();
        }
        Ok(())
    }

    /// Whether lines go anywhere but to stderr.
    pub fn keeps_copies(&self) -> bool {
        self.0.folder.get().is_some() || self.0.exporter.is_some()
    }

    /// The names of one job's files, or of all, sorted.
    pub fn job_files(&self, id: Option<&str>) -> Result<Vec<String>> {
        Ok(self.0.folder.get().map(|folder| folder.names(id)).transpose()?.unwrap_or_default())
    }

    /// `None` for any name that [`job_files`](Self::job_files) does not give.
    pub fn read_file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.folder.get().map(|folder| folder.read(name)).transpose()?.flatten())
    }

    /// At most a thousand lines, and the cursor that follows them. Without a cursor they are the latest, and with 0 the
    /// oldest. Cursors have no order. They fit a JavaScript number, and outlive a rotation and a restart.
    pub fn job_lines(&self, id: &str, after: Option<u64>) -> Result<(Vec<Line>, u64)> {
        Ok(self.0.folder.get().map(|folder| folder.lines(id, after)).transpose()?.unwrap_or_default())
    }

    /// Closes the job's file and forgets its level. Its secrets go with its last span, so that a late line is masked.
    pub fn end_job(&self, id: &str) {
        self.0.jobs.end(id);
        if self.0.levels.read().of_job(id).is_some() {
            self.change_levels(|levels| levels.set(Scope::Job(id.to_owned()), None));
        }
    }

    pub fn remove_job_files(&self, id: &str) {
        self.0.jobs.find(id).inspect(|job| job.close_file());
        if let Some(Err(error)) = self.0.folder.get().map(|folder| folder.remove(id)) {
            self.0.console.warn(format!("cannot remove the log of {id}: {error}"));
        }
    }

    /// How many lines have missed stderr, a file or the collector. A line counts once for each.
    pub fn dropped_lines(&self) -> u64 {
        self.0.dropped.load(Ordering::Relaxed)
    }

    /// Puts a text for the user on stderr, after the lines so far and whatever the level.
    pub fn tell(&self, text: &str) {
        self.0.console.tell(text);
    }

    /// Waits for the lines so far to reach stderr and the collector, unless those have stopped taking any.
    pub fn flush(&self) {
        self.flush_until(None);
    }

    pub fn flush_stderr(&self) {
        self.0.console.flush(None);
    }

    pub fn flush_within(&self, time: Duration) {
        self.flush_until(Some(Instant::now() + time));
    }

    fn flush_until(&self, deadline: Option<Instant>) {
        self.0.exporter.as_ref().inspect(|exporter| exporter.flush(deadline));
        self.0.console.flush(deadline);
    }
}
