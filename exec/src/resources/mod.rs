//! What one job may use: cores, memory, and disk for spilling.
//!
//! The limit is on the process's resident memory. It is divided into the program itself, a fixed allowance for each
//! task's reader and writer, and a pool for the operators, who spill when their part of it is full. Since no count is
//! exact, the resident size is also watched: near the limit the allocator is trimmed and the pool shrinks, and beyond
//! it the job fails.

mod memory;
mod process;
mod spill;
mod stored;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use culvert_connector::{Error, Result};
use indicatif::HumanBytes;

use self::memory::Pool;
pub(crate) use self::memory::{Account, Lease};
use self::process::{Process, Watch};
use self::spill::Scratch;
pub use self::spill::{Piece, SpillFile};

const MIB: usize = 1 << 20;
/// Code, stacks and the allocator's own records. Code that is not optimized is far larger.
const PROGRAM_BYTES: usize = if cfg!(debug_assertions) { 112 * MIB } else { 48 * MIB };
/// For the batches in flight in one task, its reader and its writer.
const TASK_BYTES: std::ops::RangeInclusive<usize> = 24 * MIB..=96 * MIB;
const LEAST_LIMIT: usize = 96 * MIB;

/// What the user asks for. Each has a default.
#[derive(Debug, Clone, Default)]
pub struct Limits {
    pub memory: Option<u64>,
    pub spill_folder: Option<PathBuf>,
    pub spill: Option<u64>,
}

#[derive(Debug)]
pub struct Resources {
    tasks: usize,
    task_bytes: usize,
    pool: Arc<Pool>,
    scratch: Arc<Scratch>,
    /// This job's part of the pool.
    held: Arc<AtomicUsize>,
    watch: Option<Watch>,
}

impl Resources {
    /// For a process that runs so many jobs at once, each [with its share](Self::for_job). `trim` has the allocator give its free memory back to the system.
    pub fn for_process(limits: &Limits, jobs: usize, trim: fn()) -> Result<Arc<Self>> {
        // The rest is for the page cache, which a cgroup counts too, and for the machine's other work.
        let limit = limits.memory.or_else(|| Some(Process::new()?.available()? / 4 * 3));
        let limit = limit.map_or(usize::MAX / 4, |limit| limit.min(usize::MAX as u64 / 4) as usize);
        let least = if jobs > 1 { PROGRAM_BYTES + jobs * TASK_BYTES.start() * 2 } else { LEAST_LIMIT };
        if limit < least {
            let (limit, least) = (HumanBytes(limit as u64), HumanBytes(least as u64));
            let purpose = if jobs > 1 { format!("for {jobs} jobs at once") } else { "to work in".to_owned() };
            return Err(Error::job(format!("a memory limit of {limit} is too small {purpose}"))
                .with_help(format!("give --memory-limit at least {least}")));
        }
        let for_work = limit - PROGRAM_BYTES.min(limit / 2);
        let for_tasks = for_work / 3 / jobs;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let tasks = (for_tasks / TASK_BYTES.start()).clamp(1, cores);
        let task_bytes = (for_tasks / tasks).clamp(*TASK_BYTES.start(), *TASK_BYTES.end());
        // An allocator holds more than it has handed out.
        let pool = (for_work - jobs * tasks * task_bytes) / 4 * 3;
        let resources = Self::new(tasks, pool, limits)?;
        let watch = Watch { limit, pool: Arc::clone(&resources.pool), trim, is_shared: jobs > 1, jobs: Arc::default() };
        Ok(Arc::new(Self { task_bytes, watch: Some(watch), ..resources }))
    }

    /// For a job in a process that does other work too: only what its operators hold is bounded.
    pub fn with_pool(tasks: usize, pool_bytes: usize, limits: &Limits) -> Result<Arc<Self>> {
        Self::new(tasks.max(1), pool_bytes, limits).map(Arc::new)
    }

    fn new(tasks: usize, pool_bytes: usize, limits: &Limits) -> Result<Self> {
        Ok(Self {
            tasks,
            task_bytes: *TASK_BYTES.end(),
            pool: Arc::new(Pool::new(pool_bytes)),
            scratch: Arc::new(Scratch::try_new(limits.spill_folder.clone(), limits.spill)?),
            held: Arc::default(),
            watch: None,
        })
    }

    /// The same memory and disk, with counts of its own.
    pub fn for_job(&self) -> Arc<Self> {
        let (pool, scratch) = (Arc::clone(&self.pool), Arc::new(self.scratch.for_job()));
        Arc::new(Self { pool, scratch, held: Arc::default(), watch: self.watch.clone(), ..*self })
    }

    /// For one of the tasks that a cluster's worker runs side by side, each of which it has counted as a job.
    pub fn for_task(&self) -> Arc<Self> {
        let (pool, scratch) = (Arc::clone(&self.pool), Arc::clone(&self.scratch));
        Arc::new(Self { tasks: 1, pool, scratch, held: Arc::default(), watch: self.watch.clone(), ..*self })
    }

    /// How many partitions run side by side.
    pub fn tasks(&self) -> usize {
        self.tasks
    }

    /// What the operators of all its jobs may hold together.
    pub fn pool_bytes(&self) -> usize {
        self.pool.size()
    }

    /// What each task's writer may hold.
    pub fn writer_bytes(&self) -> usize {
        self.task_bytes / 3 * 2
    }

    pub fn spill_file(&self) -> SpillFile {
        SpillFile::new(Arc::clone(&self.scratch))
    }

    /// For files that another library writes, which the limit on spilling does not count.
    pub fn scratch_folder(&self) -> Result<tempfile::TempDir> {
        self.scratch.folder()
    }

    /// All that has been written to spill files so far.
    pub fn spilled_bytes(&self) -> u64 {
        self.scratch.written()
    }

    /// The bytes that the process has resident, and that all its jobs' spill files hold.
    pub fn in_use(&self) -> (usize, u64) {
        (Process::new().map_or(0, |mut process| process.resident()), self.scratch.held())
    }

    /// For memory that `sharers` tasks fill side by side.
    pub(crate) fn account(&self, sharers: usize) -> Arc<Account> {
        Arc::new(Account::new(Arc::clone(&self.pool), Arc::clone(&self.held), sharers))
    }

    /// Runs some work, and ends it if the process outgrows its limit and no other job holds more.
    pub async fn watch<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(watch) = self.watch.clone() else { return work.await };
        // On a thread of its own, since timers wait while every worker is busy.
        let (_until_dropped, stop) = std::sync::mpsc::channel();
        let held = Arc::clone(&self.held);
        tokio::select! {
            result = work => result,
            Ok(Some(outgrown)) = tokio::task::spawn_blocking(move || watch.run(&held, &stop)) => Err(outgrown),
        }
    }
}
