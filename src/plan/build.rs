//! Opens the tables of a graph, and plans its queries.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use culvert_connector::{
    CHANGE_COLUMN, Column, Edit, Error, Result, SourceProvider, Span, SqlType, Table, TableId, TableInfo, TargetColumn,
    WriteMode,
};
use culvert_exec::{Limits, Resources};
use culvert_sql::{Relation, Semantics, TableName, analyze};
use culvert_transforms::{Flow, Step, query_step};
use datafusion::datasource::empty::EmptyTable;
use datafusion::execution::SessionState;
use futures::FutureExt;
use itertools::Itertools;

use super::checkpoint::{Owner, Part, Planner, Rules, arrival};
use super::draft::{Draft, Pending, Wanted};
use super::graph::{Graph, Node, NodeId, QueryNode, TableNode};
use super::insert::{self, Rows};
use super::plugins::{Condition, Feed, Origin, Stream, Throttle, can_be_settled, old_rows, read_as, united};
use super::script::{Action, InsertAction};
use super::spool::Shared;
use super::{Lineage, Plan, StandIns, TableRead, changes, merge, overlay};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Publish,
    /// Shows the first rows, up to a limit. Views are inlined, since a spool must be filled whole.
    Show(Option<usize>),
}

pub(super) async fn plan(
    graph: &Graph<'_>,
    purpose: Purpose,
    semantics: &Semantics,
    resources: Arc<Resources>,
) -> Result<Plan> {
    plan_part(graph, purpose, semantics, resources, None, None).await
}

/// The planner keeps the sources from one plan to the next.
pub(super) async fn plan_part(
    graph: &Graph<'_>,
    purpose: Purpose,
    semantics: &Semantics,
    resources: Arc<Resources>,
    planner: Option<&Planner<'_>>,
    part: Option<&Part>,
) -> Result<Plan> {
    let builder = Builder { planner, rules: part.map(Rules::new), ..Builder::try_new(semantics, resources, None)? };
    let (draft, rules) = builder.over(graph, purpose).await?.into_draft();
    let mut plan = draft.finish(purpose, None).await?;
    if let Some(rules) = rules {
        rules.check_whole(&plan)?;
        (plan.windows, plan.written_once) = (rules.windows, rules.written_once);
    }
    Ok(plan)
}

pub(super) async fn draft_for(
    stand_ins: &dyn StandIns,
    graph: &Graph<'_>,
    semantics: &Semantics,
    resources: Arc<Resources>,
) -> Result<Draft> {
    stand_ins.agree_on(&graph.stored_views)?;
    Ok(Builder::try_new(semantics, resources, Some(stand_ins))?.over(graph, Purpose::Publish).await?.into_draft().0)
}

/// The columns of the graph's last relation. Lists no file that its schema does not need.
pub(super) async fn columns(graph: &Graph<'_>, semantics: &Semantics) -> Result<Vec<Column>> {
    let builder = Builder::try_new(semantics, Resources::with_pool(1, 0, &Limits::default())?, None)?;
    let builder = builder.over(graph, Purpose::Show(None)).await?;
    let last = builder.relations.into_iter().max_by_key(|(id, _)| *id);
    Ok(last.map(|(_, relation)| relation.columns).unwrap_or_default())
}

pub(super) fn check_offline(graph: &Graph<'_>, time_zone: &Arc<str>) -> Result<()> {
    let mut relations = HashMap::new();
    for (id, node) in graph.nodes.iter().enumerate() {
        let relation = match node {
            Node::Table(TableNode { name, declared_columns, .. }) if !declared_columns.is_empty() => {
                let fields = declared_columns.iter().map(|column| column.to_arrow(time_zone));
                Relation::scan(name, Arc::new(EmptyTable::new(Arc::new(Schema::new(fields.collect_vec())))))
            }
            Node::Query(query) if query.inputs.iter().all(|(_, input)| relations.contains_key(input)) => {
                analyze_node(query, &relations)
            }
            _ => continue,
        };
        relations.insert(id, relation.map_err(|error| error.at(span_of(node)))?);
    }
    Ok(())
}

fn span_of(node: &Node) -> Option<Span> {
    match node {
        Node::Table(TableNode { span, .. }) | Node::Query(QueryNode { span, .. }) => *span,
        Node::Stream { stream, .. } => stream.span,
        Node::Assert { action, .. }
        | Node::Feed { action, .. }
        | Node::Insert { action, .. }
        | Node::Show { action, .. } => action.span,
        Node::Unknown => None,
    }
}

