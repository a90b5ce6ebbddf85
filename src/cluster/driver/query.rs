//! One query of a load: its stages, what each task is given, and what the tasks have reported.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use culvert_connector::{Attempt, BatchStream, Error, Reach, Result, Source, Split, SplitScan};
use culvert_exec::{Distribution, Fragment, Route};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Load;
use super::source::Listed;
use crate::cluster::ledger::{Input, Ledger, Origin};
use crate::cluster::messages::{Assignment, Placeholder, Report, Task, WriteOrder, plan_digest, write_digest};
use crate::cluster::stage::{StageExec, StageSpec, wire_schema};
use crate::plan::{Write, WriteExec};

/// Each task builds the tables that are broadcast to it, so a stage has no more tasks than slots until each has this much.
const TASK_BYTES: f64 = (512 << 20) as f64;
/// The scheduler's work grows with the product of two stages' tasks.
const MOST_TASKS: usize = 2000;

pub struct Query {
    number: usize,
    pipeline: String,
    digest: String,
    /// Each comes after all that it reads.
    stages: Vec<Stage>,
    pub estimated_rows: f64,
    writing: OnceLock<Writing>,
    pub state: Mutex<State>,
    pub changed: Notify,
}

pub struct Stage {
    pub tasks: usize,
    schema: SchemaRef,
    inputs: Vec<Input>,
    scans: Vec<DealtScan>,
}

struct DealtScan {
    node: SplitScan,
    source: Arc<Listed>,
    /// For each task.
    splits: Vec<Vec<Split>>,
}

struct Writing {
    order: WriteOrder,
    reach: Reach,
    taken: Arc<AtomicU64>,
}

#[derive(Default)]
pub struct State {
    pub ledger: Ledger,
    /// By their origin.
    pub tries: Vec<Try>,
    writers: usize,
    /// It ends the query at once.
    pub failure: Option<Error>,
    /// The last error that a task was tried again for.
    pub setback: Option<Error>,
}

pub struct Try {
    task: Task,
    pub worker: String,
    written: u64,
}

impl Query {
    pub fn try_new(number: usize, pipeline: &str, plan: &Arc<dyn ExecutionPlan>, load: &Load) -> Result<Self> {
        let (fragments, mut stages, mut state) = (Fragment::all(plan)?, Vec::new(), State::default());
        for fragment in &fragments {
            let stage = Stage::try_new(fragment, &fragments, load)?;
            state.ledger.add_stage(stage.tasks, stage.inputs.clone());
            stages.push(stage);
        }
        Ok(Self {
            number,
            pipeline: pipeline.to_owned(),
            digest: plan_digest(plan.as_ref()),
            stages,
            estimated_rows: fragments.last().map_or(0.0, |result| result.estimated_rows),
            writing: OnceLock::new(),
            state: Mutex::new(state),
            changed: Notify::new(),
        })
    }

    pub fn last_stage(&self) -> usize {
        self.stages.len() - 1
    }

    pub fn result(&self) -> &Stage {
        &self.stages[self.last_stage()]
    }

    /// From now on its last stage stages the rows, and gives receipts.
    pub fn write_to(&self, sink: usize, write: &Write, Attempt { key, token, .. }: &Attempt) {
        let order =
            WriteOrder { sink, spec: write_digest(&write.spec), key: key.clone(), token: token.clone(), task: 0 };
        self.writing.get_or_init(|| Writing { order, reach: write.sink.reach(), taken: Arc::clone(&write.taken) });
    }

    pub fn schema(&self) -> SchemaRef {
        self.writing.get().map_or_else(|| Arc::clone(&self.result().schema), |_| WriteExec::receipt_schema())
    }

