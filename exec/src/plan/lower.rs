//! From DataFusion's logical plan to [`Node`]s.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use culvert_connector::{Error, Result};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, NullEquality};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Aggregate, Expr, FetchType, Join, JoinType, LogicalPlan, Operator, SortExpr, binary_expr, lit,
};
use itertools::Itertools;

use super::columns::{Col, Columns, used_by};
use super::leaves::{Leaf, is_leaf};
use super::node::{Call, JoinKind, Node, SortKey, Step};
use super::{Distribution, distinct, estimate, estimated_rows, join_order, windows};

/// One key's top rows cannot spill, so they are no more than a batch. For more, all rows are sorted.
pub const MOST_TOP_ROWS: usize = crate::batch::BATCH_ROWS;
/// For a source that cannot tell. Holding a large side by mistake costs more than passing over a small one.
const UNKNOWN_ROWS: f64 = 1e7;

/// What a logical plan's columns have become.
pub struct Scope {
    schema: DFSchemaRef,
    pub columns: Vec<Col>,
}

pub struct Lowering<'a> {
    pub columns: &'a mut Columns,
    pub leaves: std::vec::IntoIter<Leaf>,
    pub distribution: Option<Distribution>,
}

impl Lowering<'_> {
    pub fn lower(&mut self, plan: &LogicalPlan) -> Result<(Node, Scope)> {
        let (node, columns) = match plan {
            _ if is_leaf(plan) => self.leaf(plan)?,
            LogicalPlan::Join(join) if is_movable(join) => {
                let (mut relations, mut conditions) = (Vec::new(), Vec::new());
                let scope = self.flatten(plan, &mut relations, &mut conditions)?;
                (join_order::arrange(relations, conditions, self.columns, self.distribution)?, scope.columns)
            }
            _ => {
                let inputs = plan.inputs().into_iter().map(|input| self.lower(input)).try_collect()?;
                self.over(plan, inputs)?
            }
        };
        Ok((node, Scope { schema: plan.schema().clone(), columns }))
    }

    fn leaf(&mut self, logical: &LogicalPlan) -> Result<(Node, Vec<Col>)> {
        let Leaf { plan, sample } = self.leaves.next().ok_or_else(|| Error::internal("a scan was not planned"))?;
        let rows = estimated_rows(plan.as_ref())?.map_or(UNKNOWN_ROWS, |rows| rows as f64);
        let mut columns = Vec::new();
        for (position, (field, named)) in plan.schema().fields().iter().zip(logical.schema().fields()).enumerate() {
            let domain = sample.as_ref().map_or(Ok(rows), |sample| estimate::domain(sample.column(position), rows))?;
            let width = sample.as_ref().map_or(Ok(0), |sample| estimate::width(sample.column(position)))?;
            let column = self.columns.add(named.name(), field.data_type().clone(), domain);
            self.columns.widen(column, width);
            columns.push(column);
        }
        Ok((
            Node::new(Step::Source { plan, columns: columns.clone(), rows, sample }, Vec::new(), self.columns),
            columns,
        ))
    }

    /// Collects the relations under a tree of inner joins, and all their conditions.
    fn flatten(&mut self, plan: &LogicalPlan, relations: &mut Vec<Node>, conditions: &mut Vec<Expr>) -> Result<Scope> {
        let columns = match plan {
            LogicalPlan::Join(join) if is_movable(join) => {
                let left = self.flatten(&join.left, relations, conditions)?;
                let both = left.beside(&self.flatten(&join.right, relations, conditions)?)?;
                conditions.extend(self.join_conditions(join, &both)?);
                both.columns
            }
            LogicalPlan::Projection(projection) if projection.expr.iter().all(is_renamed_column) => {
                let scope = self.flatten(&projection.input, relations, conditions)?;
                self.resolve_all(&projection.expr, &scope)?.iter().filter_map(Col::of).collect()
            }
            _ => {
                let (node, scope) = self.lower(plan)?;
                relations.push(node);
                scope.columns
            }
        };
        Ok(Scope { schema: plan.schema().clone(), columns })
    }

    fn over(&mut self, plan: &LogicalPlan, mut inputs: Vec<(Node, Scope)>) -> Result<(Node, Vec<Col>)> {
        let names = || plan.schema().fields().iter().map(|field| field.name().as_str());
        if let LogicalPlan::Union(_) = plan {
            return Ok(self.union(names(), inputs));
        }
        let (input, scope) = inputs.remove(0);
        let node = match plan {
            LogicalPlan::Projection(projection) => {
                let exprs = self.resolve_all(&projection.expr, &scope)?;
                return input.computing(names().zip(exprs), self.columns);
            }
            LogicalPlan::Join(join) => return self.join(join, (input, scope), inputs.remove(0)),
            LogicalPlan::Aggregate(aggregate) => return self.aggregate(aggregate, input, &scope),
            LogicalPlan::Window(window) => return windows::lower(self, window, input, scope),
            LogicalPlan::Unnest(unnest) => {
                let position = unnest.list_type_columns[0].0;
                let (mut columns, field) = (scope.columns, unnest.schema.field(position));
                let (list, element) =
                    (columns[position], self.columns.add(field.name(), field.data_type().clone(), f64::INFINITY));
                // The same column may be here twice, and be wanted as a list too.
                let copy = self.columns.add_for("list", &self.columns.expr(list))?;
                let copied = Step::Extend { columns: vec![copy], variants: vec![vec![self.columns.expr(list)]] };
                let step = Step::Unnest { list: copy, element, options: unnest.options.clone() };
                columns[position] = element;
                return Ok((input.then(copied, self.columns).then(step, self.columns), columns));
            }
            LogicalPlan::Filter(filter) => {
                let conditions = conjuncts(self.resolve(&filter.predicate, &scope)?);
                let input = conditions.iter().fold(input, |input, part| windows::with_top(input, part, self.columns));
                input.filtered(conditions, self.columns)
            }
            LogicalPlan::Sort(sort) => {
                let (input, order) = self.sort_keys(input, &sort.expr, &scope)?;
                match sort.fetch {
                    None if input.top_rows().is_some_and(|(own, _)| *own == order) => input,
                    Some(count @ 1..=MOST_TOP_ROWS) => {
                        input.then(Step::Top { keys: Vec::new(), order, count, number: None }, self.columns)
                    }
                    Some(count) => input.then(Step::Sort(order), self.columns).then(Step::Limit(count), self.columns),
                    None => input.then(Step::Sort(order), self.columns),
                }
            }
            LogicalPlan::Limit(limit) => match limit.get_fetch_type()? {
                FetchType::Literal(Some(count)) if input.top_rows().is_none_or(|(_, own)| own > count) => {
                    input.then(Step::Limit(count), self.columns)
                }
                _ => input,
            },
            LogicalPlan::SubqueryAlias(_) => input,
            other => return Err(Error::internal(format!("no operator for {}", other.display()))),
        };
        Ok((node, scope.columns))
    }

    fn union<'n>(&mut self, names: impl Iterator<Item = &'n str>, inputs: Vec<(Node, Scope)>) -> (Node, Vec<Col>) {
        let (inputs, branches): (Vec<_>, Vec<_>) =
            inputs.into_iter().map(|(node, scope)| (node, scope.columns)).unzip();
        let mut columns = Vec::new();
        for (position, name) in names.enumerate() {
            let domain = branches.iter().map(|branch| self.columns.domain(branch[position])).sum();
            let data_type = self.columns.field(branches[0][position]).data_type().clone();
            columns.push(self.columns.add_from(
                name,
                data_type,
                domain,
                branches.iter().map(|branch| branch[position]),
            ));
        }
        (Node::new(Step::Union { columns: columns.clone(), branches }, inputs, self.columns), columns)
    }

    fn join(&mut self, join: &Join, left: (Node, Scope), right: (Node, Scope)) -> Result<(Node, Vec<Col>)> {
        let both = left.1.beside(&right.1)?;
        let conditions = self.join_conditions(join, &both)?;
        let (mut sides, mut columns) = ([left.0, right.0], left.1.columns);
        let kind = match join.join_type {
            JoinType::Inner => JoinKind::Inner,
            JoinType::Full => JoinKind::Full,
            JoinType::Left => JoinKind::Left,
            JoinType::Right => {
                sides.reverse();
                JoinKind::Left
            }
            JoinType::LeftSemi => JoinKind::Semi,
            JoinType::LeftAnti => JoinKind::Anti,
            JoinType::LeftMark => JoinKind::Mark(self.columns.add("matched", DataType::Boolean, 2.0)),
            other => return Err(Error::internal(format!("no operator for a {other} join"))),
        };
        match kind {
            JoinKind::Inner | JoinKind::Left | JoinKind::Full => columns = both.columns,
            JoinKind::Mark(mark) => columns.push(mark),
            JoinKind::Semi | JoinKind::Anti => {}
        }
        Ok((join_order::join(sides, kind, conditions, self.columns)?, columns))
    }

    fn join_conditions(&self, join: &Join, both: &Scope) -> Result<Vec<Expr>> {
        let equal = match join.null_equality {
            NullEquality::NullEqualsNothing => Operator::Eq,
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
        };
        let keys = join.on.iter().map(|(left, right)| binary_expr(left.clone(), equal, right.clone()));
        keys.chain(join.filter.clone()).map(|part| self.resolve(&part, both).map(conjuncts)).flatten_ok().collect()
    }

    fn aggregate(&mut self, aggregate: &Aggregate, input: Node, scope: &Scope) -> Result<(Node, Vec<Col>)> {
        let keys = self.resolve_all(&aggregate.group_expr, scope)?;
        let (input, mut columns) = input.computing(keys.into_iter().map(|key| ("key", key)), self.columns)?;
        let (keys, mut calls) = (columns.iter().copied().unique().collect(), Vec::new());
        for (call, field) in aggregate.aggr_expr.iter().zip(&aggregate.schema.fields()[columns.len()..]) {
            let Expr::AggregateFunction(call) = self.resolve(call, scope)? else {
                return Err(Error::internal("an aggregate is no call"));
            };
            let result = self.columns.add_from(
                field.name(),
                field.data_type().clone(),
                f64::INFINITY,
                used_by(&call.params.args),
            );
            columns.push(result);
            let is_distinct = call.params.distinct;
            calls.push((Call { function: call.func, arguments: call.params.args, merges: false, result }, is_distinct));
        }
        Ok((distinct::aggregate(input, keys, calls, self.columns)?, columns))
    }

    pub fn sort_keys(&mut self, input: Node, keys: &[SortExpr], scope: &Scope) -> Result<(Node, Vec<SortKey>)> {
        let exprs: Vec<_> = keys.iter().map(|key| self.resolve(&key.expr, scope)).try_collect()?;
        let (input, columns) = input.computing(exprs.into_iter().map(|key| ("key", key)), self.columns)?;
        let options = keys.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first));
        Ok((input, columns.into_iter().zip(options).collect()))
    }

    pub fn resolve_all(&self, exprs: &[Expr], scope: &Scope) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.resolve(expr, scope)).collect()
    }

    pub fn resolve(&self, expr: &Expr, scope: &Scope) -> Result<Expr> {
        let resolved = expr.clone().transform_up(|expr| {
            Ok(match expr {
                Expr::Column(column) => {
                    Transformed::yes(self.columns.expr(scope.columns[scope.schema.index_of_column(&column)?]))
                }
                Expr::Alias(alias) => Transformed::yes(*alias.expr),
                other => Transformed::no(other),
            })
        });
        Ok(resolved?.data)
    }
}