fn planned<T>(nodes: &HashMap<NodeId, T>, id: NodeId) -> Result<&T> {
    nodes.get(&id).ok_or_else(|| Error::internal("a relation is read before it is planned"))
}

fn analyze_node(node: &QueryNode, relations: &HashMap<NodeId, Relation>) -> Result<Relation> {
    let input = |name: &TableName| match node.inputs.iter().find(|(parts, _)| *parts == name.parts) {
        Some((_, id)) => planned(relations, *id).cloned(),
        None => Err(Error::job(format!("unknown table `{}`", name.parts.join("."))).at(name.span)),
    };
    let relation = analyze(&node.query, &node.semantics, &input)?;
    if node.column_names.is_empty() { Ok(relation) } else { insert::renamed(&relation, node.column_names) }
}

struct Builder<'a> {
    state: SessionState,
    resources: Arc<Resources>,
    semantics: &'a Semantics,
    planner: Option<&'a Planner<'a>>,
    rules: Option<Rules<'a>>,
    stand_ins: Option<&'a dyn StandIns>,
    relations: HashMap<NodeId, Relation>,
    flows: HashMap<NodeId, Flow>,
    lineages: HashMap<NodeId, Arc<Lineage>>,
    inserted: HashMap<NodeId, Rows>,
    sources: Vec<TableRead>,
    /// Each reads only earlier ones.
    interims: Vec<Pending>,
    checks: Vec<(Option<String>, Wanted)>,
    writes: Vec<Rows>,
    /// The files whose names the job gives, each with the number of its sink.
    fixed_files: HashMap<String, Option<usize>>,
    shown: Option<Wanted>,
}

impl<'a> Builder<'a> {
    fn try_new(
        semantics: &'a Semantics,
        resources: Arc<Resources>,
        stand_ins: Option<&'a dyn StandIns>,
    ) -> Result<Self> {
        Ok(Self {
            state: culvert_exec::session(semantics, &resources, stand_ins.map(StandIns::distribution))?,
            resources,
            semantics,
            planner: None,
            rules: None,
            stand_ins,
            relations: HashMap::new(),
            flows: HashMap::new(),
            lineages: HashMap::new(),
            inserted: HashMap::new(),
            sources: Vec::new(),
            interims: Vec::new(),
            checks: Vec::new(),
            writes: Vec::new(),
            fixed_files: HashMap::new(),
            shown: None,
        })
    }

    fn into_draft(self) -> (Draft, Option<Rules<'a>>) {
        let Self { state, resources, rules, sources, interims, checks, writes, shown, .. } = self;
        (Draft { state, resources, sources, interims, checks, writes, shown }, rules)
    }

    async fn over(mut self, graph: &Graph<'_>, purpose: Purpose) -> Result<Self> {
        for ((id, node), readers) in graph.nodes.iter().enumerate().zip(graph.readers()) {
            let is_shared = readers > 1 && purpose == Purpose::Publish;
            // A statement's query comes just before it.
            let target = match graph.nodes.get(id + 1) {
                Some(Node::Insert { insert, .. }) => insert.to.name.as_str(),
                _ => "",
            };
            self.add(id, node, is_shared, target).await.map_err(|error| error.at(span_of(node)))?;
        }
        // Only now, since a union of several inputs to one sink would undo it.
        if self.is_streaming() {
            for rows in self.writes.iter_mut().filter(|rows| rows.is_partial) {
                arrival::put_in_order(rows, self.semantics)?;
            }
        }
        Ok(self)
    }