    /// What Ballista is given for a stage and those before it.
    pub fn plan(&self, stage: usize, load: &Load) -> Result<Arc<dyn ExecutionPlan>> {
        let Stage { tasks, schema, inputs, .. } = &self.stages[stage];
        let schema = if stage == self.last_stage() { self.schema() } else { Arc::clone(schema) };
        let spec = StageSpec {
            driver: load.url.clone(),
            token: load.token.clone(),
            query: self.number,
            stage,
            schema: wire_schema(&schema),
            reads_whole: inputs.iter().map(|input| input.is_broadcast || *tasks == 1).collect(),
        };
        StageExec::plan(spec, *tasks, inputs.iter().map(|input| self.plan(input.stage, load)).try_collect()?)
    }

    pub fn describe(&self) -> String {
        self.stages.iter().map(|stage| stage.tasks).join(", ")
    }

    fn stage_of(&self, task: Task) -> Result<&Stage> {
        let stage = self.stages.get(task.stage).filter(|stage| task.partition < stage.tasks);
        stage.ok_or_else(|| Error::internal("a task names no stage"))
    }

    pub fn start(&self, task: Task, worker: String, load: &Load) -> Result<Assignment> {
        let (stage, state) = (self.stage_of(task)?, &mut *self.state.lock());
        let writing = self.writing.get().filter(|_| task.stage == self.last_stage());
        if !state.ledger.tries(task.stage, task.partition).is_empty() {
            if writing.is_some_and(|writing| writing.reach == Reach::WorkersOnce) {
                let cause = state.setback.as_ref().map_or("its worker or its input is lost", Error::message);
                let error = load.spoil(format!("a task that has staged rows must run again: {cause}"));
                return Err(self.fail(state, error));
            }
            tracing::info!(stage = task.stage, partition = task.partition, worker, "a task runs again");
        }
        let write = writing.map(|writing| WriteOrder { task: state.writers, ..writing.order.clone() });
        state.writers += usize::from(write.is_some());
        state.tries.push(Try { task, worker, written: 0 });
        let own = |scan: &DealtScan| Some((scan.source.read_basis()?, scan.splits[task.partition].clone()));
        Ok(Assignment {
            origin: state.ledger.start(task.stage, task.partition),
            pipeline: self.pipeline.clone(),
            plan: self.digest.clone(),
            scans: stage.scans.iter().map(own).collect(),
            write,
        })
    }

    /// For a scan that only this process can read.
    pub fn read(&self, task: Task, scan: usize) -> Result<(SchemaRef, BatchStream)> {
        let scan = self.stage_of(task)?.scans.get(scan).ok_or_else(|| Error::internal("a task names no scan"))?;
        let (source, request) = (Arc::clone(&scan.source.source), scan.node.request().clone());
        let (schema, splits) = (Arc::clone(&request.schema), stream::iter(scan.splits[task.partition].clone()));
        let read = move |split| {
            let (source, request) = (Arc::clone(&source), request.clone());
            async move { source.read(&split, &request).await }
        };
        Ok((schema, splits.then(read).try_flatten().boxed()))
    }

    pub fn end(&self, Report { origin, outcome, .. }: Report) -> Result<()> {
        let state = &mut *self.state.lock();
        let task = state.tries.get(origin as usize).ok_or_else(|| Error::internal("a report names no task"))?.task;
        match outcome {
            Ok((tally, counts)) => {
                if state.ledger.finished(task.stage, task.partition).next().is_none() {
                    for (scan, (rows, unreadable)) in self.stages[task.stage].scans.iter().zip(counts.read) {
                        scan.node.count_rows(rows);
                        scan.node.request().counters.add_unreadable_values(unreadable);
                    }
                    self.writing.get().inspect(|it| _ = it.taken.fetch_add(counts.written, Ordering::Relaxed));
                }
                state.tries[origin as usize].written = counts.written;
                state.ledger.finish(origin, tally);
            }
            // It follows from the failure, such as that of a source which the driver reads.
            Err(_) if state.failure.is_some() => {}
            Err(error) if error.is_transient() => {
                tracing::warn!(stage = task.stage, partition = task.partition, "a task has failed: {error}");
                state.setback = Some(error);
            }
            Err(error) => drop(self.fail(state, error)),
        }
        self.changed.notify_one();
        Ok(())
    }

