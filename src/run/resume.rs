//! A batch job that goes row by row reads its largest table in steps, and saves each step's result beside the journal.
//! The sinks get all the saved rows at the end, so they stage and commit as in any other job.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use culvert_connector::{Attempt, Counts, Error, Receipt, Result, SourceProvider, check_values};
use datafusion::catalog::TableProvider;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use futures::TryStreamExt;
use itertools::Itertools;

use super::execute::Executor;
use super::journal::{Event, SavedStep, superseded};
use super::script_work::{ScriptLoad, ScriptWork};
use super::work::{Load, PlannedSink, Turn};
use crate::batch::conform;
use crate::digest::digest;
use crate::job::Wording;
use crate::plan::checkpoint::{Listing, Part, PartOfTable, Planner, Segment, Shelf, Shelved, Splits, Stretch};
use crate::plan::{Plan, TableRead, Write};

/// A step has at most this many times the splits of the last, since a few splits tell little of the pace.
const MOST_GROWTH: f64 = 4.0;

struct Resumable<'a> {
    whole: ScriptLoad,
    steps: Steps<'a>,
    listing: Listing,
    /// What a saved step must have been made from.
    inputs: String,
    /// What `current_timestamp()` gives, if the job asks.
    time: Option<i64>,
    shelf: Shelf,
    interval: Duration,
    turn: Turn,
}

struct Steps<'a> {
    planner: Planner<'a>,
    table: TableRead,
    listing: Arc<OnceLock<Listing>>,
}

/// A job that cannot resume is planned whole.
pub(super) async fn plan<'a>(
    work: &'a ScriptWork<'_>,
    wording: &Wording,
    shelf: Shelf,
    interval: Duration,
    turn: &Turn,
) -> Result<Box<dyn Load + 'a>> {
    let (state, semantics) = (turn.log.state(), work.script.semantics());
    let present = semantics.clock.time();
    // Without a run id, this may be the next night's run, which must not load the last night's date.
    let mut saved_time = state.steps.first().and_then(|step| step.time).filter(|_| state.info.run_id.is_some());
    loop {
        semantics.clock.set(saved_time.unwrap_or(present));
        let planner = Planner::try_new(work.script, Arc::clone(&work.resources)).await?;
        let whole = ScriptLoad::try_new(planner.plan(None).await?, work.fingerprint, &work.progress)?;
        let resumable = match Steps::try_new(&whole, planner).await {
            Ok((steps, listing)) => {
                let layouts = whole.executor.plan.writes.iter().map(|write| {
                    let columns = write.spec.columns.iter().map(|column| (&column.name, column.data_type.to_string()));
                    (&write.sink_id, columns.collect_vec())
                });
                let (time, zone) = (semantics.clock.shown(), semantics.time_zone());
                let inputs =
                    digest(&(whole.inputs(), wording.digest(), time, zone, &listing.digest, layouts.collect_vec()));
                Resumable { whole, steps, listing, inputs, time, shelf: shelf.clone(), interval, turn: turn.clone() }
            }
            Err(_) if saved_time.take().is_some() => continue,
            Err(why) => {
                tracing::info!("a retry will read everything again: {}", why.message());
                return Ok(Box::new(whole));
            }
        };
        if saved_time.take().is_none() || !resumable.saved().is_empty() {
            return Ok(Box::new(resumable));
        }
    }
}

impl<'a> Steps<'a> {
    async fn try_new(whole: &ScriptLoad, planner: Planner<'a>) -> Result<(Self, Listing)> {
        let Plan { sources, writes, .. } = &whole.executor.plan;
        let bytes = |read: &&TableRead| read.scans.iter().map(|scan| scan.bytes).sum::<u64>();
        let table = sources.iter().max_by_key(bytes).ok_or_else(|| Error::job("the job reads no table"))?;
        let has_changes =
            |read: &TableRead| read.provider.schema().column_with_name(culvert_connector::CHANGE_COLUMN).is_some();
        let hindrances = [
            (whole.inputs().is_none(), "a source cannot tell whether its rows have changed"),
            (whole.sinks.iter().any(|planned| planned.is_read), "the job reads what it writes"),
            (sources.iter().any(|read| read.provider.source().tolerance().allows_any()), "it allows bad rows"),
            (sources.iter().any(has_changes), "its rows are changes"),
            (sources.iter().filter(|read| read.name == table.name).count() > 1, "two tables have one name"),
            (!writes.iter().map(|write| &write.sink_id).all_unique(), "two writes have one sink"),
            (table.scans.iter().all(|scan| scan.splits < 2), "its largest table has one split"),
        ];
        if let Some((_, why)) = hindrances.iter().find(|(holds, _)| *holds) {
            return Err(Error::job(*why));
        }
        let steps = Self { planner, table: table.clone(), listing: Arc::default() };
        let trial = steps.plan(0..0).await.map_err(|_| Error::job("the job does not go row by row"))?;
        let shape = |writes: &[Write]| writes.iter().map(|it| (it.sink_id.clone(), it.spec.schema())).collect_vec();
        let listing = steps.listing.get().filter(|_| shape(&trial.writes) == shape(writes)).cloned();
        Ok((steps, listing.ok_or_else(|| Error::job("the job does not go row by row"))?))
    }

