//! Sorts window functions by what they need, and finds where only the first rows of each partition are wanted.

use arrow::datatypes::DataType;
use culvert_connector::{Error, Result};
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator, Window as LogicalWindow, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
    cast, lit, when,
};
use itertools::Itertools;

use super::columns::{Col, Columns, used_by};
use super::lower::{Lowering, MOST_TOP_ROWS, Scope};
use super::node::{Call, Node, Step, Window};
use crate::operator::window::Rank;

/// The analyzer gives all the functions of one node the same keys.
pub fn lower(lowering: &mut Lowering, logical: &LogicalWindow, input: Node, scope: Scope) -> Result<(Node, Vec<Col>)> {
    let as_call = |expr| match expr {
        Expr::WindowFunction(call) => Ok(*call),
        _ => Err(Error::internal("a window function is no call")),
    };
    let written: Vec<_> =
        logical.window_expr.iter().map(|expr| as_call(expr.clone().unalias_nested().data)).try_collect()?;
    let keys = written.iter().map(|call| (&call.params.partition_by, &call.params.order_by)).all_equal_value();
    let (partition, order) = keys.map_err(|_| Error::internal("the functions of one window differ in their keys"))?;
    let partition = lowering.resolve_all(partition, &scope)?.into_iter().map(|key| ("key", key));
    let (input, partition) = input.computing(partition, lowering.columns)?;
    let (input, order) = lowering.sort_keys(input, order, &scope)?;

    let mut window = Window { partition: partition.into_iter().unique().collect(), order, ..Window::default() };
    let mut results = Vec::new();
    for (expr, field) in logical.window_expr.iter().zip(&logical.schema.fields()[scope.columns.len()..]) {
        let call = as_call(lowering.resolve(expr, &scope)?)?;
        results.push((field.name().as_str(), window.add(call, field.data_type(), lowering.columns)?));
    }
    let (node, results) = input.then(Step::Window(window), lowering.columns).computing(results, lowering.columns)?;
    Ok((node, [scope.columns, results].concat()))
}

impl Window {
    /// Gives the function's result, over the columns that the window adds.
    fn add(&mut self, call: WindowFunction, returns: &DataType, columns: &mut Columns) -> Result<Expr> {
        let (name, params) = (call.fun.name().to_owned(), &call.params);
        let frame = &params.window_frame;
        let has_all_before = frame.start_bound.is_unbounded() && !params.distinct && params.filter.is_none();
        let is_total = has_all_before && frame.end_bound.is_unbounded();
        let is_running =
            has_all_before && frame.units == WindowFrameUnits::Range && frame.end_bound == WindowFrameBound::CurrentRow;
        let mut rank = |rank| {
            let column = columns.add(&name, DataType::UInt64, f64::INFINITY);
            self.ranks.push((column, rank));
            columns.expr(column)
        };
        Ok(match (&call.fun, name.as_str()) {
            (WindowFunctionDefinition::WindowUDF(_), "row_number") => rank(Rank::RowNumber),
            (WindowFunctionDefinition::WindowUDF(_), "rank") => rank(Rank::WithGaps),
            (WindowFunctionDefinition::WindowUDF(_), "dense_rank") => rank(Rank::Dense),
            (WindowFunctionDefinition::WindowUDF(_), "percent_rank") => {
                let before = cast(rank(Rank::WithGaps), DataType::Float64) - lit(1.0);
                let others = count(&mut self.totals, columns) - lit(1.0);
                when(others.clone().gt(lit(0.0)), before / others).otherwise(lit(0.0))?
            }
            (WindowFunctionDefinition::WindowUDF(_), "cume_dist") => {
                let before = cast(rank(Rank::WithGaps), DataType::Float64) - lit(1.0);
                (before + count(&mut self.peer_totals, columns)) / count(&mut self.totals, columns)
            }
            (function, _) => {
                let result = columns.add_from(&name, returns.clone(), f64::INFINITY, used_by(&params.args));
                match function {
                    WindowFunctionDefinition::AggregateUDF(function) if is_total || is_running => {
                        let (function, arguments) = (function.clone(), params.args.clone());
                        let calls = if is_total { &mut self.totals } else { &mut self.running };
                        calls.push(Call { function, arguments, merges: false, result });
                    }
                    _ => self.framed.push((result, call.into())),
                }
                columns.expr(result)
            }
        })
    }
}

fn count(calls: &mut Vec<Call>, columns: &mut Columns) -> Expr {
    let result = columns.add("rows", DataType::Int64, f64::INFINITY);
    calls.push(Call { function: count_udaf(), arguments: vec![lit(true)], merges: false, result });
    cast(columns.expr(result), DataType::Float64)
}

/// If a condition on the node's rows bounds a window's only function, `row_number`, no later rows are numbered.
pub fn with_top(node: Node, condition: &Expr, columns: &Columns) -> Node {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return node };
    let (number, op, bound) = match (left.as_literal(), right.as_literal()) {
        (None, Some(bound)) => (left, Some(*op), bound),
        (Some(bound), None) => (right, op.swap(), bound),
        _ => return node,
    };
    let count = match (op, bound.data_type().is_integer().then(|| bound.cast_to(&DataType::Int64))) {
        (Some(Operator::Eq | Operator::LtEq), Some(Ok(ScalarValue::Int64(Some(bound))))) => bound,
        (Some(Operator::Lt), Some(Ok(ScalarValue::Int64(Some(bound))))) => bound.saturating_sub(1),
        _ => return node,
    };
    match usize::try_from(count) {
        Ok(count @ 1..=MOST_TOP_ROWS) => bounded(node, number, count, columns),
        _ => node,
    }
}

fn bounded(mut node: Node, number: &Expr, count: usize, columns: &Columns) -> Node {
    let column = match number {
        Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Int32 | DataType::Int64) => {
            return bounded(node, &cast.expr, count, columns);
        }
        other => Col::of(other),
    };
    match &node.step {
        Step::Extend { columns: added, variants } if variants.len() == 1 => {
            let computed = added.iter().position(|added| Some(*added) == column).map(|at| &variants[0][at]);
            bounded(node.inputs.remove(0), computed.unwrap_or(number), count, columns).then(node.step, columns)
        }
        Step::Window(window)
            if window.results().map(Some).eq([column])
                && window.ranks.iter().any(|(_, rank)| *rank == Rank::RowNumber) =>
        {
            let top = Step::Top { keys: window.partition.clone(), order: window.order.clone(), count, number: column };
            node.inputs.remove(0).then(top, columns)
        }
        _ => node,
    }
}
