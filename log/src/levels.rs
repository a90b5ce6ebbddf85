//! Which lines are made.

use std::collections::BTreeMap;
use std::str::FromStr;

use culvert_connector::{Error, Result};
use tracing::Level;
use tracing::level_filters::LevelFilter;

pub(crate) const FAIL_POINT: &str = "fail_point";

/// Modules that report what is expected as a fault. Each is off unless a filter names it.
const ALARMISTS: [&str; 3] = [
    // It warns of every shuffle that outgrows its buffer, whose rows are bound for the disk anyway.
    "ballista_core::execution_plans::sort_shuffle::writer",
    // It tries to cancel tasks by a call that workers which poll do not have. Their drivers end them.
    "ballista_scheduler::state::executor_manager",
    // The Delta kernel logs each error that it also returns, such as that of a table which is yet to be created.
    "buoyant_kernel",
];

/// What no level lets a dependency pass. These spell secrets in ways that a mask cannot know.
const CEILINGS: [(&str, LevelFilter); 5] = [
    // Access key ids, profiles, and the output of a credential process.
    ("aws_", LevelFilter::WARN),
    // SASL exchanges and block tokens.
    ("hdfs_native", LevelFilter::INFO),
    // Each key that is pressed.
    ("rustyline", LevelFilter::INFO),
    // Each token of a statement, before any is known to be a password.
    ("sqlparser", LevelFilter::INFO),
    // The values of a statement's parameters.
    ("tokio_postgres", LevelFilter::INFO),
];
/// At trace, the HTTP and TLS crates show what is on the wire.
const CEILING_OF_THE_REST: LevelFilter = LevelFilter::DEBUG;

/// What a level applies to.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Root,
    /// Every target that begins with this name.
    Module(String),
    Job(String),
}

impl Scope {
    pub(crate) fn validate(&self) -> Result<()> {
        let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match self {
            Self::Module(name) if name.len() > 200 || !name.split("::").all(is_word) => {
                Err(Error::usage(format!("`{:.200}` is no module's name", name.escape_debug().to_string()))
                    .with_help("a module is spelt like `culvert_starrocks` or `culvert::run`"))
            }
            _ => Ok(()),
        }
    }
}

/// Levels such as `info,culvert_starrocks=debug`, between commas or on lines. `#` begins a comment. Later ones win.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    root: Option<LevelFilter>,
    modules: BTreeMap<String, LevelFilter>,
}

impl Filter {
    pub fn then(mut self, later: Self) -> Self {
        self.modules.extend(later.modules);
        Self { root: later.root.or(self.root), modules: self.modules }
    }

    fn is_empty(&self) -> bool {
        self.root.is_none() && self.modules.is_empty()
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let level = |word: &str| {
            word.parse().ok().filter(|_| !word.is_empty()).ok_or_else(|| {
                Error::usage(format!("`{}` is no level", word.escape_debug())).with_help(
                    "the levels are off, error, warn, info, debug and trace, as in `info,culvert_jdbc=debug`",
                )
            })
        };
        let mut filter = Self::default();
        let lines = text.split(['\n', '\r']).filter_map(|line| line.split('#').next());
        for item in lines.flat_map(|line| line.split(',')).map(str::trim).filter(|item| !item.is_empty()) {
            match item.split_once('=').map(|(module, word)| (module.trim(), word.trim())) {
                None => filter.root = Some(level(item)?),
                Some(("root", word)) => filter.root = Some(level(word)?),
                Some((module, word)) => {
                    Scope::Module(module.to_owned()).validate()?;
                    filter.modules.insert(module.to_owned(), level(word)?);
                }
            }
        }
        Ok(filter)
    }
}

/// Where a line is made.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    NoJob,
    /// With the job's own level.
    Job(Option<LevelFilter>),
}

#[derive(Default)]
pub(crate) struct Levels {
    given: Filter,
    changed: Filter,
    /// The defaults and those two together.
    in_force: Filter,
    jobs: BTreeMap<String, LevelFilter>,
}

