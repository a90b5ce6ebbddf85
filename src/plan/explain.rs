//! A plan in words: its graph, what it reads, and what it would replace.

use std::collections::HashSet;
use std::fmt::{self, Write as _};
use std::sync::Arc;

use culvert_connector::{Edit, PlannedScan, WriteMode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use indicatif::HumanBytes;
use itertools::Itertools;

use super::{Lineage, Plan, TableRead, Write};
use crate::words::{count, some_of};

impl Write {
    /// What its commit does to the target, and what the sink promises.
    pub fn effect(&self) -> String {
        let effect = match &self.spec.mode {
            _ if matches!(self.edit, Some(Edit::Create { .. })) => "creates".to_owned(),
            _ if matches!(self.edit, Some(Edit::Drop { .. })) => "drops".to_owned(),
            _ if matches!(self.edit, Some(Edit::AddPartition { .. })) => "adds partitions to".to_owned(),
            _ if self.edit.is_some() => format!("drops {} of", self.fixed.iter().join("/")),
            _ if !self.sink.keeps_rows() => "sends the rows to".to_owned(),
            WriteMode::Append if self.is_repeatable => "upserts into".to_owned(),
            WriteMode::Append => "appends to".to_owned(),
            WriteMode::ReplaceAll => "replaces all rows of".to_owned(),
            WriteMode::ReplaceWritten => "replaces the partitions that get rows in".to_owned(),
            WriteMode::ReplaceMatching(values) => format!("replaces {} of", values.iter().join("/")),
        };
        format!("{effect} {} ({})", self.location, self.sink.guarantee())
    }
}

impl Plan {
    /// The graph under each statement, then the scans.
    pub fn explain(&self) -> String {
        let checks = self
            .checks
            .iter()
            .map(|check| (["ASSERT"].into_iter().chain(check.message.as_deref()).join(": "), &check.condition));
        let writes =
            self.writes.iter().map(|write| (format!("INSERT {}: {}", write.name, write.effect()), &write.rows));
        let mut text = String::new();
        let mut drawn = HashSet::new();
        for (title, output) in checks.chain(writes).chain(self.shown.iter().map(|shown| ("Query".to_owned(), shown))) {
            text += &format!("{title}\n");
            draw(&mut text, &output.lineage, "", &mut drawn);
        }
        for read in &self.sources {
            for scan in &read.scans {
                // Writing to a string cannot fail.
                _ = describe_scan(&mut text, read, scan);
            }
        }
        text
    }

    /// The operators, with what each did if the plan has run.
    pub fn operators(&self, with_metrics: bool) -> String {
        let interims = self.interims.iter().map(|(interim, plan)| (format!("view {}", interim.name()), plan));
        let checks = self.checks.iter().map(|check| ("ASSERT".to_owned(), &check.condition.plan));
        let writes = self.writes.iter().map(|write| (format!("INSERT {}", write.name), &write.rows.plan));
        let shown = self.shown.iter().map(|shown| ("the query".to_owned(), &shown.plan));
        let section = |(title, plan): (String, &Arc<dyn ExecutionPlan>)| {
            let display =
                if with_metrics { DisplayableExecutionPlan::with_metrics } else { DisplayableExecutionPlan::new };
            format!("\nOperators of {title}\n{}", display(plan.as_ref()).indent(false))
        };
        interims.chain(checks).chain(writes).chain(shown).map(section).collect()
    }
}

/// A view's inputs are drawn only under its first mention.
fn draw(text: &mut String, node: &Lineage, margin: &str, drawn: &mut HashSet<*const Lineage>) {
    for (index, input) in node.inputs.iter().enumerate() {
        let (branch, below) = if index + 1 == node.inputs.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let is_new = drawn.insert(Arc::as_ptr(input));
        let note = match (input.is_view, input.inputs.is_empty()) {
            (_, false) if !is_new => " (as above)",
            (true, _) if input.is_spooled => " (view, computed once)",
            (true, _) => " (view)",
            (false, false) => " (as an earlier INSERT leaves it)",
            (false, true) => "",
        };
        *text += &format!("{margin}{branch}{}{note}\n", input.name);
        if is_new {
            draw(text, input, &format!("{margin}{below}"), drawn);
        }
    }
}

fn describe_scan(text: &mut String, read: &TableRead, scan: &PlannedScan) -> fmt::Result {
    let schema = read.provider.source().schema();
    let is_own = |name: &&String| !name.starts_with('\0');
    let all_columns = schema.fields().iter().map(|field| field.name()).filter(is_own).count();
    let columns = scan.columns.iter().filter(is_own).collect_vec();
    writeln!(text, "\nScan of {} at {}", read.name, read.location)?;
    writeln!(text, "  columns     {} of {all_columns}: {}", columns.len(), columns.iter().join(", "))?;
    if !read.provider.source().partition_by().is_empty() {
        writeln!(text, "  partitions  {}: {}", scan.partitions.len(), some_of(&scan.partitions))?;
    }
    if !scan.filters.is_empty() {
        writeln!(text, "  pushed down {}", scan.filters.iter().map(|filter| filter.human_display()).join(" AND "))?;
    }
    writeln!(text, "  size        {} in {}", HumanBytes(scan.bytes), count(scan.splits as u64, "split"))
}
