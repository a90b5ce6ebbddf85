//! The open windows of one aggregate over a stream.
//!
//! Their state is their rows. Each checkpoint adds its own to the shelf and moves the watermark. The aggregate then reads
//! the rows of the windows that this has closed, so every aggregate function gives what it gives in a batch job.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::{cast, filter_record_batch, max, min};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use async_trait::async_trait;
use culvert_connector::{
    BatchStream, Error, ReadRequest, Result, Scan, ScanRequest, Source, SourceProvider, Span, Split, SqlType,
};
use culvert_exec::Resources;
use culvert_sql::{EventWindow, hint_of};
use datafusion::common::Column;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{self, Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, ident};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::arrival::PLACE;
use super::shelf::{Segment, SegmentWriter, Shelf};
use crate::batch::conform;
use crate::digest::digest;
use crate::plan::Interim;

/// Once there are so many small segments they are written as one, so that a long window's list of them stays short.
const MOST_SMALL_SEGMENTS: usize = 16;
const SMALL_BYTES: u64 = 1 << 20;
/// One row from further in the future would make all real ones late for good. No time zone is this far ahead.
const MOST_AHEAD: chrono::TimeDelta = chrono::TimeDelta::days(1);

/// A stored format. Times are microseconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedWindows {
    /// The windows that end at this time or before it are published.
    pub watermark: Option<i64>,
    latest_time: Option<i64>,
    pub late_rows: u64,
    held: Vec<Held>,
}

impl SavedWindows {
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.held.iter().map(|held| &held.segment)
    }
}

/// A segment, with the earliest and the latest end of its rows' windows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Held {
    #[serde(flatten)]
    segment: Segment,
    first_end: i64,
    last_end: i64,
}

#[derive(Debug)]
pub struct Windows {
    /// What its saved rows mean: the GROUP BY clause, and the columns that the aggregate reads.
    key: String,
    span: Option<Span>,
    /// The end of the row's window, and then those columns.
    schema: SchemaRef,
    before: SavedWindows,
    /// `None` while the watermark must stay, because older rows may still wait in the source.
    delay: Option<Duration>,
    shelf: Option<Shelf>,
    /// With this checkpoint's rows, and the old watermark.
    filled: Mutex<SavedWindows>,
    after: OnceLock<SavedWindows>,
}

/// An aggregate by windows, cut in two.
pub struct Cut {
    pub description: String,
    /// Gives the state's columns, then each row's time, and then what is only computed.
    pub filler: LogicalPlan,
    schema: SchemaRef,
    columns: Vec<Column>,
}

impl Cut {
    pub fn try_new(aggregate: &Aggregate, window: EventWindow) -> Result<Self> {
        // The keys come in the order of GROUP BY, and the other columns by name, so that most edits leave it as it is.
        let name = |column: &Column| hint_of(&column.name).to_lowercase();
        let keys = aggregate.group_expr.iter().filter_map(Expr::try_as_col).cloned().collect_vec();
        let used = aggregate.aggr_expr.iter().flat_map(Expr::column_refs).collect_vec();
        let others =
            aggregate.input.schema().columns().into_iter().filter(|it| used.contains(&it) && !keys.contains(it));
        let others = others.sorted_by_key(name).collect_vec();
        let has_namesakes = !others.iter().map(name).all_unique();
        let columns = [keys, others].concat();

        let values = [window.end].into_iter().chain(columns.iter().cloned().map(Expr::Column)).chain([window.time]);
        // A value that cannot be computed must fail before its row is saved, when a filter can still leave it out.
        let values = values.chain(aggregate.aggr_expr.iter().flat_map(computed_arguments));
        let named = values.enumerate().map(|(index, value)| value.alias(format!("saved_{index}")));
        let filler = LogicalPlanBuilder::from(Arc::clone(&aggregate.input)).project(named)?.build()?;
        let fields = &filler.schema().fields()[..=columns.len()];
        let described = columns.iter().zip(&fields[1..]).map(|(column, field)| {
            let sql_type = SqlType::from_arrow(field.data_type()).map(|it| format!(" {it}")).unwrap_or_default();
            format!("{}{sql_type}", hint_of(&column.name).to_lowercase())
        });
        let mut description = format!("{} over {}", window.clause, described.format(", "));
        if has_namesakes {
            description += &format!(" of the input {}", plan_digest(&filler));
        }
        let fields = fields.iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        Ok(Self { description, filler, schema, columns })
    }