impl Levels {
    pub fn new(filter: Filter) -> Self {
        let mut levels = Self::default();
        levels.set_filter(filter);
        levels
    }

    pub fn set_filter(&mut self, filter: Filter) {
        self.given = filter;
        self.combine();
    }

    pub fn set(&mut self, scope: Scope, level: Option<LevelFilter>) {
        match (scope, level) {
            (Scope::Root, _) => self.changed.root = level,
            (Scope::Module(name), Some(level)) => _ = self.changed.modules.insert(name, level),
            (Scope::Module(name), None) => _ = self.changed.modules.remove(&name),
            (Scope::Job(id), Some(level)) => _ = self.jobs.insert(id, level),
            (Scope::Job(id), None) => _ = self.jobs.remove(&id),
        }
        self.combine();
    }

    fn combine(&mut self) {
        let mut modules = BTreeMap::from(ALARMISTS.map(|name| (name.to_owned(), LevelFilter::OFF)));
        if self.given.root.or(self.changed.root).is_none() {
            modules.insert("culvert".to_owned(), LevelFilter::INFO);
        }
        self.in_force = Filter { root: None, modules }.then(self.given.clone()).then(self.changed.clone());
    }

    fn root(&self) -> LevelFilter {
        self.in_force.root.unwrap_or(LevelFilter::WARN)
    }

    pub fn are_default(&self) -> bool {
        self.given.is_empty() && self.changed.is_empty() && self.jobs.is_empty()
    }

    pub fn of_job(&self, id: &str) -> Option<LevelFilter> {
        self.jobs.get(id).copied()
    }

    pub fn chosen(&self, job: &str) -> Option<LevelFilter> {
        let Filter { root, modules } = self.given.clone().then(self.changed.clone());
        let ours = modules.into_iter().filter(|(name, _)| is_ours(name)).map(|(_, level)| level);
        self.of_job(job).or_else(|| ours.chain(root).max())
    }

    pub fn list(&self) -> Vec<(Scope, LevelFilter)> {
        let modules = self.in_force.modules.iter().map(|(name, level)| (Scope::Module(name.clone()), *level));
        let jobs = self.jobs.iter().map(|(id, level)| (Scope::Job(id.clone()), *level));
        [(Scope::Root, self.root())].into_iter().chain(modules).chain(jobs).collect()
    }

    pub fn most_verbose(&self) -> LevelFilter {
        self.in_force.modules.values().chain(self.jobs.values()).copied().fold(self.root(), Ord::max)
    }

    /// Every kind of place that there is now.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        [Place::NoJob, Place::Job(None)].into_iter().chain(self.jobs.values().map(|level| Place::Job(Some(*level))))
    }

    pub fn allow(&self, target: &str, level: Level, place: Place) -> bool {
        // Of the names that begin a target, the longest sorts last.
        let named = self.in_force.modules.iter().rfind(|(name, _)| target.starts_with(*name)).map(|(_, level)| *level);
        let chosen = match (named, place) {
            (Some(LevelFilter::OFF), _) => LevelFilter::OFF,
            (_, Place::Job(Some(own))) => own,
            (Some(named), _) => named,
            // A task that a dependency spawns has no span, and nobody could tell whose detail it is.
            (None, Place::NoJob) if !is_ours(target) => self.root().min(LevelFilter::INFO),
            (None, _) => self.root(),
        };
        level <= chosen && level <= ceiling(target)
    }
}

pub(crate) fn is_ours(target: &str) -> bool {
    target.starts_with("culvert") || target == FAIL_POINT
}

fn ceiling(target: &str) -> LevelFilter {
    if is_ours(target) {
        return LevelFilter::TRACE;
    }
    CEILINGS.iter().find(|(name, _)| target.starts_with(name)).map_or(CEILING_OF_THE_REST, |(_, level)| *level)
}