    async fn add(&mut self, id: NodeId, node: &Node<'_>, is_shared: bool, target: &str) -> Result<()> {
        match node {
            Node::Unknown => return Err(Error::internal("an offline graph cannot be planned")),
            Node::Table(table) => {
                let known = self.sources.len();
                let relation = self.read(id, table).await?;
                if let Some((read, registered)) = self.sources.get_mut(known).zip(table.registered.as_ref()) {
                    read.declared.clone_from(registered);
                }
                // Every reader of a stream must get the same rows, and its source gives them once.
                let is_shared = is_shared && self.is_stream(&relation)?;
                if relation.columns.last().is_some_and(|column| column.name == CHANGE_COLUMN) {
                    let key = self.sources.last().map(|read| read.provider.source().primary_key());
                    let info = TableInfo {
                        id: TableId { table: table.name.clone(), ..TableId::default() },
                        ..TableInfo::default()
                    };
                    let mut flow = read_as(&info, key.unwrap_or_default(), relation);
                    flow.has_partial_old_rows = table.table.has_partial_old_rows();
                    self.keep_flow(id, flow, &table.name, table.span, is_shared)?;
                } else {
                    let relation = if is_shared { self.share(&table.name, table.span, relation)? } else { relation };
                    self.relations.insert(id, relation);
                }
                let written = table.writes.iter().filter_map(|write| self.inserted.get(write));
                let inputs = written.flat_map(|rows| rows.inputs.clone()).collect();
                self.lineages.insert(id, Arc::new(Lineage { name: table.name.clone(), inputs, ..Lineage::default() }));
            }
            Node::Query(query) => {
                if query.inputs.iter().any(|(_, input)| self.changes(*input).is_some()) {
                    let flow = self.query_of_changes(query)?;
                    self.keep_flow(id, flow, &query.name, query.span, is_shared)?;
                } else {
                    let owner =
                        Owner { name: if query.name.is_empty() { target } else { &query.name }, span: query.span };
                    let relation = self.admitted(analyze_node(query, &self.relations)?, owner)?;
                    let relation = if is_shared { self.share(&query.name, query.span, relation)? } else { relation };
                    self.relations.insert(id, relation);
                }
                let inputs = query.inputs.iter().map(|(_, input)| input).unique();
                let inputs = inputs.filter_map(|input| self.lineages.get(input).cloned()).collect();
                let lineage = Lineage { name: query.name.clone(), is_view: true, is_spooled: is_shared, inputs };
                self.lineages.insert(id, Arc::new(lineage));
            }
            Node::Assert { action, assertion, query } => {
                let condition = self.wanted(*query, action.span)?;
                if let Some(column) = condition.relation.columns.iter().find(|it| it.sql_type != SqlType::Boolean) {
                    return Err(Error::job(format!("an ASSERT needs a BOOLEAN, and this is {}", column.sql_type)));
                }
                if self.is_partial(&condition.relation)? {
                    return Err(Error::job("an ASSERT cannot judge a stream, since it would see one checkpoint alone"));
                }
                self.checks.push((assertion.message.clone(), condition));
            }
            Node::Stream { stream, inputs } => {
                let mut flow = self.flow(id, stream, inputs).await?;
                flow.info.id = stream.id.clone();
                self.keep_flow(id, flow, &stream.name, stream.span, is_shared)?;
                let inputs = inputs.iter().filter_map(|input| self.lineages.get(input).cloned()).collect();
                let name = match stream.origin {
                    Origin::Step { plugin, .. } if plugin != stream.name => format!("{} by {plugin}", stream.name),
                    _ => stream.name.clone(),
                };
                let is_view = is_shared || !matches!(stream.origin, Origin::Source { .. });
                self.lineages.insert(id, Arc::new(Lineage { name, is_view, is_spooled: is_shared, inputs }));
            }
            Node::Feed { action, feed, input } => self.feed(action, feed, *input).await?,
            Node::Show { action, query } => self.shown = Some(self.wanted(*query, action.span)?),
            Node::Insert { action, insert, query, is_written } => {
                let Some(rows) = self.insert(action, insert, *query, is_shared).await? else { return Ok(()) };
                self.inserted.insert(id, rows.clone());
                if *is_written {
                    merge::add(&mut self.writes, rows, self.semantics)?;
                }
            }
        }
        Ok(())
    }

    async fn feed(&mut self, action: &Action, feed: &Feed, input: NodeId) -> Result<()> {
        let flow = &planned(&self.flows, input)?.clone();
        let is_partial = self.is_partial(&flow.relation)?;
        if !is_partial && !self.has_whole(&flow.relation, &feed.to.name)? {
            return Ok(());
        }
        let mut fed = feed.bind(action, flow, is_partial, self.continues_stream()).await?;
        fed.rows.inputs.push(Arc::clone(planned(&self.lineages, input)?));
        if !flow.has_changes() && self.is_stream(&flow.relation)? {
            arrival::keep_last_of_each_key(&mut fed.rows, self.semantics)?;
        }
        self.require(fed.checks, &fed.rows.inputs, action.span);
        if let Some(file) = fed.fixed_file.map(|name| format!("{}/{name}", feed.to.location)) {
            if self.is_stream(&fed.rows.relation)? {
                return Err(Error::job(format!("each checkpoint of the stream would write {file} again"))
                    .with_help("put ${transactionId} in the file's name"));
            } else if self.fixed_files.insert(file.clone(), fed.rows.plugin).is_some_and(|it| it != fed.rows.plugin) {
                return Err(Error::job(format!("two sinks would write {file}")));
            }
        }
        merge::add_feed(&mut self.writes, fed.rows)
    }

