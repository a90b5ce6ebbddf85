//! From [`Node`]s to operators. Each is told which columns are wanted of it, and which sieves it may apply.

mod exchange;
mod grouping;
mod join;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use culvert_connector::{Error, Result};
use datafusion::common::UnnestOptions;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PhysicalExpr};
use itertools::Itertools;

use super::Distribution;
use super::columns::{Col, Cols, Columns, Layout, used_by};
use super::estimate::Size;
use super::lower::Scope;
use super::node::{JoinKind, Node, SortKey, Step};
use crate::fragment::Route;
use crate::operator::deal::Deal;
use crate::operator::filter::{Conditions, Filter, hinted};
use crate::operator::join::SieveSlot;
use crate::operator::limit::Limit;
use crate::operator::project::Project;
use crate::operator::sort::{Order, Sort};
use crate::operator::{Operator, OperatorExec, Shape};
use crate::resources::Resources;

/// Fewer rows than this stay on one task, and so in their order and in one file.
const FEW_ROWS: f64 = 65_536.0;

pub struct Builder<'a> {
    pub columns: &'a Columns,
    pub resources: &'a Arc<Resources>,
    pub distribution: Option<Distribution>,
    pub options: &'a ConfigOptions,
}

type Sieves = Vec<(Col, SieveSlot)>;

#[derive(Clone)]
struct Built {
    plan: Arc<dyn ExecutionPlan>,
    /// At least those that were wanted.
    columns: Vec<Col>,
    rows: f64,
    /// On a cluster, each of several tasks has some of the rows.
    is_divided: bool,
}

impl Built {
    fn partitions(&self) -> usize {
        self.plan.output_partitioning().partition_count()
    }

    fn position(&self, column: Col) -> Result<usize> {
        self.columns
            .iter()
            .position(|own| *own == column)
            .ok_or_else(|| Error::internal("a column was dropped too soon"))
    }

    fn positions<'c>(&self, columns: impl IntoIterator<Item = &'c Col>) -> Result<Vec<usize>> {
        columns.into_iter().map(|&column| self.position(column)).collect()
    }

    fn order(&self, keys: &[SortKey]) -> Result<Order> {
        keys.iter().map(|&(column, options)| Ok((self.position(column)?, options))).try_collect().map(Order)
    }
}

