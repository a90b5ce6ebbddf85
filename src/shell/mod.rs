//! Runs statements one at a time and shows their rows. Nothing here can write to a target: no sink is begun.

mod editor;
mod output;

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use culvert_connector::{Column, Error, Result, SqlType, check_values};
use culvert_exec::Resources;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::{StreamExt, TryStreamExt};

pub use self::editor::{Editor, Input};
use self::output::Rows;
pub use self::output::{Format, Printer};
use crate::aside;
use crate::batch::conform;
use crate::job::Statement;
use crate::plan::{Listing, Output, Plan, Reply, Script};
use crate::run::{Executor, rejects};

pub struct Session {
    pub script: Script,
    resources: Arc<Resources>,
}

impl Session {
    pub fn new(script: Script, resources: Arc<Resources>) -> Self {
        Self { script, resources }
    }

    pub async fn execute(&mut self, statement: Statement, printer: &mut Printer) -> Result<()> {
        let (span, started) = (statement.span, Instant::now());
        self.script.semantics().clock.set_to_present();
        // One row more than is shown tells whether there are more.
        let (query_limit, insert_limit) =
            (printer.query_limit().map(|rows| rows.saturating_add(1)), printer.limit.saturating_add(1));
        let shown = async {
            let (mut script, resources) = (self.script.clone(), Arc::clone(&self.resources));
            let reply;
            (reply, self.script) = aside::run(async move || {
                Ok((script.reply(statement, query_limit, insert_limit, &resources).await?, script))
            })
            .await?;
            match reply {
                Reply::Nothing => Ok(()),
                Reply::Rows(plan) => self.show(plan, printer, started).await,
                Reply::Listing(listing) => printer.rows(listed(&listing)?, self.script.semantics(), started).await,
                Reply::Explanation { plan, analyze } => {
                    let executor = Executor::new(plan);
                    if let Some(shown) = executor.plan.shown.as_ref().filter(|_| analyze) {
                        executor.fill_interims().await?;
                        let drain = |_, batches: SendableRecordBatchStream| {
                            batches.err_into::<Error>().try_for_each(|_| std::future::ready(Ok(())))
                        };
                        executor.run("query", &shown.plan, drain).await?;
                    }
                    let text = executor.plan.explain() + &executor.plan.operators(analyze);
                    if printer.format == Format::Table {
                        return printer.note(text.trim_end());
                    }
                    let lines = Listing::of(&["plan"], text.lines().map(|line| vec![line.to_owned()]));
                    printer.rows(listed(&lines)?, self.script.semantics(), started).await
                }
            }
        };
        shown.await.map_err(|error| error.at(span))
    }

    /// The first rows that each sink of the script would get. Joins and aggregates read all their input.
    pub async fn preview(&self, printer: &mut Printer) -> Result<()> {
        let started = Instant::now();
        let (script, limit, resources) =
            (self.script.clone(), printer.limit.saturating_add(1), Arc::clone(&self.resources));
        let plan = aside::run(async move || script.preview(limit, resources).await).await?;
        if plan.writes.is_empty() {
            return Err(Error::job("the job has no INSERT to preview"));
        }
        self.show(plan, printer, started).await?;
        printer.note("No ASSERT was run, and only these rows were checked against their columns.")
    }

    async fn show(&self, plan: Plan, printer: &mut Printer, started: Instant) -> Result<()> {
        let executor = Executor::new(plan);
        executor.fill_interims().await?;
        executor.check().await?;
        let Executor { plan, .. } = &executor;
        if !plan.checks.is_empty() {
            printer.note("The ASSERT holds.")?;
        }
        for write in &plan.writes {
            printer.note(&format!(
                "Nothing is written. A run {}, with these rows for `{}`:",
                write.effect(),
                write.name
            ))?;
            let (schema, columns) = (write.spec.schema(), write.spec.columns.clone());
            let mut rows = stream(plan, &write.rows, Some(printer.limit));
            rows.title.clone_from(&write.name);
            rows.types = columns.iter().map(|column| column.type_name.clone()).collect();
            let checked = move |batch: Result<RecordBatch>| {
                let batch = conform(&batch?, &schema)?;
                check_values(&batch, &columns).map(|()| batch)
            };
            rows.batches = rows.batches.map(checked).boxed();
            let shown = self.resources.watch(printer.rows(rows, self.script.semantics(), started)).await;
            shown
                .map_err(|error| error.context(format!("`{}` would not be written", write.name)).at(write.rows.span))?;
        }
        if let Some(output) = &plan.shown {
            let rows = stream(plan, output, printer.query_limit());
            self.resources.watch(printer.rows(rows, self.script.semantics(), started)).await?;
        }
        rejects::warn(plan);
        rejects::judge(plan)
    }
}

/// The plan runs on other tasks, so that this one stays free to hear Ctrl-C. Dropping the rows ends them.
fn stream(plan: &Plan, output: &Output, limit: Option<usize>) -> Rows {
    let mut tasks = RecordBatchReceiverStreamBuilder::new(output.plan.schema(), 2);
    let (sender, context) = (tasks.tx(), Arc::clone(&plan.context));
    let merged = Arc::new(CoalescePartitionsExec::new(Arc::clone(&output.plan)));
    tasks.spawn(async move {
        let mut batches = datafusion::physical_plan::execute_stream(merged, context)?;
        while let Some(batch) = batches.next().await
            && sender.send(batch).await.is_ok()
        {}
        Ok(())
    });
    Rows::new(output.columns.clone(), tasks.build().err_into().boxed(), limit)
}

fn listed(listing: &Listing) -> Result<Rows> {
    let column = |(index, name): (usize, &&str)| {
        let values = StringViewArray::from_iter_values(listing.rows.iter().map(|row| &row[index]));
        (name.to_string(), Arc::new(values) as ArrayRef)
    };
    let batch = RecordBatch::try_from_iter(listing.header.iter().enumerate().map(column))?;
    let columns = listing.header.iter().map(|name| Column::new(*name, SqlType::String)).collect();
    Ok(Rows { types: Vec::new(), ..Rows::new(columns, futures::stream::iter([Ok(batch)]).boxed(), None) })
}