    /// `None` for one that an earlier part has written whole.
    async fn insert(
        &mut self,
        action: &Action,
        insert: &InsertAction,
        query: NodeId,
        is_shared: bool,
    ) -> Result<Option<Rows>> {
        let flow = self.changes(query).cloned();
        let relation =
            flow.as_ref().map_or_else(|| planned(&self.relations, query).cloned(), |it| Ok(changes::visible(it)))?;
        let is_partial = self.is_partial(&relation)?;
        let follows_another = self.writes.iter().any(|write| write.table.location() == insert.to.location);
        if let Some(rules) = &self.rules {
            rules.check_insert(insert, is_partial, follows_another)?;
        }
        if !is_partial && !self.has_whole(&relation, &insert.to.name)? {
            return Ok(None);
        }
        let (created, continues) = (self.created_columns(&insert.to.location), self.continues_stream());
        let mut rows = insert::bind(action, insert, &relation, created, continues, &self.state).await?;
        rows.inputs.clone_from(&planned(&self.lineages, query)?.inputs);
        rows.is_partial = is_partial;
        if let Some(flow) = flow {
            if is_shared || follows_another {
                return Err(Error::unsupported("an INSERT of changes beside another statement on its target"));
            }
            let checks = changes::apply(&mut rows, &flow, is_partial, self.semantics).await?;
            self.require(checks, &rows.inputs, action.span);
        } else if self.is_stream(&relation)? {
            arrival::keep_last_of_each_key(&mut rows, self.semantics)?;
        }
        if follows_another {
            // It may be merged away, and must be a write that the target would take on its own.
            rows.table.sink(rows.spec.clone()).await?;
        }
        if is_shared || (follows_another && overlay::reads_twice(&rows)) {
            rows.relation = self.share(&rows.name, rows.span, rows.relation.clone())?;
        }
        Ok(Some(rows))
    }

    /// Whether this plan writes rows that come from whole tables.
    fn has_whole(&mut self, rows: &Relation, target: &str) -> Result<bool> {
        self.rules.as_mut().map_or(Ok(true), |rules| rules.writes_once(&rows.plan, target))
    }