impl Scope {
    fn beside(&self, right: &Self) -> Result<Self> {
        Ok(Self {
            schema: self.schema.join(&right.schema)?.into(),
            columns: [&self.columns[..], &right.columns].concat(),
        })
    }
}

fn is_renamed_column(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_renamed_column(&alias.expr),
        other => matches!(other, Expr::Column(_)),
    }
}

/// A condition that can fail must not see rows which the joins before it would have dropped.
fn is_movable(join: &Join) -> bool {
    let mut conditions = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
    join.join_type == JoinType::Inner && !join.null_aware && !conditions.any(culvert_sql::may_fail)
}

/// The parts of an AND. From an OR it takes out the parts that all branches have, which may be a join's keys.
fn conjuncts(condition: Expr) -> Vec<Expr> {
    let mut parts = Vec::new();
    for part in split_conjunction_owned(condition).into_iter().filter(|part| *part != lit(true)) {
        let branches = datafusion::logical_expr::utils::split_binary(&part, Operator::Or);
        if let [first, others @ ..] = &branches[..]
            && !others.is_empty()
        {
            let split = datafusion::logical_expr::utils::split_conjunction;
            let in_all = |shared: &&Expr| others.iter().all(|other| split(other).contains(shared));
            parts.extend(
                split(first).into_iter().filter(|shared| !culvert_sql::may_fail(shared)).filter(in_all).cloned(),
            );
        }
        parts.push(part);
    }
    parts
}
