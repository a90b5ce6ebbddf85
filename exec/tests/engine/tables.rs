//! Seeded tables in memory, and ways to query them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Decimal128Array, Float64Array, Int32Array, Int64Array, RecordBatch, StringViewArray,
};
use arrow::datatypes::SchemaRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use async_trait::async_trait;
use culvert_connector::{BatchStream, Error, ReadRequest, Result, Scan, ScanRequest, Source, SourceProvider, Split};
use culvert_exec::{Distribution, Fragment, Limits, Resources, Route, session};
use culvert_sql::{Query, Relation, Semantics, TableName, analyze, stock_plan, tokenize};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, collect};
use futures::StreamExt;
use itertools::Itertools;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const SPLIT_ROWS: usize = 5000;

#[derive(Debug)]
pub struct Table {
    rows: RecordBatch,
    /// What it tells the planner.
    pub claimed_rows: usize,
    /// The last hint that it was read with.
    pub hint: Mutex<String>,
}

impl Table {
    pub fn of(columns: Vec<(&str, ArrayRef)>) -> Self {
        let rows =
            RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, it)| (name, it, true))).unwrap();
        Self { claimed_rows: rows.num_rows(), rows, hint: Mutex::default() }
    }

    /// `id` is unique, `k` has about `keys` values and `s` is its text, `few` has three, and `hot` is mostly 7. All but
    /// `id` have NULLs.
    pub fn random(seed: u64, rows: usize, keys: i64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut numbers = |range: std::ops::Range<i64>| {
            (0..rows).map(|_| random.random_bool(0.97).then(|| random.random_range(range.clone()))).collect_vec()
        };
        let (k, few, hot, amounts) = (numbers(0..keys), numbers(0..3), numbers(0..keys * 4), numbers(-500..500));
        let doubles = [0.0, -0.0, 1.5, f64::NAN, f64::INFINITY, -2.0];
        let text = |k: i64| if k % 3 == 0 { format!("é{k}") } else { format!("a text too long to be inline, {k}") };
        let decimals = Decimal128Array::from_iter(amounts.iter().map(|amount| amount.map(i128::from)));
        Self::of(vec![
            ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
            ("k", Arc::new(Int64Array::from(k.clone()))),
            ("s", Arc::new(StringViewArray::from_iter(k.iter().map(|k| k.map(text))))),
            ("few", Arc::new(Int32Array::from_iter(few.iter().map(|few| few.map(|few| few as i32))))),
            (
                "hot",
                Arc::new(Int64Array::from_iter(hot.iter().map(|hot| hot.map(|hot| if hot < keys { hot } else { 7 })))),
            ),
            ("amount", Arc::new(decimals.with_precision_and_scale(9, 2).unwrap())),
            (
                "x",
                Arc::new(Float64Array::from_iter(amounts.iter().map(|n| n.map(|n| doubles[n.rem_euclid(6) as usize])))),
            ),
        ])
    }
}

#[async_trait]
impl Source for Table {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn can_be_sampled(&self) -> bool {
        true
    }

    async fn scan(&self, _: &ScanRequest<'_>) -> Result<Scan> {
        let starts = (0..self.rows.num_rows()).step_by(SPLIT_ROWS);
        let splits = starts.map(|start| Split::try_new(format!("{start:09}"), 1, &start)).try_collect()?;
        Ok(Scan { splits, estimated_rows: Some(self.claimed_rows), ..Scan::default() })
    }

    async fn read(&self, split: &Split, request: &ReadRequest) -> Result<BatchStream> {
        *self.hint.lock() = request.predicate.iter().join("");
        let start: usize = split.spec()?;
        let rows = self.rows.slice(start, SPLIT_ROWS.min(self.rows.num_rows() - start)).project(&request.projection)?;
        let halves = [0..rows.num_rows() / 2, rows.num_rows() / 2..rows.num_rows()];
        Ok(futures::stream::iter(halves).map(move |half| Ok(rows.slice(half.start, half.len()))).boxed())
    }
}

pub struct Database {
    pub tables: Vec<(&'static str, Arc<Table>)>,
}

impl Database {
    pub fn of(tables: impl IntoIterator<Item = (&'static str, Table)>) -> Self {
        Self { tables: tables.into_iter().map(|(name, table)| (name, Arc::new(table))).collect() }
    }

    fn optimized(
        &self,
        sql: &str,
        resources: &Arc<Resources>,
        distribution: Option<Distribution>,
    ) -> Result<(SessionState, LogicalPlan)> {
        let table = |name: &TableName| {
            let (name, table) =
                self.tables.iter().find(|(own, _)| *own == name.parts[0]).ok_or(Error::job("no table"))?;
            Relation::scan(name, Arc::new(SourceProvider::new(Arc::clone(table) as _)))
        };
        let semantics = Semantics::try_new(Some("UTC"))?;
        let state = session(&semantics, resources, distribution)?;
        let plan = state.optimize(&analyze(&Query::parse(tokenize(sql, 0)?)?, &semantics, &table)?.plan)?;
        Ok((state, plan))
    }

    async fn executed(&self, sql: &str, resources: &Arc<Resources>) -> Result<(Arc<dyn ExecutionPlan>, Vec<String>)> {
        let (state, plan) = self.optimized(sql, resources, None)?;
        let plan = state.query_planner().create_physical_plan(&plan, &state).await?;
        Ok((Arc::clone(&plan), lines(&collect(plan, state.task_ctx()).await?)))
    }

    /// In the order in which they come.
    pub async fn rows(&self, sql: &str, resources: &Arc<Resources>) -> Result<Vec<String>> {
        Ok(self.executed(sql, resources).await?.1)
    }

    pub async fn stock_rows(&self, sql: &str) -> Vec<String> {
        let (state, plan) = self.optimized(sql, &ample(), None).unwrap();
        lines(&collect(stock_plan(&plan, &state).await.unwrap(), state.task_ctx()).await.unwrap())
    }

    /// The pieces of its plan on a cluster.
    pub async fn fragments(&self, sql: &str, distribution: Distribution) -> Vec<Fragment> {
        let (state, plan) = self.optimized(sql, &ample(), Some(distribution)).unwrap();
        let plan = state.query_planner().create_physical_plan(&plan, &state).await.unwrap();
        Fragment::all(&plan).unwrap()
    }

    pub async fn routes(&self, sql: &str, distribution: Distribution) -> Vec<Route> {
        self.fragments(sql, distribution).await.into_iter().map(|fragment| fragment.route).collect()
    }

    /// The operators from the top down, with what each did, and without the numbers of columns.
    pub async fn operators(&self, sql: &str) -> Vec<String> {
        let (plan, _) = self.executed(sql, &ample()).await.unwrap();
        let text = DisplayableExecutionPlan::with_metrics(plan.as_ref()).indent(false).to_string();
        let plain = |line: &str| {
            let mut parts = line.trim().split('#');
            let first = parts.next().unwrap().to_owned();
            first + &parts.map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '@')).join("")
        };
        text.lines().map(plain).collect()
    }
}

pub fn ample() -> Arc<Resources> {
    pool(1 << 30)
}

pub fn pool(bytes: usize) -> Arc<Resources> {
    Resources::with_pool(3, bytes, &Limits::default()).unwrap()
}

fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let (options, mut lines) = (FormatOptions::new().with_null("NULL"), Vec::new());
    for batch in batches {
        let columns =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column as &dyn Array, &options).unwrap());
        let columns = columns.collect_vec();
        lines.extend((0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row)).join("|")));
    }
    lines
}
