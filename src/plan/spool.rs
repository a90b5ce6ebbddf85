//! A relation with several readers is computed once, into spill files that each reader scans.
//!
//! Only the columns and the rows that some reader wants are kept, so that a view over a whole
//! table still reads only the partitions that its readers name. A sorted relation is kept unsorted, with its keys, and a
//! reader that needs the order sorts it.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use culvert_connector::{
    BatchStream, Column, Error, Pushdown, ReadRequest, Result, Scan, ScanRequest, Source, SourceProvider, Span, Split,
};
use culvert_exec::{Piece, Resources, estimated_rows};
use culvert_sql::{Relation, hint_of, without_sort};
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, TableScan};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::{Interim, StandIns};
use crate::batch::conform;

#[derive(Debug)]
pub struct Spool {
    name: String,
    span: Option<Span>,
    schema: SchemaRef,
    /// The columns that are kept, in ascending order.
    stored: OnceLock<Vec<usize>>,
    files: OnceLock<Files>,
}

#[derive(Debug)]
struct Files {
    partitions: Vec<OnceLock<Vec<Piece>>>,
    estimated_rows: Option<usize>,
}

/// A spool while the job is planned.
pub(super) struct Shared {
    pub spool: Arc<Spool>,
    pub provider: Arc<SourceProvider>,
    /// After its columns, the plan has those that it was sorted by.
    pub input: Relation,
}

pub(super) struct Narrowed {
    pub filler: LogicalPlan,
    /// The input under each reader's own filter. These are planned and never run, so that a source
    /// can say that a partition which one reader names is not ready.
    pub probes: Vec<LogicalPlan>,
}

impl Shared {
    /// Also gives the relation that readers scan in place of `input`.
    pub fn try_new(
        name: &str,
        span: Option<Span>,
        input: Relation,
        time_zone: &Arc<str>,
        stand_ins: Option<&dyn StandIns>,
    ) -> Result<(Self, Relation)> {
        let field = |(index, column): (usize, &Column)| {
            Column::new(format!("{}_{index}", column.name), column.sql_type.clone()).to_arrow(time_zone)
        };
        let (plan, keys) = without_sort(&input.plan)?.unwrap_or((input.plan, Vec::new()));
        let (input, width) = (Relation { plan, columns: input.columns.clone() }, input.columns.len());
        // Its hint tells a stream whether the order is that of changes.
        let key_field = |(index, key): (usize, &FieldRef)| {
            Field::new(format!("{}#{index}", hint_of(key.name())), key.data_type().clone(), true)
        };
        let key_fields = input.plan.schema().fields().iter().enumerate().skip(width).map(key_field);
        let schema = Arc::new(Schema::new(input.columns.iter().enumerate().map(field).chain(key_fields).collect_vec()));
        let spool =
            Arc::new(Spool { name: name.to_owned(), span, schema, stored: OnceLock::new(), files: OnceLock::new() });
        let source: Arc<dyn Source> = spool.clone();
        let source = stand_ins.into_iter().try_fold(source, |source, stand_ins| stand_ins.spool(source))?;
        let provider = Arc::new(SourceProvider::new(source));
        let scan = Relation { plan: sorted_scan(name, &provider, &keys)?, columns: input.columns.clone() };
        Ok((Self { spool, provider, input }, scan))
    }