    /// The aggregate's new input.
    pub fn reader(&self, provider: Arc<SourceProvider>) -> Result<LogicalPlan> {
        let saved = self.schema.fields().iter().skip(1).map(|field| ident(field.name()));
        let named = saved.zip(&self.columns).map(|(saved, it)| saved.alias_qualified(it.relation.clone(), &it.name));
        let named = named.chain([logical_expr::cast(ident(self.schema.field(0).name()), DataType::Int64).alias(PLACE)]);
        Ok(LogicalPlanBuilder::scan("windows", provider_as_source(provider), None)?.project(named)?.build()?)
    }
}

/// Those of an aggregate call that it computes for every row.
fn computed_arguments(call: &Expr) -> Vec<Expr> {
    match call.clone().unalias() {
        Expr::AggregateFunction(call) if call.params.filter.is_none() => {
            call.params.args.into_iter().filter(|arg| !matches!(arg, Expr::Column(_) | Expr::Literal(..))).collect()
        }
        _ => Vec::new(),
    }
}

/// Changes with any edit of a plan. It tells apart what nothing that the user wrote does.
pub(super) fn plan_digest(plan: &LogicalPlan) -> String {
    let text = plan.display_indent().to_string();
    // The number after each `#` differs from one plan to the next.
    digest(&text.split('#').map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit())).join(""))[..8].to_owned()
}

impl Windows {
    pub(super) fn new(
        key: String,
        span: Option<Span>,
        cut: &Cut,
        before: SavedWindows,
        delay: Option<Duration>,
        shelf: Option<Shelf>,
    ) -> Self {
        let (schema, filled) = (Arc::clone(&cut.schema), Mutex::new(before.clone()));
        Self { key, span, schema, before, delay, shelf, filled, after: OnceLock::new() }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    /// Once it is filled.
    pub fn saved(&self) -> Result<&SavedWindows> {
        self.after.get().ok_or_else(|| Error::internal("windows are read before they are filled"))
    }

    fn shelf(&self) -> Result<&Shelf> {
        self.shelf.as_ref().ok_or_else(|| Error::internal("a plan that is only shown was run"))
    }

    fn holder(&self) -> Result<Holder> {
        Ok(Holder { writer: self.shelf()?.writer(Arc::clone(&self.schema)), ends: None, held: Vec::new() })
    }

    /// Writes the open rows of some segments anew.
    async fn merged(&self, small: &[Held], watermark: Option<i64>) -> Result<Vec<Held>> {
        let mut holder = self.holder()?;
        for Held { segment, .. } in small {
            for batch in self.shelf()?.read(segment).await? {
                holder.write(&ending(&batch?, |end| Some(end) > watermark)?).await?;
            }
        }
        holder.finish().await
    }
}

fn micros(column: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// The rows whose window has such an end.
fn ending(batch: &RecordBatch, is_wanted: impl Fn(i64) -> bool) -> Result<RecordBatch> {
    Ok(filter_record_batch(batch, &BooleanArray::from_unary(&micros(batch.column(0))?, is_wanted))?)
}

/// Writes segments, and notes which windows each holds.
struct Holder {
    writer: SegmentWriter,
    ends: Option<(i64, i64)>,
    held: Vec<Held>,
}

impl Holder {
    async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let ends = micros(batch.column(0))?;
        self.ends = self.ends.into_iter().chain(min(&ends).zip(max(&ends))).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let full = self.writer.write(batch).await?;
        self.note(full);
        Ok(())
    }

    fn note(&mut self, segment: Option<Segment>) {
        if let Some(segment) = segment
            && let Some((first_end, last_end)) = self.ends.take()
        {
            self.held.push(Held { segment, first_end, last_end });
        }
    }

    async fn finish(mut self) -> Result<Vec<Held>> {
        let last = self.writer.close().await?;
        self.note(last);
        Ok(self.held)
    }
}

#[async_trait]
impl Interim for Windows {
    fn name(&self) -> &str {
        "windows"
    }

