//! Follows each column of a write back to the columns of the sources, through the plans as the job wrote them.

use std::collections::{BTreeSet, HashMap};

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Case, Expr, Join, JoinType, LogicalPlan, RecursiveQuery, SortExpr, TableScan, WindowFunctionDefinition,
};
use itertools::Itertools;

use crate::plan::{Plan, is_scan_of};

/// How a source's column bears on a result. The first three give it its value, each more loosely than the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Identity,
    Transformation,
    Aggregation,
    Conditional,
    Window,
    Join,
    Filter,
    GroupBy,
    Sort,
}

impl Role {
    pub fn is_direct(self) -> bool {
        self <= Self::Aggregation
    }

    /// The role of a column that has the role `inner` in a value which has this one.
    fn over(self, inner: Self) -> Self {
        if self.is_direct() { self.max(inner) } else { self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    /// Among the plan's sources.
    pub source: usize,
    /// In that source's schema.
    pub column: usize,
    pub role: Role,
}

pub type Uses = BTreeSet<Use>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trace {
    pub columns: Vec<Uses>,
    /// What decides which rows there are, and their order.
    pub rows: Uses,
}

impl Trace {
    /// Takes in the rows of another relation with the same columns.
    fn unite(mut self, other: Self) -> Self {
        self.columns.iter_mut().zip(other.columns).for_each(|(own, other)| own.extend(other));
        self.rows.extend(other.rows);
        self
    }
}

/// One for each of the plan's writes.
pub fn trace(plan: &Plan) -> Vec<Trace> {
    let mut tracer = Tracer { plan, interims: Vec::new(), rounds: HashMap::new() };
    for (_, filler) in &plan.analyzed.interims {
        let traced = tracer.step(filler);
        tracer.interims.push(traced);
    }
    plan.analyzed.writes.iter().map(|rows| tracer.step(rows)).collect()
}

struct Tracer<'a> {
    plan: &'a Plan,
    /// Those of the plan's interims that have been traced.
    interims: Vec<Trace>,
    /// The rows so far of each recursive query that is being traced, by its name.
    rounds: HashMap<String, Trace>,
}

impl Tracer<'_> {
    fn step(&mut self, step: &LogicalPlan) -> Trace {
        match step {
            LogicalPlan::TableScan(scan) => return self.scan(scan),
            LogicalPlan::RecursiveQuery(query) => return self.recursion(query),
            _ => {}
        }
        let traces = step.inputs().into_iter().map(|input| self.step(input)).collect_vec();
        if let LogicalPlan::Union(_) = step {
            return traces.into_iter().reduce(Trace::unite).unwrap_or_default();
        }
        let schemas = step.inputs().into_iter().map(|input| input.schema().as_ref()).collect();
        let inputs = Inputs { schemas, traces };
        let (columns, mut rows) = match step {
            LogicalPlan::Join(join) => return inputs.join(join),
            LogicalPlan::Projection(projection) => (inputs.values(&projection.expr), Uses::new()),
            LogicalPlan::Filter(filter) => (inputs.columns(), inputs.uses([&filter.predicate], Role::Filter)),
            LogicalPlan::Sort(sort) => (inputs.columns(), inputs.uses(keys(&sort.expr), Role::Sort)),
            LogicalPlan::Window(window) => {
                ([inputs.columns(), inputs.values(&window.window_expr)].concat(), Uses::new())
            }
            LogicalPlan::Aggregate(aggregate) => inputs.aggregate(aggregate),
            LogicalPlan::Unnest(unnest) => {
                let (all, exploded) = (inputs.columns(), unnest.list_type_columns.iter().map(|(at, _)| at));
                let exploded = exploded.chain(&unnest.struct_type_columns).collect_vec();
                let column = |at: &usize| -> Uses {
                    let role = if exploded.contains(&at) { Role::Transformation } else { Role::Identity };
                    under(role, all.get(*at).into_iter().flatten()).collect()
                };
                (unnest.dependency_indices.iter().map(column).collect(), Uses::new())
            }
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) | LogicalPlan::Repartition(_) => {
                (inputs.columns(), Uses::new())
            }
            // Constants have no input. A step of a program's own may make any column of any other.
            _ => {
                let all: Uses = under(Role::Transformation, inputs.columns().iter().flatten()).collect();
                (vec![all; step.schema().fields().len()], Uses::new())
            }
        };
        rows.extend(inputs.traces.into_iter().flat_map(|input| input.rows));
        Trace { columns, rows }
    }

    fn scan(&self, scan: &TableScan) -> Trace {
        let width = scan.source.schema().fields().len();
        let interim = self.plan.analyzed.interims.iter().position(|(provider, _)| is_scan_of(scan, provider));
        let whole = match self.plan.sources.iter().position(|read| is_scan_of(scan, &read.provider)) {
            Some(source) => {
                let columns = (0..width).map(|column| Uses::from([Use { source, column, role: Role::Identity }]));
                Trace { columns: columns.collect(), rows: Uses::new() }
            }
            None => {
                let known =
                    interim.map_or_else(|| self.rounds.get(scan.table_name.table()), |at| self.interims.get(at));
                known.cloned().unwrap_or_default()
            }
        };
        let wanted = scan.projection.clone().unwrap_or_else(|| (0..width).collect());
        let columns = wanted.into_iter().map(|at| whole.columns.get(at).cloned().unwrap_or_default()).collect();
        Trace { columns, rows: whole.rows }
    }

    /// A round can hand a value on to another column, so rounds are added until one adds nothing.
    fn recursion(&mut self, query: &RecursiveQuery) -> Trace {
        let mut all = self.step(&query.static_term);
        loop {
            self.rounds.insert(query.name.clone(), all.clone());
            let more = all.clone().unite(self.step(&query.recursive_term));
            if more == all {
                return all;
            }
            all = more;
        }
    }
}

