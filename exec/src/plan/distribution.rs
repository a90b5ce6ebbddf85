//! What the planner knows of a cluster, and which tables it copies there.

use serde::{Deserialize, Serialize};

/// So little is copied to any number of tasks, since a shuffle by its few keys would load them unevenly.
const SMALL_SIDE_BYTES: f64 = (64 << 20) as f64;

/// How a plan is cut into [`Fragment`](crate::Fragment)s. Each of their operators has one partition.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Distribution {
    /// How many tasks the cluster runs at once.
    pub slots: usize,
    /// A table of fewer rows is read by one task.
    pub task_rows: usize,
    /// The most of a join's smaller side that is copied to each task of the other.
    pub broadcast_bytes: u64,
}

impl Distribution {
    pub(super) fn is_small(&self, held: f64) -> bool {
        held <= SMALL_SIDE_BYTES.min(self.broadcast_bytes as f64)
    }

    /// Whether copying a join's held side to every task costs less than shuffling both sides.
    pub(super) fn prefers_copies(&self, [held, streamed]: [f64; 2]) -> bool {
        let moves_less = held * self.slots as f64 <= held + streamed;
        self.is_small(held) || (moves_less && held <= self.broadcast_bytes as f64)
    }
}