    /// The first cause is the one to tell.
    pub fn fail(&self, state: &mut State, error: Error) -> Error {
        self.changed.notify_one();
        state.failure.get_or_insert(error).clone()
    }

    /// Once it is known which tries' receipts count. Later reports are of tasks that had finished before.
    pub fn settle(&self, state: &State, chosen: &[Origin]) {
        let written = chosen.iter().map(|&origin| state.tries[origin as usize].written).sum();
        self.writing.get().inspect(|writing| writing.taken.store(written, Ordering::Relaxed));
    }
}

impl Stage {
    fn try_new(fragment: &Fragment, all: &[Fragment], load: &Load) -> Result<Self> {
        let mut scans = Vec::new();
        for node in &fragment.scans {
            let placeholder = Placeholder::among(&node.splits)?;
            let source = Arc::clone(&load.sources.lock()[placeholder.source]);
            scans.push((node.clone(), source.splits(&placeholder), source));
        }
        let input = |stage: usize| Input { stage, is_broadcast: all[stage].route == Route::Broadcast };
        let inputs = fragment.inlets.iter().map(|inlet| input(inlet.producer)).collect_vec();

        let shuffled = || inputs.iter().filter(|input| !input.is_broadcast).map(|input| &all[input.stage]);
        let splits = || scans.iter().flat_map(|(_, splits, _)| splits);
        let bytes =
            splits().map(|split| split.bytes as f64).chain(shuffled().map(|it| it.estimated_bytes)).sum::<f64>();
        let Distribution { slots, task_rows, .. } = load.distribution;
        // The planner has counted one copy for each slot. Further ones are made only for as many bytes of other rows.
        let copied = inputs.iter().filter(|input| input.is_broadcast).map(|input| all[input.stage].estimated_bytes);
        let waves = (bytes / TASK_BYTES.max(copied.sum()) / slots as f64).ceil().max(1.0);
        let rows: f64 = shuffled().map(|input| input.estimated_rows).sum();
        let useful = splits().count() as f64 + (rows / task_rows as f64).ceil();
        let tasks = ((waves * slots as f64).min(useful) as usize).clamp(1, MOST_TASKS);
        let tasks = if fragment.is_divided { tasks } else { 1 };

        let mut loads = BinaryHeap::from_iter((0..tasks).map(|task| Reverse((0, task))));
        let dealt = |(node, splits, source)| DealtScan { node, source, splits: deal(splits, &mut loads) };
        Ok(Self { tasks, schema: fragment.plan.schema(), inputs, scans: scans.into_iter().map(dealt).collect() })
    }
}

/// Gives each split, the largest first, to the task that has the fewest bytes so far.
///
/// Of splits that are alike in size, a task gets neighbours. A row group counts whole for the split in which it starts,
/// and only neighbours even that out.
fn deal(mut splits: Vec<Split>, loads: &mut BinaryHeap<Reverse<(u64, usize)>>) -> Vec<Vec<Split>> {
    /// Sizes within about a hundredth are alike.
    const STEP: f64 = 1.01;
    let size = |split: &Split| Reverse((split.bytes as f64).log(STEP) as u64);
    let mut dealt = vec![Vec::new(); loads.len()];
    let mut next_task = |split: &Split| {
        let Reverse((bytes, task)) = &mut *loads.peek_mut()?;
        *bytes += split.bytes.max(1);
        Some(*task)
    };
    splits.sort_by_key(size);
    for alike in splits.chunk_by(|a, b| size(a) == size(b)) {
        let tasks = alike.iter().filter_map(&mut next_task).sorted_unstable();
        tasks.zip(alike).for_each(|(task, split)| dealt[task].push(split.clone()));
    }
    dealt
}
