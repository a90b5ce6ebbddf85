//! From a job's logical plans to physical ones, with their sinks.

use std::mem::take;
use std::sync::Arc;

use culvert_connector::{Error, Result, SourceProvider, Span, WriteMode};
use culvert_exec::Resources;
use culvert_sql::Relation;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;

use super::build::Purpose;
use super::checkpoint::Windows;
use super::edges::{Edges, fused};
use super::insert::Rows;
use super::script::overlaps;
use super::spool::Shared;
use super::{
    Analyzed, Check, Driver, Edge, Interim, Lineage, Outline, Output, Plan, TableRead, Unopened, VertexKind, Write,
    merge,
};

/// An [`Output`] before it is planned.
pub(super) struct Wanted {
    pub relation: Relation,
    pub span: Option<Span>,
    pub lineage: Arc<Lineage>,
}

/// An [`Interim`] before it is planned.
pub(super) enum Pending {
    Spool(Shared),
    Windows { windows: Arc<Windows>, provider: Arc<SourceProvider>, filler: LogicalPlan },
}

impl Pending {
    fn analyzed(&self) -> (Arc<SourceProvider>, LogicalPlan) {
        match self {
            Self::Spool(shared) => (Arc::clone(&shared.provider), shared.input.plan.clone()),
            Self::Windows { provider, filler, .. } => (Arc::clone(provider), filler.clone()),
        }
    }
}

pub(super) struct Draft {
    pub state: SessionState,
    pub resources: Arc<Resources>,
    pub sources: Vec<TableRead>,
    /// Each reads only earlier ones.
    pub interims: Vec<Pending>,
    pub checks: Vec<(Option<String>, Wanted)>,
    pub writes: Vec<Rows>,
    pub shown: Option<Wanted>,
}

/// The query whose rows an interim takes.
struct Filler {
    interim: Arc<dyn Interim>,
    plan: LogicalPlan,
    /// What the interim's readers scan.
    provider: Arc<SourceProvider>,
    /// A few words for the job's graph.
    detail: &'static str,
}

/// A [`Draft`]'s queries, once they are optimized.
struct Optimized {
    /// Each reads only earlier ones.
    fillers: Vec<Filler>,
    /// As [`Narrowed::probes`](super::spool::Narrowed::probes).
    probes: Vec<(Option<Span>, LogicalPlan)>,
    /// One for each ASSERT.
    messages: Vec<Option<String>>,
    /// Those of the ASSERTs, then of the writes, then the one that is shown.
    wanted: Vec<Wanted>,
    writes: Vec<Rows>,
    analyzed: Analyzed,
}

impl Draft {
    /// Readers are optimized before their spools, which learn what to keep.
    async fn optimize(&mut self, purpose: Purpose) -> Result<Optimized> {
        let (state, shown) = (&self.state, self.shown.take());
        let (pending, checks) = (take(&mut self.interims), take(&mut self.checks));
        let writes = merge::arrange(take(&mut self.writes)).await?;
        let analyzed = Analyzed {
            interims: pending.iter().map(Pending::analyzed).collect(),
            writes: writes.iter().map(|rows| rows.relation.plan.clone()).collect(),
        };
        let (messages, mut wanted): (Vec<_>, Vec<_>) = checks.into_iter().unzip();
        wanted.extend(writes.iter().map(|rows| Wanted {
            relation: rows.relation.clone(),
            span: rows.span,
            lineage: Arc::new(Lineage { inputs: rows.inputs.clone(), ..Lineage::default() }),
        }));
        wanted.extend(shown);
        for Wanted { relation, span, .. } in &mut wanted {
            if let Purpose::Show(limit @ Some(_)) = purpose {
                relation.plan = LogicalPlanBuilder::from(relation.plan.clone()).limit(0, limit)?.build()?;
            }
            relation.plan = optimize(state, *span, &relation.plan)?;
        }
        let (mut fillers, mut probes) = (Vec::new(), Vec::new());
        for interim in pending.into_iter().rev() {
            let shared = match interim {
                Pending::Spool(shared) => shared,
                Pending::Windows { windows, provider, filler } => {
                    let plan = optimize(state, windows.span(), &filler)?;
                    fillers.push(Filler { interim: windows, plan, provider, detail: "the rows of open windows" });
                    continue;
                }
            };
            let others = fillers.iter().map(|filler| &filler.plan).chain(probes.iter().map(|(_, plan)| plan));
            let Some(narrowed) = shared.narrow(wanted.iter().map(|it| &it.relation.plan).chain(others))? else {
                continue;
            };
            let span = shared.spool.span();
            for probe in narrowed.probes {
                probes.push((span, optimize(state, span, &probe)?));
            }
            let plan = optimize(state, span, &narrowed.filler)?;
            fillers.push(Filler { interim: shared.spool, plan, provider: shared.provider, detail: "computed once" });
        }
        fillers.reverse();
        Ok(Optimized { fillers, probes, messages, wanted, writes, analyzed })
    }

