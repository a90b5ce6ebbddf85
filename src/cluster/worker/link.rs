//! A load as a worker knows it, from its first task until its driver has gone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use culvert_connector::{Error, Result, Sink};
use culvert_exec::{Distribution, Resources};
use culvert_log::Scope;
use culvert_sql::Semantics;
use futures::FutureExt;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::Worker;
use super::source::Known;
use crate::cluster::messages::{Briefing, Call, FOLLOW, WriteOrder, differs, write_digest};
use crate::cluster::rpc::{Lines, Peer};
use crate::cluster::stage::StageSpec;
use crate::job::Statement;
use crate::launch::job_span;
use crate::plan::{Intake, Outline, Script};

/// Ballista removes some of a job's files as it ends, and logs an error if they vanish meanwhile.
const REMOVAL_DELAY: Duration = Duration::from_secs(1);

pub struct Link {
    pub driver: DriverCalls,
    pub span: Span,
    pub ended: CancellationToken,
    /// Ballista's jobs that have left files here.
    pub folders: Mutex<BTreeSet<String>>,
    briefing: Briefing,
    planned: OnceCell<Planned>,
}

#[derive(Clone)]
pub struct DriverCalls {
    pub peer: Peer,
    token: String,
}

impl DriverCalls {
    pub fn call<T: Serialize>(&self, message: T) -> Call<T> {
        Call { token: self.token.clone(), message }
    }
}

pub struct Planned {
    pub semantics: Semantics,
    pub distribution: Distribution,
    pub outline: Outline,
    pub sources: Known,
    /// One for each write.
    sinks: Vec<OnceCell<Arc<dyn Sink>>>,
}

impl Link {
    /// `forget` is called once the load has ended.
    pub async fn open(
        worker: Arc<Worker>,
        spec: Arc<StageSpec>,
        forget: impl FnOnce() + Send + 'static,
    ) -> Result<Arc<Self>> {
        let peer = Peer::connect(&spec.driver, format!("the driver at {}", spec.driver), &worker.options.trust).await?;
        let driver = DriverCalls { peer, token: spec.token.clone() };
        let mut news = driver.peer.lines(FOLLOW, &driver.call(())).await?;
        let briefing: Briefing = news.next().await?;
        let (span, ended, folders) =
            (job_span(&briefing.job.0, &briefing.job.1), CancellationToken::new(), Mutex::default());
        let link = Arc::new(Self { driver, span, ended, folders, briefing, planned: OnceCell::new() });
        link.set_level(&worker, link.briefing.level.as_deref());
        let followed = Arc::clone(&link);
        let follow = async move {
            followed.follow(&worker, news).await;
            forget();
        };
        tokio::spawn(follow.instrument(link.span.clone()));
        Ok(link)
    }

    async fn follow(&self, worker: &Worker, mut news: Lines) {
        while let Ok(level) = news.next::<Option<String>>().await {
            self.set_level(worker, level.as_deref());
        }
        self.ended.cancel();
        let folders = std::mem::take(&mut *self.folders.lock());
        for folder in folders.iter().map(|name| worker.folder.join(name)) {
            tokio::spawn(tokio::time::sleep(REMOVAL_DELAY).then(|()| tokio::fs::remove_dir_all(folder)));
        }
        tracing::info!("the load has ended");
        worker.options.log.end_job(&self.briefing.job.0);
    }

    fn set_level(&self, worker: &Worker, level: Option<&str>) {
        let level = level.and_then(|level| level.parse().ok());
        worker.options.log.set_level(Scope::Job(self.briefing.job.0.clone()), level).ok();
    }

    pub async fn planned(&self, worker: &Worker, resources: &Arc<Resources>) -> Result<&Planned> {
        let plan = || async {
            let Briefing { recipe, settings, time_zone, time, distribution, facts, .. } = &self.briefing;
            let settings = settings.iter().map(|(key, value)| Statement::setting(key, value.clone()));
            let statements = settings.chain(recipe.parse()?.statements).collect();
            let script = Script::bind_in(Some(time_zone), statements, &worker.options.registry)?;
            script.semantics().clock.set(*time);
            let sources = Known::new(facts.clone(), *distribution);
            let outline = script.outline(&sources, Arc::clone(resources)).await?;
            let (semantics, sinks) = (script.semantics().clone(), vec![OnceCell::new(); outline.writes.len()]);
            Ok::<_, Error>(Planned { semantics, distribution: *distribution, outline, sources, sinks })
        };
        self.planned.get_or_try_init(plan).await
    }
}

impl Planned {
    pub async fn intake(&self, order: &WriteOrder, resources: &Resources) -> Result<Intake> {
        let write = self.outline.writes.get(order.sink).filter(|write| write_digest(&write.spec) == order.spec);
        let write = write.ok_or_else(|| differs("the target"))?;
        let mut spec = write.spec.clone();
        (spec.writer_bytes, spec.is_distributed) = (resources.writer_bytes(), true);
        let sink = Arc::clone(self.sinks[order.sink].get_or_try_init(|| write.table.sink(spec.clone())).await?);
        if sink.reach() == culvert_connector::Reach::Driver {
            return Err(differs("the target"));
        }
        let (name, fixed) = (write.name.clone(), write.fixed);
        Ok(Intake { name, sink, spec, fixed, first_task: order.task, taken: Arc::default() })
    }
}
