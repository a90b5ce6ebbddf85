//! How many rows a node is likely to give. It decides how fast a plan is, never its answer.
//!
//! A sample of each scan tells what its filter keeps, how many different values its columns have, and how large those
//! are. A join is taken to follow a foreign key, as most do in a warehouse: every value of the larger domain is one of
//! the smaller.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use culvert_connector::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::columns::{Col, Columns};
use super::node::{JoinKind, Node, Step};
use crate::batch::{compact_array, hashes};

/// Where nothing better is known.
const CONDITION_KEEPS: f64 = 0.4;
/// A sample of sorted rows can miss all that a filter keeps.
const LEAST_KEPT: f64 = 0.002;
const ELEMENTS_PER_LIST: f64 = 4.0;
/// Keeps the product of many cross joins finite.
const MOST_ROWS: f64 = 1e18;

#[derive(Debug, Clone, Copy)]
pub struct Size {
    pub rows: f64,
    /// The rows that there would be without any filter.
    pub unfiltered: f64,
}

impl Size {
    fn keeping(self, share: f64) -> Self {
        Self { rows: self.rows * share, ..self }
    }

    fn at_most(self, rows: f64) -> Self {
        Self { rows: self.rows.min(rows), unfiltered: self.unfiltered.min(rows) }
    }

    fn times(self, factor: f64) -> Self {
        Self { rows: self.rows * factor, unfiltered: self.unfiltered * factor }
    }
}

pub fn size(step: &Step, inputs: &[Node], columns: &Columns) -> Size {
    let sum = |of: fn(&Size) -> f64| inputs.iter().map(|input| of(&input.size)).sum();
    let input = Size { rows: sum(|size| size.rows), unfiltered: sum(|size| size.unfiltered) };
    let groups = |keys: &[Col]| keys.iter().map(|&key| columns.domain(key).max(1.0)).product::<f64>();
    let size = match step {
        Step::Source { rows, .. } => Size { rows: *rows, unfiltered: *rows },
        Step::Filter(conditions) => input.keeping(kept_by(conditions, &inputs[0], columns)),
        Step::Extend { variants, .. } => input.times(variants.len() as f64),
        Step::Join(join) => {
            let domains = join.keys.iter().map(|key| key.columns.map(|column| columns.domain(column)));
            let domains = domains.map(|[left, right]| left.min(right));
            joined(join.kind, [inputs[0].size, inputs[1].size], domains, join.conditions.len())
        }
        Step::Aggregate { keys, .. } if keys.is_empty() => Size { rows: 1.0, unfiltered: 1.0 },
        Step::Aggregate { keys, .. } => input.at_most(groups(keys)),
        Step::Top { keys, count, .. } => input.at_most(groups(keys) * *count as f64),
        Step::Limit(count) => Size { rows: input.rows.min(*count as f64), ..input },
        Step::Unnest { .. } => input.times(ELEMENTS_PER_LIST),
        Step::Window(_) | Step::Sort(_) | Step::Union { .. } => input,
    };
    size.at_most(MOST_ROWS)
}

/// `domains` has the number of different values of each key.
pub fn joined(kind: JoinKind, [left, right]: [Size; 2], domains: impl Iterator<Item = f64>, conditions: usize) -> Size {
    let keys =
        domains.map(|domain| domain.max(1.0)).product::<f64>().min(left.unfiltered).min(right.unfiltered).max(1.0);
    let kept = CONDITION_KEEPS.powi(conditions.min(2) as i32);
    let pairs =
        Size { rows: left.rows * right.rows / keys * kept, unfiltered: left.unfiltered * right.unfiltered / keys };
    let matched = (right.rows / keys).min(1.0);
    let at_least =
        |side: Size| Size { rows: pairs.rows.max(side.rows), unfiltered: pairs.unfiltered.max(side.unfiltered) };
    match kind {
        JoinKind::Inner => pairs,
        JoinKind::Left => at_least(left),
        JoinKind::Full => at_least(if left.rows > right.rows { left } else { right }),
        JoinKind::Semi => left.keeping(matched),
        JoinKind::Anti => left.keeping((1.0 - matched).max(CONDITION_KEEPS)),
        JoinKind::Mark(_) => left,
    }
}

fn kept_by(conditions: &[Expr], input: &Node, columns: &Columns) -> f64 {
    let unknown = CONDITION_KEEPS.powi(conditions.len().min(2) as i32);
    let Step::Source { sample: Some(sample), columns: sampled, rows, .. } = &input.step else { return unknown };
    // A volatile function could count the sample's rows as its own.
    if conditions.iter().any(Expr::is_volatile) {
        return unknown;
    }
    let least = if *rows > sample.num_rows() as f64 { LEAST_KEPT } else { 0.5 / sample.num_rows() as f64 };
    share_passing(conditions, sample, sampled, columns).map_or(unknown, |share| share.max(least))
}

fn share_passing(conditions: &[Expr], sample: &RecordBatch, sampled: &[Col], columns: &Columns) -> Option<f64> {
    let (layout, mut rest) = (columns.layout(sampled).ok()?, sample.clone());
    for condition in conditions {
        let passes = layout.compile(condition).ok()?.evaluate(&rest).ok()?.into_array(rest.num_rows()).ok()?;
        rest = arrow::compute::filter_record_batch(&rest, passes.as_boolean_opt()?).ok()?;
    }
    Some(rest.num_rows() as f64 / sample.num_rows() as f64)
}

/// How many different values a column of `rows` has, from some stretches of it.
///
/// Equal neighbours count once, since tables are often sorted. How often the values then repeat tells how large the
/// domain is that they were drawn from.
pub fn domain(sample: &ArrayRef, rows: f64) -> Result<f64> {
    if sample.data_type().is_nested() {
        return Ok(rows);
    }
    let mut hashes = hashes(std::slice::from_ref(sample), sample.len(), 0)?;
    hashes.dedup();
    let draws = hashes.len() as f64;
    let different = hashes.into_iter().sorted_unstable().dedup().count() as f64;
    let (mut least, mut most) = (different, (rows * draws / sample.len() as f64).max(different));
    while most > least * 1.01 {
        let domain = (least * most).sqrt();
        let expected = -domain * (-draws / domain).exp_m1();
        *(if expected < different { &mut least } else { &mut most }) = domain;
    }
    Ok(most)
}

/// The mean bytes of a value. Spare capacity is not counted, since all of a cluster's processes must find the same.
pub fn width(sample: &ArrayRef) -> Result<usize> {
    fn bytes(array: &dyn Array) -> Result<usize> {
        let data = array.to_data();
        match array.as_string_view_opt() {
            Some(text) => Ok(text.len() * size_of::<u128>() + text.total_buffer_bytes_used()),
            None if data.child_data().is_empty() => Ok(data.get_slice_memory_size()?),
            None => data.child_data().iter().map(|child| bytes(&make_array(child.clone()))).sum(),
        }
    }
    Ok(bytes(&compact_array(sample)?)? / sample.len().max(1))
}