    pub async fn outline(mut self) -> Result<Outline> {
        let Optimized { fillers, wanted, writes, .. } = self.optimize(Purpose::Publish).await?;
        let queries =
            fillers.into_iter().map(|filler| filler.plan).chain(wanted.into_iter().map(|it| it.relation.plan));
        let unopened = |Rows { name, table, spec, fixed, .. }| Unopened { name, table, spec, fixed: fixed.len() };
        Ok(Outline { queries: queries.collect(), writes: writes.into_iter().map(unopened).collect() })
    }

    /// Spools get their physical plans first, and the readers learn how many rows to expect.
    pub async fn finish(mut self, purpose: Purpose, driver: Option<&dyn Driver>) -> Result<Plan> {
        let Optimized { fillers, probes, messages, wanted, writes, analyzed } = self.optimize(purpose).await?;
        let Self { state, resources, mut sources, .. } = self;
        let placed =
            |pipeline: &str, plan| driver.into_iter().try_fold(plan, |plan, driver| driver.place(pipeline, plan));
        let (mut interims, mut edges) = (Vec::new(), Edges::default());
        for read in &sources {
            let vertex = edges.vertex(VertexKind::Source, &read.name, read.location.clone());
            edges.add_scanned(vertex, &read.provider);
        }
        for Filler { interim, plan, provider, detail } in fillers {
            let filler = placed(interim.name(), physical(&state, interim.span(), &plan).await?)?;
            interim.expect(&filler)?;
            let vertex = edges.add_query(interim.name(), detail.to_owned());
            edges.add_scanned(vertex, &provider);
            interims.push((interim, filler));
        }
        let mut outputs = Vec::new();
        let (mut queries, asserts) = (Vec::new(), (1..=messages.len()).map(|number| format!("ASSERT {number}")));
        let mut names = asserts.chain(writes.iter().map(|rows| format!("rows for {}", rows.name)));
        let mut pipelines =
            (1..=messages.len()).map(Check::pipeline).chain(writes.iter().map(|rows| rows.name.clone()));
        for Wanted { relation: Relation { plan, columns }, span, lineage } in wanted {
            let plan = placed(&pipelines.next().unwrap_or_default(), physical(&state, span, &plan).await?)?;
            queries.extend(names.next().map(|name| edges.add_query(&name, fused(&lineage))));
            outputs.push(Output { columns, span, plan, lineage });
        }
        sources.iter_mut().for_each(|read| read.scans = read.provider.scans());
        for (span, probe) in probes {
            physical(&state, span, &probe).await?;
        }

        let (mut outputs, queries) = (outputs.into_iter(), queries.split_off(messages.len()));
        let checks =
            messages.into_iter().zip(&mut outputs).map(|(message, condition)| Check { message, condition }).collect();
        let mut plan = Plan {
            context: state.task_ctx(),
            resources,
            sources,
            interims,
            windows: Vec::new(),
            written_once: Default::default(),
            checks,
            writes: Vec::new(),
            shown: None,
            edges: Vec::new(),
            analyzed,
        };
        for (rows, output) in writes.into_iter().zip(&mut outputs) {
            let Rows {
                name,
                sink_id,
                span,
                table,
                mut spec,
                fixed,
                primary_key,
                allows_empty,
                edit,
                has_rows,
                is_partial,
                ..
            } = rows;
            (spec.writer_bytes, spec.is_distributed) = (plan.resources.writer_bytes(), driver.is_some());
            let sink = table.sink(spec.clone()).await.map_err(|error| error.at(span))?;
            let (location, storage) = (table.location(), table.storage().await?);
            if let Some(other) =
                plan.writes.iter().find(|it| it.location != location && overlaps(&it.storage, &storage))
            {
                let feature = format!("writing to both `{}` and `{name}`, which share {storage},", other.name);
                return Err(Error::unsupported(feature).at(span));
            }
            let scans = plan.sources.iter().filter(|read| read.location == storage).flat_map(|read| &read.scans);
            scans.filter_map(|scan| scan.version.as_deref()).for_each(|version| sink.note_read(version));
            plan.writes.push(Write {
                name,
                sink_id,
                fixed,
                location,
                storage,
                edit: edit.filter(|_| !has_rows),
                is_repeatable: spec.mode != WriteMode::Append
                    || !has_rows
                    || !primary_key.is_empty()
                    || !sink.keeps_rows(),
                allows_empty: allows_empty || sink.allows_empty(),
                is_partial,
                sink,
                spec,
                rows: output,
                taken: Arc::default(),
            });
        }
        for (write, from) in plan.writes.iter().zip(queries) {
            let to = edges.vertex(VertexKind::Sink, &write.name, write.location.clone());
            edges.found.push(Edge { from, to, rows: Arc::clone(&write.taken) });
        }
        Ok(Plan { shown: outputs.next(), edges: edges.found, ..plan })
    }
}

fn optimize(state: &SessionState, span: Option<Span>, plan: &LogicalPlan) -> Result<LogicalPlan> {
    state.optimize(plan).map_err(|error| Error::from(error).at(span))
}

async fn physical(state: &SessionState, span: Option<Span>, optimized: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
    let plan =
        state.query_planner().create_physical_plan(optimized, state).await.map_err(|e| Error::from(e).at(span))?;
    tracing::debug!("planned\n{}", datafusion::physical_plan::displayable(plan.as_ref()).indent(false));
    Ok(plan)
}