    /// For these optimized plans. `None` if none of them reads the spool.
    pub fn narrow<'a>(&self, readers: impl Iterator<Item = &'a LogicalPlan>) -> Result<Option<Narrowed>> {
        let scans = self.scans_in(readers)?;
        if scans.is_empty() {
            return Ok(None);
        }
        let wanted =
            |scan: &TableScan| scan.projection.clone().unwrap_or((0..self.spool.schema.fields().len()).collect());
        let stored =
            self.spool.stored.get_or_init(|| BTreeSet::from_iter(scans.iter().flat_map(wanted)).into_iter().collect());

        let filters: Vec<_> = scans.iter().map(|scan| self.filter_over_input(scan)).try_collect()?;
        let filters = filters.into_iter().unique().collect_vec();
        let filtered = |filter: Option<Expr>| {
            let plan = filter
                .into_iter()
                .try_fold(LogicalPlanBuilder::from(self.input.plan.clone()), |plan, it| plan.filter(it))?;
            plan.project(stored.iter().map(|&index| self.input.expr(index)))?.build()
        };
        let probes = filters
            .iter()
            .filter(|filter| filter.is_some() && filters.len() > 1)
            .cloned()
            .map(filtered)
            .try_collect()?;
        let any = filters.into_iter().collect::<Option<Vec<_>>>().and_then(disjunction);
        Ok(Some(Narrowed { filler: filtered(any)?, probes }))
    }

    fn scans_in<'a>(&self, readers: impl Iterator<Item = &'a LogicalPlan>) -> Result<Vec<TableScan>> {
        let mut scans = Vec::new();
        for reader in readers {
            reader.apply_with_subqueries(|node| {
                if let LogicalPlan::TableScan(scan) = node
                    && is_scan_of(scan, &self.provider)
                {
                    scans.push(scan.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(scans)
    }

    fn filter_over_input(&self, scan: &TableScan) -> Result<Option<Expr>> {
        let over_input = |expr| match expr {
            Expr::Column(column) => Ok(Transformed::yes(self.input.expr(self.spool.schema.index_of(&column.name)?))),
            other => Ok(Transformed::no(other)),
        };
        conjunction(scan.filters.iter().cloned()).map(|filter| Ok(filter.transform_up(over_input)?.data)).transpose()
    }
}

/// Sorts by the spool's last columns, which hold the keys, and leaves those out.
fn sorted_scan(name: &str, provider: &Arc<SourceProvider>, keys: &[SortExpr]) -> Result<LogicalPlan> {
    let table = provider_as_source(Arc::clone(provider) as _);
    let scan = LogicalPlanBuilder::scan(TableReference::bare(name), table, None)?;
    if keys.is_empty() {
        return Ok(scan.build()?);
    }
    let mut columns = scan.schema().columns().into_iter().map(Expr::Column).collect_vec();
    let stored = columns.split_off(columns.len() - keys.len());
    Ok(scan.sort(keys.iter().zip(stored).map(|(key, column)| key.with_expr(column)))?.project(columns)?.build()?)
}

pub(crate) fn is_scan_of(scan: &TableScan, provider: &Arc<SourceProvider>) -> bool {
    source_as_provider(&scan.source).is_ok_and(|own| std::ptr::addr_eq(Arc::as_ptr(&own), Arc::as_ptr(provider)))
}

/// Whether a filter keeps the same rows if it is also applied earlier.
pub(super) fn can_be_moved(filter: &Expr) -> bool {
    let looks_outside = filter.exists(|expr| {
        Ok(matches!(
            expr,
            Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::OuterReferenceColumn(..)
        ))
    });
    !filter.is_volatile() && !looks_outside.unwrap_or(true)
}

impl Spool {
    fn planned(&self) -> Result<(&[usize], &Files)> {
        let planned = self.stored.get().map(Vec::as_slice).zip(self.files.get());
        planned.ok_or_else(|| Error::internal(format!("the spool of `{}` has no plan", self.name)))
    }
}

#[async_trait]
impl Interim for Spool {
    fn name(&self) -> &str {
        &self.name
    }

    fn span(&self) -> Option<Span> {
        self.span
    }

    fn expect(&self, filler: &Arc<dyn ExecutionPlan>) -> Result<()> {
        let estimated_rows = estimated_rows(filler.as_ref())?;
        self.files.get_or_init(|| Files {
            partitions: vec![OnceLock::new(); filler.output_partitioning().partition_count()],
            estimated_rows,
        });
        Ok(())
    }

    async fn fill(
        &self,
        partition: usize,
        mut batches: SendableRecordBatchStream,
        resources: &Resources,
    ) -> Result<()> {
        let (stored, files) = self.planned()?;
        let schema = Arc::new(self.schema.project(stored)?);
        let (mut file, mut pieces) = (resources.spill_file(), Vec::new());
        while let Some(batch) = batches.try_next().await? {
            pieces.push(file.write(&conform(&batch, &schema)?)?);
        }
        files.partitions[partition].set(pieces).map_err(|_| Error::internal("a spool was filled twice"))
    }
}

#[async_trait]
impl Source for Spool {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn pushdown(&self, filter: &Expr) -> Pushdown {
        if can_be_moved(filter) { Pushdown::Inexact } else { Pushdown::Unsupported }
    }

    async fn scan(&self, _: &ScanRequest<'_>) -> Result<Scan> {
        let (_, files) = self.planned()?;
        let split = |partition| Split::try_new(format!("spool-{partition}"), 1, &partition);
        let splits = (0..files.partitions.len()).map(split).try_collect()?;
        Ok(Scan { splits, estimated_rows: files.estimated_rows, ..Scan::default() })
    }

    async fn read(&self, split: &Split, request: &ReadRequest) -> Result<BatchStream> {
        let (stored, files) = self.planned()?;
        let pieces = files.partitions.get(split.spec::<usize>()?).and_then(OnceLock::get);
        let columns: Option<Vec<_>> = request.projection.iter().map(|index| stored.binary_search(index).ok()).collect();
        let (Some(pieces), Some(columns)) = (pieces, columns) else {
            return Err(Error::internal(format!("the spool of `{}` lacks what is read from it", self.name)));
        };
        Ok(futures::stream::iter(pieces.clone()).map(move |piece| piece.read_columns(Some(&columns))).boxed())
    }
}
