//! From an optimized logical plan to operators.
//!
//! 1. `leaves` plans the scans, and samples them if there are joins.
//! 2. `lower` makes a tree of [`node`]s, each with an `estimate` of its size. On the way `join_order` arranges the inner
//!    joins, `distinct` takes DISTINCT out of aggregates, and `windows` sorts window functions by what they need.
//! 3. `physical` drops unused columns, chooses the held side of each join, and places its sieves. For a cluster it also
//!    says where rows move between tasks.

mod columns;
mod distinct;
mod distribution;
mod estimate;
mod join_order;
mod leaves;
mod lower;
mod node;
mod physical;
mod windows;

use std::sync::Arc;

use async_trait::async_trait;
use culvert_connector::Result;
use culvert_sql::Semantics;
use datafusion::catalog::Session;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use self::columns::Columns;
pub use self::distribution::Distribution;
use self::lower::Lowering;
use self::physical::Builder;
use crate::batch::BATCH_ROWS;
use crate::resources::Resources;

/// The dialect's session, with this crate's planner.
pub fn session(
    semantics: &Semantics,
    resources: &Arc<Resources>,
    distribution: Option<Distribution>,
) -> Result<SessionState> {
    let tasks = if distribution.is_some() { 1 } else { resources.tasks() };
    let mut builder = culvert_sql::session_builder(semantics);
    if let Some(config) = builder.config() {
        *config = config.clone().with_target_partitions(tasks).with_batch_size(BATCH_ROWS);
        // For sources that spill.
        config.set_extension(Arc::clone(resources));
    }
    Ok(builder.with_query_planner(Arc::new(Planner { resources: Arc::clone(resources), distribution })).build())
}

pub fn estimated_rows(plan: &dyn ExecutionPlan) -> Result<Option<usize>> {
    Ok(StatisticsContext::new().compute(plan, &StatisticsArgs::new())?.num_rows.get_value().copied())
}

#[derive(Debug)]
struct Planner {
    resources: Arc<Resources>,
    distribution: Option<Distribution>,
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let leaves = leaves::plan(plan, session).await?;
        let mut columns = Columns::default();
        let (resources, distribution) = (&self.resources, self.distribution);
        let lowered = Lowering { columns: &mut columns, leaves: leaves.into_iter(), distribution }.lower(plan)?;
        let builder = Builder { columns: &columns, resources, distribution, options: session.config_options() };
        Ok(builder.finish(lowered, plan.schema().as_arrow())?)
    }
}