impl Builder<'_> {
    pub fn finish(&self, (node, scope): (Node, Scope), logical: &Schema) -> Result<Arc<dyn ExecutionPlan>> {
        let input = self.build(node, &scope.columns.iter().copied().collect(), Vec::new())?;
        let named = |(&column, logical): (&Col, &Arc<Field>)| {
            self.columns.field(column).as_ref().clone().with_name(logical.name())
        };
        let schema = Arc::new(Schema::new(scope.columns.iter().zip(logical.fields()).map(named).collect_vec()));
        let (project, partitions) = (self.selection(&input, &scope.columns)?, input.partitions());
        let plan = self.exec(project, vec![Arc::clone(&input.plan)], schema, partitions, input.rows);
        let result = Built { plan, columns: scope.columns, ..input };
        Ok(if self.distribution.is_some() { self.exchange(result, Route::Gather).plan } else { result.plan })
    }

    fn build(&self, mut node: Node, wanted: &Cols, sieves: Sieves) -> Result<Built> {
        let (rows, is_gathered) = (node.size.rows, node.is_gathered);
        let conditions = match node.step {
            Step::Filter(conditions) => {
                node = node.inputs.remove(0);
                conditions
            }
            _ => Vec::new(),
        };
        let (passing, stopping): (Sieves, Sieves) =
            sieves.into_iter().partition(|(column, _)| node.passes_sieve(*column));
        let needed =
            wanted.iter().copied().chain(used_by(&conditions)).chain(stopping.iter().map(|(column, _)| *column));
        let may_spread = matches!(node.step, Step::Source { .. }) && !node.keeps_order;
        let is_gathered_unfiltered = node.is_gathered;
        let mut built = self.step(node, &needed.collect(), passing)?;
        if is_gathered_unfiltered {
            built = self.by_keys(built, Vec::new());
        }
        if !conditions.is_empty() || !stopping.is_empty() {
            built = self.filter(built, &conditions, stopping, wanted, rows)?;
        }
        if is_gathered {
            built = self.by_keys(built, Vec::new());
        }
        Ok(if may_spread { self.spread(built, rows) } else { built })
    }

    fn step(&self, node: Node, wanted: &Cols, sieves: Sieves) -> Result<Built> {
        let Node { step, mut inputs, size: Size { rows, .. }, .. } = node;
        match step {
            Step::Source { plan, columns, .. } => {
                Ok(Built { is_divided: self.divides(plan.as_ref(), rows), plan, columns, rows })
            }
            Step::Filter(_) => Err(Error::internal("two filters were not merged")),
            Step::Extend { columns, variants } => self.extend(inputs.remove(0), &columns, &variants, wanted, sieves),
            Step::Join(join) => self.join(join, inputs, wanted, sieves, rows),
            Step::Aggregate { keys, calls } => self.aggregate(inputs.remove(0), keys, &calls, sieves, rows),
            Step::Window(window) => self.window(inputs.remove(0), window, wanted, sieves),
            Step::Top { keys, order, count, number } => {
                let needed = wanted.iter().copied().filter(|column| Some(*column) != number);
                let needed = keys.iter().copied().chain(order.iter().map(|(column, _)| *column)).chain(needed);
                let input = self.exactly(inputs.remove(0), needed.unique().collect(), sieves)?;
                self.top(input, keys.len(), &order, count, number, rows)
            }
            Step::Sort(order) => {
                let needed = order.iter().map(|(column, _)| column).chain(wanted).copied().unique().collect();
                self.sort(self.exactly(inputs.remove(0), needed, sieves)?, &order)
            }
            Step::Limit(count) => {
                let limit = |input: Built| {
                    let columns = input.columns.clone();
                    self.over(Limit { rows: count }, input, columns, rows)
                };
                let limited = limit(self.build(inputs.remove(0), wanted, sieves)?);
                Ok(if limited.is_divided { limit(self.by_keys(limited, Vec::new())) } else { limited })
            }
            Step::Union { columns, branches } => self.union(inputs, &columns, &branches, wanted, &sieves, rows),
            Step::Unnest { list, element, options } => {
                let carried = wanted.iter().copied().filter(|column| *column != element);
                let input = self.exactly(inputs.remove(0), [list].into_iter().chain(carried).collect(), sieves)?;
                self.unnest(input, element, options, rows)
            }
        }
    }

    fn filter(&self, mut input: Built, conditions: &[Expr], sieves: Sieves, wanted: &Cols, rows: f64) -> Result<Built> {
        let conditions = self.conditions(conditions, &self.columns.layout(&input.columns)?)?;
        input.plan = hinted(&input.plan, conditions.safe.clone(), self.options)?;
        let sieves =
            sieves.into_iter().map(|(column, slot)| input.position(column).map(|at| (at, slot))).try_collect()?;
        let (kept, input_schema) = (input.positions(wanted)?, self.columns.schema(&input.columns));
        Ok(self.over(Filter { conditions, sieves, kept, input_schema }, input, wanted.iter().copied().collect(), rows))
    }

    fn conditions(&self, conditions: &[Expr], layout: &Layout) -> Result<Conditions> {
        let mut compiled = Conditions::default();
        for condition in conditions {
            let kind = if culvert_sql::may_fail(condition) { &mut compiled.risky } else { &mut compiled.safe };
            kind.push(layout.compile(condition)?);
        }
        Ok(compiled)
    }

    fn extend(
        &self,
        input: Node,
        added: &[Col],
        variants: &[Vec<Expr>],
        wanted: &Cols,
        sieves: Sieves,
    ) -> Result<Built> {
        let computed = added.iter().positions(|column| wanted.contains(column)).collect_vec();
        if computed.is_empty() && variants.len() == 1 {
            return self.build(input, wanted, sieves);
        }
        let carried = wanted.intersection(&input.offers).copied().collect_vec();
        let exprs = |variant: &Vec<Expr>| {
            let carried = carried.iter().map(|&column| self.columns.expr(column));
            carried.chain(computed.iter().map(|&at| variant[at].clone())).collect_vec()
        };
        let variants = variants.iter().map(exprs).collect_vec();
        let input = self.build(input, &used_by(variants.iter().flatten()), sieves)?;
        let (layout, rows) = (self.columns.layout(&input.columns)?, input.rows * variants.len() as f64);
        let compile = |variant: &Vec<Expr>| variant.iter().map(|expr| layout.compile(expr)).try_collect();
        let project = Project { variants: variants.iter().map(compile).try_collect()? };
        let columns = carried.iter().copied().chain(computed.iter().map(|&at| added[at])).collect();
        Ok(self.over(project, input, columns, rows))
    }

    fn sort(&self, input: Built, order: &[SortKey]) -> Result<Built> {
        let (input, order) = (self.by_keys(input.clone(), Vec::new()), input.order(order)?);
        let (sort, columns, rows) =
            (Sort { schema: self.columns.schema(&input.columns), order }, input.columns.clone(), input.rows);
        Ok(self.built(sort, vec![input], columns, 1, rows))
    }

    fn union(
        &self,
        inputs: Vec<Node>,
        columns: &[Col],
        branches: &[Vec<Col>],
        wanted: &Cols,
        sieves: &Sieves,
        rows: f64,
    ) -> Result<Built> {
        let kept = columns.iter().positions(|column| wanted.contains(column)).collect_vec();
        let mut plans = Vec::new();
        for (input, branch) in inputs.into_iter().zip(branches) {
            let own = |(column, slot): &(Col, SieveSlot)| {
                columns.iter().position(|own| own == column).map(|at| (branch[at], Arc::clone(slot)))
            };
            let sieves = sieves.iter().filter_map(own).collect();
            plans.push(self.exactly(input, kept.iter().map(|&at| branch[at]).collect(), sieves)?);
        }
        // A branch that is not divided would come once from each task.
        if plans.iter().any(|branch| branch.is_divided) {
            plans = plans.into_iter().map(|branch| self.divided(branch)).collect();
        }
        Ok(self.built(Deal, plans, kept.iter().map(|&at| columns[at]).collect(), self.tasks_for(rows), rows))
    }

    /// The list is the input's first column.
    fn unnest(&self, input: Built, element: Col, options: UnnestOptions, rows: f64) -> Result<Built> {
        let (mut columns, list) = (input.columns, ListUnnest { index_in_input_schema: 0, depth: 1 });
        columns[0] = element;
        let unnest = UnnestExec::new(input.plan, vec![list], Vec::new(), self.columns.schema(&columns), options)?;
        Ok(Built { plan: Arc::new(unnest), columns, rows, is_divided: input.is_divided })
    }

    /// These columns in this order, and no others for an operator to hold.
    fn exactly(&self, node: Node, columns: Vec<Col>, sieves: Sieves) -> Result<Built> {
        let input = self.build(node, &columns.iter().copied().collect(), sieves)?;
        if input.columns == columns {
            return Ok(input);
        }
        let (project, rows) = (self.selection(&input, &columns)?, input.rows);
        Ok(self.over(project, input, columns, rows))
    }

    fn selection(&self, input: &Built, columns: &[Col]) -> Result<Project> {
        let select = |&column: &Col| -> Result<Arc<dyn PhysicalExpr>> {
            Ok(Arc::new(Column::new(self.columns.field(column).name(), input.position(column)?)))
        };
        Ok(Project { variants: vec![columns.iter().map(select).try_collect()?] })
    }

    /// Gives every task a partition, if the work that follows is worth it.
    fn spread(&self, input: Built, work: f64) -> Built {
        match self.tasks_for(work) {
            tasks if tasks > input.partitions() => {
                let (columns, rows) = (input.columns.clone(), input.rows);
                self.built(Deal, vec![input], columns, tasks, rows)
            }
            _ => input,
        }
    }

    fn tasks_for(&self, rows: f64) -> usize {
        if rows < FEW_ROWS || self.distribution.is_some() { 1 } else { self.resources.tasks() }
    }

    /// An operator with a partition for each of its input's.
    fn over(&self, operator: impl Operator, input: Built, columns: Vec<Col>, rows: f64) -> Built {
        let partitions = input.partitions();
        self.built(operator, vec![input], columns, partitions, rows)
    }

    fn built(
        &self,
        operator: impl Operator,
        inputs: Vec<Built>,
        columns: Vec<Col>,
        partitions: usize,
        rows: f64,
    ) -> Built {
        let is_divided = inputs.iter().any(|input| input.is_divided);
        let (inputs, schema) = (inputs.into_iter().map(|input| input.plan).collect(), self.columns.schema(&columns));
        Built { plan: self.exec(operator, inputs, schema, partitions, rows), columns, rows, is_divided }
    }

    fn exec(
        &self,
        operator: impl Operator,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        schema: SchemaRef,
        partitions: usize,
        estimated_rows: f64,
    ) -> Arc<dyn ExecutionPlan> {
        let shape = Shape { inputs, schema, partitions, estimated_rows, grouped_by: Vec::new() };
        Arc::new(OperatorExec::new(operator, shape, Arc::clone(self.resources)))
    }
}

impl Node {
    /// Whether dropping the rows with some values of a column from its input changes none of its other rows.
    fn passes_sieve(&self, column: Col) -> bool {
        let is_below = |input: usize| self.inputs[input].offers.contains(&column);
        match &self.step {
            Step::Source { .. } | Step::Limit(_) => false,
            Step::Union { .. } => true,
            Step::Filter(_) | Step::Extend { .. } | Step::Sort(_) | Step::Unnest { .. } => is_below(0),
            Step::Aggregate { keys, .. } | Step::Top { keys, .. } => keys.contains(&column),
            Step::Window(window) => window.partition.contains(&column),
            Step::Join(join) => join.kind == JoinKind::Inner || (join.kind != JoinKind::Full && is_below(0)),
        }
    }
}