    async fn plan(&self, range: Range<usize>) -> Result<Plan> {
        let TableRead { name, identity, provider, .. } = &self.table;
        let is_first = range.start == 0;
        let splits = Splits::Among { range, listing: Arc::clone(&self.listing) };
        let source = Arc::new(Stretch { source: Arc::clone(provider.source()), splits });
        let table = PartOfTable { name: name.clone(), identity: identity.clone(), source, earlier: Counts::default() };
        self.planner.plan(Some(&Part { is_first, stretches: vec![table], stream: None })).await
    }
}

impl Resumable<'_> {
    fn saved(&self) -> Vec<SavedStep> {
        self.turn.log.state().steps.iter().filter(|step| step.inputs == self.inputs).cloned().collect()
    }

    async fn take_step(&self, splits: Range<usize>) -> Result<()> {
        let executor = Executor::new(self.steps.plan(splits.clone()).await?);
        self.whole.progress.start(&executor.plan);
        executor.fill_interims().await?;
        executor.check().await?;
        let mut rows = BTreeMap::new();
        for write in &executor.plan.writes {
            let saved = executor.run(&write.name, &write.rows.plan, |_, batches| self.save(write, batches)).await;
            let unwritten =
                |error: Error| error.context(format!("`{}` was not written", write.name)).at(write.rows.span);
            rows.insert(write.sink_id.clone(), saved.map_err(unwritten)?.concat());
        }
        self.whole.progress.carry();
        let step = SavedStep { inputs: self.inputs.clone(), time: self.time, splits, rows };
        let is_saved = self.turn.log.append(Event::Saved { token: self.turn.token.clone(), step }).await?;
        is_saved.then_some(()).ok_or_else(superseded)
    }

    fn save(
        &self,
        write: &Write,
        mut batches: SendableRecordBatchStream,
    ) -> impl Future<Output = Result<Vec<Segment>>> + use<> {
        let (spec, mut writer) = (write.spec.clone(), self.shelf.writer(write.spec.schema()));
        async move {
            let (schema, mut segments) = (spec.schema(), Vec::new());
            while let Some(batch) = batches.try_next().await? {
                // A value that does not fit should not wait for the end of a long job.
                let batch = conform(&batch, &schema)?;
                check_values(&batch, &spec.columns)?;
                segments.extend(writer.write(&batch).await?);
            }
            segments.extend(writer.close().await?);
            Ok(segments)
        }
    }
}

#[async_trait]
impl Load for Resumable<'_> {
    fn sinks(&self) -> &[PlannedSink] {
        self.whole.sinks()
    }

    fn inputs(&self) -> Option<String> {
        self.whole.inputs()
    }

    async fn check(&self) -> Result<()> {
        let (total, tasks) = (self.listing.splits, self.whole.executor.plan.resources.tasks());
        let (mut done, mut size) = (self.saved().last().map_or(0, |step| step.splits.end), tasks);
        if done > 0 {
            tracing::info!("resuming after {done} of the {total} splits of `{}`", self.steps.table.name);
        } else if !self.turn.log.state().steps.is_empty() {
            tracing::warn!("the job or its inputs have changed since the last attempt, so it starts over");
        }
        while done < total {
            let (started, end) = (Instant::now(), total.min(done + size));
            self.take_step(done..end).await?;
            let growth = self.interval.div_duration_f64(started.elapsed()).min(MOST_GROWTH);
            (done, size) = (end, ((size as f64 * growth) as usize).clamp(tasks, total.max(tasks)));
        }
        self.whole.progress.start(&self.whole.executor.plan);
        Ok(())
    }

    async fn write(&self, sink: usize, attempt: &Attempt) -> Result<(u64, Vec<Receipt>)> {
        let Plan { writes, context, .. } = &self.whole.executor.plan;
        let segments = self.saved().into_iter().filter_map(|mut step| step.rows.remove(&writes[sink].sink_id)).concat();
        let saved = Shelved { shelf: self.shelf.clone(), schema: writes[sink].spec.schema(), segments };
        let session = SessionStateBuilder::new().with_config(context.session_config().clone()).build();
        let rows = SourceProvider::new(Arc::new(saved)).scan(&session, None, &[], None).await?;
        self.whole.write_from(rows, sink, attempt).await
    }

    async fn stopped(&self) {
        self.whole.stopped().await;
    }
}