    fn span(&self) -> Option<Span> {
        self.span
    }

    async fn fill(&self, _: usize, mut batches: SendableRecordBatchStream, _: &Resources) -> Result<()> {
        let (mut holder, mut latest_time, mut late_rows) = (self.holder()?, None, 0);
        let (watermark, time) = (self.before.watermark, self.schema.fields().len());
        let (horizon, mut is_ahead) = ((chrono::Utc::now() + MOST_AHEAD).timestamp_micros(), false);
        while let Some(batch) = batches.try_next().await? {
            let times = micros(batch.column(time))?;
            latest_time = latest_time.max(times.iter().flatten().filter(|time| *time <= horizon).max());
            is_ahead |= max(&times) > Some(horizon);
            let late = ending(&batch.project(&[0, time])?, |end| Some(end) <= watermark)?;
            late_rows += (late.num_rows() - late.column(1).null_count()) as u64;
            holder.write(&ending(&batch.project(&(0..time).collect_vec())?, |end| Some(end) > watermark)?).await?;
        }
        if is_ahead {
            tracing::warn!("some rows' times are more than a day ahead of the clock: they wait, and close no window");
        }
        let held = holder.finish().await?;
        let mut filled = self.filled.lock();
        filled.held.extend(held);
        filled.latest_time = filled.latest_time.max(latest_time);
        filled.late_rows += late_rows;
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        let mut after = self.filled.lock().clone();
        let behind_latest = |(latest, delay): (i64, Duration)| {
            latest.saturating_sub(i64::try_from(delay.as_micros()).unwrap_or(i64::MAX))
        };
        after.watermark = after.watermark.max(after.latest_time.zip(self.delay).map(behind_latest));
        after.held.retain(|held| Some(held.last_end) > after.watermark);
        let is_small = |held: &Held| held.segment.bytes < SMALL_BYTES;
        if after.held.iter().filter(|held| is_small(held)).count() > MOST_SMALL_SEGMENTS {
            let small = after.held.extract_if(.., |held| is_small(held)).collect_vec();
            after.held.extend(self.merged(&small, after.watermark).await?);
        }
        self.after.get_or_init(|| after);
        Ok(())
    }
}

#[async_trait]
impl Source for Windows {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// The segments are not known yet, so each task gets a share of whatever they will be.
    async fn scan(&self, request: &ScanRequest<'_>) -> Result<Scan> {
        let tasks = request.session.config().target_partitions();
        let split = |task| Split::try_new(format!("windows-{task}"), 1, &(task, tasks));
        Ok(Scan { splits: (0..tasks).map(split).try_collect()?, ..Scan::default() })
    }

    async fn read(&self, split: &Split, request: &ReadRequest) -> Result<BatchStream> {
        let (task, tasks): (usize, usize) = split.spec()?;
        let (old, new) = (self.before.watermark, self.saved()?.watermark);
        let mut held = self.filled.lock().held.clone();
        held.retain(|held| old < new && Some(held.first_end) <= new);
        let (shelf, request) = (self.shelf()?.clone(), request.clone());
        let open = move |held: Held| {
            let shelf = shelf.clone();
            async move { shelf.read(&held.segment).await.map(stream::iter) }
        };
        let closing = move |batch: Result<RecordBatch>| {
            let batch = ending(&batch?, |end| old < Some(end) && Some(end) <= new)?;
            conform(&batch.project(&request.projection)?, &request.schema)
        };
        Ok(stream::iter(held.into_iter().skip(task).step_by(tasks)).then(open).try_flatten().map(closing).boxed())
    }
}