    fn is_later_part(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| !rules.part.is_first)
    }

    fn is_streaming(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.part.stream.is_some())
    }

    fn continues_stream(&self) -> bool {
        self.is_streaming() && self.is_later_part()
    }

    /// Whether it has only this part's share of its rows.
    fn is_partial(&self, relation: &Relation) -> Result<bool> {
        self.rules.as_ref().map_or(Ok(false), |rules| rules.is_partial(&relation.plan))
    }

    fn is_stream(&self, relation: &Relation) -> Result<bool> {
        Ok(self.is_streaming() && self.is_partial(relation)?)
    }

    fn admitted(&mut self, mut relation: Relation, owner: Owner<'_>) -> Result<Relation> {
        if let Some(rules) = &mut self.rules {
            self.interims.extend(rules.admit(&mut relation, owner)?);
        }
        Ok(relation)
    }

    fn changes(&self, id: NodeId) -> Option<&Flow> {
        self.flows.get(&id).filter(|flow| flow.has_changes())
    }

    fn keep_flow(&mut self, id: NodeId, mut flow: Flow, name: &str, span: Option<Span>, is_shared: bool) -> Result<()> {
        flow.relation = self.admitted(flow.relation, Owner { name, span })?;
        if is_shared {
            flow.relation = self.share(name, span, flow.relation)?;
        }
        self.relations.insert(id, flow.settled(self.semantics)?.relation);
        self.flows.insert(id, flow);
        Ok(())
    }

    /// A script's query means for changes what a Sql transform does.
    fn query_of_changes(&mut self, node: &QueryNode) -> Result<Flow> {
        let inputs = node.inputs.iter().unique_by(|(name, _)| name).map(|(_, input)| *input).collect_vec();
        for &input in &inputs {
            let plain = read_as(&TableInfo::default(), Vec::new(), planned(&self.relations, input)?.clone());
            self.flows.entry(input).or_insert(plain);
        }
        let step = query_step(node.query.clone(), node.span, &node.semantics);
        let mut flow = self.step(step.as_ref(), 0, &inputs, node.span)?;
        if !node.column_names.is_empty() {
            let renamed = insert::renamed(&changes::visible(&flow), node.column_names)?.columns;
            let unnamed = flow.clone();
            flow.has_lost_key |= flow.info.primary_key.take().is_some();
            for ((info, column), new) in flow.info.columns.iter_mut().zip(&mut flow.relation.columns).zip(renamed) {
                (info.column.name, *column) = (new.name.clone(), new);
            }
            if unnamed.has_partial_old_rows {
                old_rows::pass_on(&unnamed, &mut flow)?;
            }
        }
        Ok(flow)
    }

    fn require(&mut self, checks: Vec<Condition>, inputs: &[Arc<Lineage>], span: Option<Span>) {
        for (message, relation) in checks {
            let lineage = Arc::new(Lineage { inputs: inputs.to_vec(), ..Lineage::default() });
            self.checks.push((Some(message), Wanted { relation, span, lineage }));
        }
    }

    /// Those of the query that the table was last created from.
    fn created_columns(&self, location: &str) -> Option<&[TargetColumn]> {
        let creates = |rows: &Rows| matches!(rows.edit, Some(Edit::Create { .. })) && rows.table.location() == location;
        let (_, rows) = self.inserted.iter().filter(|(_, rows)| creates(rows)).max_by_key(|(id, _)| **id)?;
        rows.has_rows.then_some(&rows.spec.columns)
    }

    fn wanted(&self, query: NodeId, span: Option<Span>) -> Result<Wanted> {
        self.changes(query).map_or(Ok(()), old_rows::check_settling)?;
        let (relation, lineage) = (planned(&self.relations, query)?, planned(&self.lineages, query)?);
        Ok(Wanted { relation: relation.clone(), span, lineage: Arc::clone(lineage) })
    }

    fn share(&mut self, name: &str, span: Option<Span>, relation: Relation) -> Result<Relation> {
        let is_partial = self.is_partial(&relation)?;
        let with_place = if self.is_stream(&relation)? { arrival::carried(&relation)? } else { None };
        let (shared, scan) =
            Shared::try_new(name, span, with_place.unwrap_or(relation), self.semantics.time_zone(), self.stand_ins)?;
        if let Some(rules) = self.rules.as_mut().filter(|_| is_partial) {
            rules.add_partial(&shared.provider);
        }
        self.interims.push(Pending::Spool(shared));
        arrival::hidden(scan)
    }

    async fn scan(
        &mut self,
        id: NodeId,
        name: &str,
        table: &Arc<dyn Table>,
        throttle: Option<Throttle>,
    ) -> Result<Relation> {
        let identity = table.identity();
        let stretches = self.rules.as_ref().map_or(&[][..], |rules| &rules.part.stretches[..]);
        let stretch = stretches.iter().find(|it| it.name == name && it.identity == identity);
        // A cache needs no limit, and a stretch of a batch job's table has the whole job's.
        let is_limited = if stretch.is_some() { self.is_streaming() } else { !self.is_later_part() };
        let throttle = throttle.filter(|_| is_limited);
        let limited = move |source| throttle.into_iter().fold(source, |source, it| it.apply(source));
        let source = match (stretch, self.planner, self.stand_ins) {
            (Some(stretch), ..) => Ok(limited(Arc::clone(&stretch.source))),
            (None, Some(planner), _) => planner.source(id, table, self.is_later_part()).await.map(limited),
            (None, None, None) => table.source().await.map(limited),
            (None, None, Some(stand_ins)) => {
                let table = Arc::clone(table);
                let open = move || {
                    let table = Arc::clone(&table);
                    async move { table.source().await.map(limited) }.boxed()
                };
                stand_ins.table(Box::new(open)).await
            }
        };
        let source = source.map_err(|error| error.context(format!("cannot read `{name}`")))?;
        let provider = Arc::new(SourceProvider::new(source));
        if let Some((earlier, rules)) = stretch.map(|stretch| stretch.earlier).zip(self.rules.as_mut()) {
            provider.counters().rejects().continue_from(earlier);
            rules.add_partial(&provider);
        }
        let (name, location) = (name.to_owned(), table.storage().await?);
        let relation = Relation::scan(&name, Arc::clone(&provider) as _);
        let declared = table.location();
        self.sources.push(TableRead { name, location, declared, identity, provider, scans: Vec::new() });
        arrival::hidden(relation?)
    }

    async fn flow(&mut self, id: NodeId, stream: &Stream, inputs: &[NodeId]) -> Result<Flow> {
        match &stream.origin {
            Origin::Source { table, info, throttle } => {
                let relation = self.scan(id, &stream.name, table, *throttle).await?;
                let own_key = self.sources.last().map(|read| read.provider.source().primary_key());
                let flow = read_as(info, own_key.unwrap_or_default(), relation);
                Ok(Flow { has_partial_old_rows: table.has_partial_old_rows(), ..flow })
            }
            Origin::Step { step, output, .. } => self.step(step.as_ref(), *output, inputs, stream.span),
            Origin::Union => {
                let flows: Vec<_> = inputs.iter().map(|&input| planned(&self.flows, input)).try_collect()?;
                united(&stream.inputs.iter().map(|input| input.name.as_str()).zip(flows).collect_vec())
            }
        }
    }

    fn step(&mut self, step: &dyn Step, output: usize, inputs: &[NodeId], span: Option<Span>) -> Result<Flow> {
        let flows: Vec<_> = inputs.iter().map(|&input| planned(&self.flows, input).cloned()).try_collect()?;
        let mut flow = step.apply(&flows, output)?;
        // A query that gives no changes has settled those of its inputs.
        let has_settled = !step.tables().is_empty() && !flow.has_changes();
        for (input, id) in flows.iter().zip(inputs).filter(|(input, _)| input.has_changes()) {
            let drops_key = input.info.primary_key.is_some() && flow.info.primary_key.is_none();
            flow.has_lost_key |= input.has_lost_key || drops_key;
            if input.has_partial_old_rows && flow.has_changes() {
                old_rows::pass_on(input, &mut flow)?;
            }
            if has_settled && self.is_partial(&input.relation)? {
                return Err(Error::job("a stream of changes can only be filtered and projected")
                    .with_help("a join or a group would have to remember the rows that a later change takes back"));
            } else if has_settled {
                let hindrance = "a query that is more than row by row cannot pass it on";
                let checks = can_be_settled(input, Some(hindrance), self.semantics)?;
                self.require(checks, &[Arc::clone(planned(&self.lineages, *id)?)], span);
            }
        }
        Ok(flow)
    }

    /// The table as it will be after the INSERTs that come before its reader.
    async fn read(&mut self, id: NodeId, node: &TableNode) -> Result<Relation> {
        if self.rules.is_some() && !node.writes.is_empty() {
            return Err(Error::unsupported(format!("reading `{}` after an INSERT into it, in a stream,", node.name)));
        }
        let writes: Vec<_> = node.writes.iter().map(|&id| planned(&self.inserted, id).cloned()).try_collect()?;
        let last_wipe = writes.iter().rposition(|rows| rows.spec.mode == WriteMode::ReplaceAll);
        let writes = &writes[last_wipe.unwrap_or(0)..];
        let Some(first) = writes.first() else { return self.scan(id, &node.name, &node.table, None).await };
        if !first.primary_key.is_empty() {
            return Err(Error::unsupported(format!("reading the primary-key table `{}` after an INSERT", node.name)));
        }

        let keeps_order = first.table.keeps_column_order().await?;
        let has_rows = match self.stand_ins {
            _ if last_wipe.is_some() => false,
            Some(stand_ins) => stand_ins.exists(node.table.as_ref()).await?,
            None => node.table.exists().await?,
        };
        // Where the replaced partitions are named, their filter keeps the source from looking for them.
        let are_named = writes.iter().all(|rows| matches!(rows.spec.mode, WriteMode::ReplaceMatching(_)));
        let before = node.lenient.as_ref().filter(|_| !are_named).unwrap_or(&node.table);
        let mut table = if has_rows { Some(self.scan(id, &node.name, before, None).await?) } else { None };
        let columns = match &table {
            Some(before) => before.columns.clone(),
            None if !node.declared_columns.is_empty() => node.declared_columns.clone(),
            None if keeps_order => first.relation.columns.clone(),
            // A folder's partition columns are read last, wherever the query had them.
            None => {
                let depth =
                    |name| first.partition_by.iter().position(|column| culvert_connector::same_name(column, name));
                first.relation.columns.iter().sorted_by_key(|column| depth(&column.name)).cloned().collect()
            }
        };
        for rows in writes {
            table = Some(overlay::apply(table, &overlay::as_read_back(rows)?, &columns, self.semantics)?);
        }
        table.ok_or_else(|| Error::internal("an INSERT left no table"))
    }
}
