//! Where rows move between a cluster's tasks. In one process nothing is divided, and so nothing moves.

use std::sync::Arc;

use culvert_connector::SplitScan;
use datafusion::physical_plan::ExecutionPlan;

use super::{Builder, Built};
use crate::fragment::{Exchange, Route};
use crate::operator::join::{Alone, Side};

impl Builder<'_> {
    /// A scan is divided by its splits. What DataFusion has planned is left whole.
    pub(super) fn divides(&self, source: &dyn ExecutionPlan, rows: f64) -> bool {
        self.distribution.is_some_and(|it| rows >= it.task_rows as f64 && SplitScan::of(source).is_some())
    }

    /// Brings the rows that are equal in these columns to one task. Without any, that is all rows.
    pub(super) fn by_keys(&self, input: Built, keys: Vec<usize>) -> Built {
        match (input.is_divided, keys.is_empty()) {
            (false, _) => input,
            (true, true) => self.exchange(input, Route::Gather),
            (true, false) => self.exchange(input, Route::Hash(keys)),
        }
    }

    pub(super) fn divided(&self, input: Built) -> Built {
        if input.is_divided { input } else { self.exchange(input, Route::Deal) }
    }

    /// Brings each streamed row to a task that has all its partners. The held side comes first in all three.
    pub(super) fn meeting(&self, [held, streamed]: [Built; 2], sides: &[Side; 2], bytes: [f64; 2]) -> [Built; 2] {
        let Some(distribution) = self.distribution.filter(|_| held.is_divided || streamed.is_divided) else {
            return [held, streamed];
        };
        let has_keys = !sides[0].keys.is_empty();
        // No task knows whether another has matched a held row.
        let can_copy = streamed.is_divided && sides[0].alone == Alone::None;
        if can_copy && (!has_keys || distribution.prefers_copies(bytes)) {
            [self.exchange(held, Route::Broadcast), streamed]
        } else if !has_keys || (!streamed.is_divided && distribution.is_small(bytes[0])) {
            [held, streamed].map(|side| self.by_keys(side, Vec::new()))
        } else {
            [(held, &sides[0]), (streamed, &sides[1])]
                .map(|(rows, it)| self.exchange(rows, Route::Hash(it.keys.clone())))
        }
    }

    pub(super) fn exchange(&self, input: Built, route: Route) -> Built {
        let is_divided = matches!(route, Route::Hash(_) | Route::Deal);
        let bytes = input.rows * self.columns.width(&input.columns);
        let exchange = Exchange::new(Arc::clone(&input.plan), input.is_divided, route, input.rows, bytes);
        Built { plan: Arc::new(exchange), is_divided, ..input }
    }
}