fn under<'a>(role: Role, uses: impl IntoIterator<Item = &'a Use>) -> impl Iterator<Item = Use> {
    uses.into_iter().map(move |inner| Use { role: role.over(inner.role), ..*inner })
}

fn keys(order: &[SortExpr]) -> impl Iterator<Item = &Expr> {
    order.iter().map(|key| &key.expr)
}

/// What the expressions of one step can name. The analyzer has made joins of all subqueries.
struct Inputs<'a> {
    schemas: Vec<&'a DFSchema>,
    traces: Vec<Trace>,
}

impl Inputs<'_> {
    fn columns(&self) -> Vec<Uses> {
        self.traces.iter().flat_map(|input| input.columns.clone()).collect()
    }

    fn values<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<Uses> {
        exprs.into_iter().map(|expr| self.uses([expr], Role::Identity)).collect()
    }

    fn uses<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>, role: Role) -> Uses {
        let mut found = Uses::new();
        let mut open = exprs.into_iter().map(|expr| (expr, role)).collect_vec();
        while let Some((expr, role)) = open.pop() {
            if let Expr::Column(column) = expr {
                let named = self
                    .schemas
                    .iter()
                    .zip(&self.traces)
                    .find_map(|(schema, input)| input.columns.get(schema.maybe_index_of_column(column)?));
                found.extend(under(role, named.into_iter().flatten()));
            }
            open.extend(operands(expr).into_iter().map(|(operand, inner)| (operand, role.over(inner))));
        }
        found
    }

    fn aggregate(&self, aggregate: &Aggregate) -> (Vec<Uses>, Uses) {
        let keys = grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
        let rows = self.uses(keys.iter().copied(), Role::GroupBy);
        let mut columns = self.values(keys);
        // Grouping sets add a column that says which set a row is of.
        columns.resize(aggregate.schema.fields().len() - aggregate.aggr_expr.len(), rows.clone());
        columns.extend(self.values(&aggregate.aggr_expr));
        (columns, rows)
    }

    fn join(self, join: &Join) -> Trace {
        let conditions = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
        let mut deciding = self.uses(conditions, Role::Join);
        let Some((left, right)) = self.traces.into_iter().collect_tuple() else { return Trace::default() };
        let (mut kept, other) = match join.join_type {
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => (right, left),
            _ => (left, right),
        };
        deciding.extend(other.rows);
        match join.join_type {
            // It keeps every row, and adds whether the row has a match.
            JoinType::LeftMark | JoinType::RightMark => kept.columns.push(deciding),
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::RightSemi | JoinType::RightAnti => {
                kept.rows.extend(deciding);
            }
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => {
                kept.columns.extend(other.columns);
                kept.rows.extend(deciding);
            }
        }
        kept
    }
}

/// Each with its role in the expression.
fn operands<'e>(expr: &'e Expr) -> Vec<(&'e Expr, Role)> {
    let mut found = Vec::new();
    let mut add = |operands: &mut dyn Iterator<Item = &'e Expr>, role| found.extend(operands.map(|it| (it, role)));
    match expr {
        Expr::Alias(alias) => add(&mut [alias.expr.as_ref()].into_iter(), Role::Identity),
        Expr::Case(Case { expr, when_then_expr, else_expr }) => {
            let (conditions, results) = (when_then_expr.iter().map(|it| &it.0), when_then_expr.iter().map(|it| &it.1));
            add(&mut conditions.chain(expr).map(Box::as_ref), Role::Conditional);
            add(&mut results.chain(else_expr).map(Box::as_ref), Role::Transformation);
        }
        Expr::AggregateFunction(call) => {
            add(&mut call.params.args.iter(), Role::Aggregation);
            add(&mut call.params.filter.as_deref().into_iter(), Role::Conditional);
            add(&mut keys(&call.params.order_by), Role::Sort);
        }
        Expr::WindowFunction(call) => {
            let aggregates = matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_));
            add(&mut call.params.args.iter(), if aggregates { Role::Aggregation } else { Role::Transformation });
            add(&mut call.params.filter.as_deref().into_iter(), Role::Conditional);
            add(&mut call.params.partition_by.iter().chain(keys(&call.params.order_by)), Role::Window);
        }
        _ => {
            // The visitor gives no error.
            _ = expr.apply_children(|operand| {
                add(&mut [operand].into_iter(), Role::Transformation);
                Ok(TreeNodeRecursion::Continue)
            });
        }
    }
    found
}
