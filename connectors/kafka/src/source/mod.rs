//! Topics as a stream, or as a table that ends where they ended when it was first scanned.

mod batches;
mod bound;
mod fetch;
mod messages;
mod progress;

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use culvert_connector::{
    Advance, BatchStream, Budget, Column, Declaration, Error, Position, ReadBasis, ReadRequest, Result, Scan,
    ScanRequest, Settings, Source, Split, SqlType, Tolerance, Unbounded, change_field,
};
use futures::{FutureExt, SinkExt, StreamExt, stream};
use itertools::{Itertools, izip};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, mpsc};

use self::batches::Batcher;
use self::bound::Bound;
use self::fetch::Fetchers;
use self::progress::{Counts, Offsets, Range, check_held, partitions};
use crate::client::Inspector;
use crate::format::{Decoder, OldRows, Terms};
use crate::options::{OnError, SourceOptions};
use crate::parts::Part;
use crate::topics::Topics;
use crate::{Declared, blocking};

const USUAL_DISCOVERY: Duration = Duration::from_secs(5);

/// A declaration, as far as reading goes.
#[derive(Debug)]
pub struct Reading {
    declared: Arc<Declared>,
    /// Each stands for a part of the message, or else for a field of its value.
    columns: Vec<(Column, Option<Part>)>,
    /// `None` where no column is a field.
    decoder: Option<Decoder>,
    primary_key: Vec<String>,
    pub has_partial_old_rows: bool,
    schema: SchemaRef,
    time_zone: Arc<str>,
    start: Bound,
    end: Bound,
    group: Option<String>,
    reports_offsets: bool,
    discovery: Duration,
    tolerance: Tolerance,
}

impl Reading {
    pub fn try_new(declared: Arc<Declared>, declaration: &Declaration, settings: &Settings) -> Result<Self> {
        let (raw, time_zone) = (&declaration.options, Arc::clone(settings.time_zone()));
        let options = SourceOptions::parse(&raw.among(SourceOptions::SPECS))?;
        match &declared.topics {
            Topics::FromColumn(None) => return Err(Error::job("option `topic` is missing")),
            Topics::FromColumn(Some(name)) => {
                return Err(Error::job(format!("the variable `{name}` is not set")).at(raw.span_of("topic")));
            }
            _ if !options.fails_on_loss => {
                return Err(Error::unsupported("`failOnDataLoss` = false").at(raw.span_of("failOnDataLoss")));
            }
            _ => {}
        }
        let has_changes = declared.format.has_changes();
        let columns = match &declaration.columns[..] {
            [] if declared.is_plain => Part::spark_columns(options.includes_headers),
            [] if declaration.plugin.is_some() && !has_changes => {
                vec![(Column::new("content", SqlType::String), Some(Part::Value))]
            }
            columns => columns.iter().map(|column| (column.clone(), Part::reserved(&column.name))).collect(),
        };
        for (column, part) in &columns {
            part.map_or(Ok(()), |part| part.check(column))?;
        }
        let fields = columns.iter().filter(|(_, part)| part.is_none()).map(|(column, _)| column.clone()).collect_vec();
        if columns.is_empty() || has_changes && fields.is_empty() {
            return Err(Error::job("to be read in a `format`, the table needs its columns").at(raw.span_of("format")));
        }
        let mut schema = columns.iter().map(|(column, _)| column.to_arrow(&time_zone)).collect_vec();
        schema.extend(has_changes.then(change_field));

        let mut tolerance = Tolerance::of(raw, settings)?;
        if options.on_error == OnError::Skip && !tolerance.allows_any() {
            (tolerance.max_rows, tolerance.max_share) = (Some(u64::MAX), None);
        }
        let discovery = Duration::try_from_secs_f64(options.discovery_ms / 1000.0).ok().filter(|it| !it.is_zero());
        let terms = Terms::try_new(declaration, &fields, has_changes)?;
        Ok(Self {
            primary_key: terms.key.iter().map(|&place| fields[place].name.clone()).collect(),
            has_partial_old_rows: terms.old_rows == OldRows::Keys,
            decoder: (!fields.is_empty()).then(|| declared.format.decoder(fields, terms)).transpose()?,
            columns,
            schema: Arc::new(Schema::new(schema)),
            time_zone,
            start: Bound::start(&options, &declared.cluster, raw)?,
            end: Bound::end(&options, raw)?,
            group: options.group.or_else(|| declared.cluster.given.get("group.id").map(str::to_owned)),
            reports_offsets: options.reports_offsets,
            discovery: discovery.unwrap_or(USUAL_DISCOVERY),
            tolerance,
            declared,
        })
    }
}

#[derive(Debug)]
pub struct KafkaSource {
    shared: Arc<Shared>,
    /// Of a batch job.
    ranges: OnceCell<Vec<Range>>,
}

#[derive(Debug)]
struct Shared {
    reading: Arc<Reading>,
    /// It fetches nothing, since a broker answers a connection's requests in order and holds an empty fetch back.
    inspector: Inspector,
    fetchers: Fetchers,
    /// With the time at which they were looked up.
    counts: Mutex<Option<(Counts, Instant)>>,
    /// Of the messages that were read last. 0 before any.
    usual_bytes: AtomicU64,
}

impl KafkaSource {
    pub async fn open(reading: Arc<Reading>) -> Result<Self> {
        let shared = blocking(move || {
            let (cluster, group) = (&reading.declared.cluster, reading.group.as_deref());
            let inspector = Inspector::try_new(cluster, &[], group.map(|group| ("group.id", group)).as_slice())?;
            let fetchers = Fetchers::new(Arc::clone(cluster), group);
            let shared = Shared { reading, inspector, fetchers, counts: Mutex::default(), usual_bytes: 0.into() };
            shared.counts(Duration::ZERO).map(|_| shared)
        });
        Ok(Self { shared: Arc::new(shared.await?), ranges: OnceCell::new() })
    }

    async fn ask<T: Send + 'static>(&self, call: impl FnOnce(&Shared) -> Result<T> + Send + 'static) -> Result<T> {
        let shared = Arc::clone(&self.shared);
        blocking(move || call(&shared)).await
    }

    fn splits_of(&self, ranges: &[Range]) -> Result<Vec<Split>> {
        let usual_bytes = self.shared.usual_bytes.load(Ordering::Relaxed).max(100);
        let split = |range: &Range| {
            let Range { topic, partition, from, to, .. } = range;
            let bytes = usual_bytes.saturating_mul((to - from) as u64);
            Split::try_new(format!("{topic}-{partition}:{from}..{to}"), bytes, range)
        };
        ranges.iter().map(split).collect()
    }
}

impl Shared {
    /// As they were at most so long ago.
    fn counts(&self, age: Duration) -> Result<Counts> {
        if let Some((counts, _)) = self.counts.lock().as_ref().filter(|(_, when)| when.elapsed() < age) {
            return Ok(counts.clone());
        }
        let counts: Counts = match &self.reading.declared.topics {
            Topics::Pattern { whole, .. } => self.inspector.matching(whole)?,
            Topics::Named(names) => names
                .iter()
                .map(|name| self.inspector.existing(name).map(|count| (name.clone(), count)))
                .try_collect()?,
            Topics::FromColumn(_) => return Err(Error::internal("a source has no topic")),
        };
        *self.counts.lock() = Some((counts.clone(), Instant::now()));
        Ok(counts)
    }

    /// Where the options say that reading starts, and ends.
    fn bounds(&self) -> Result<(Offsets, Offsets)> {
        let (Reading { start, end, group, .. }, counts) = (&*self.reading, self.counts(Duration::ZERO)?);
        let all = partitions(&counts);
        let edges = izip!(self.inspector.beginnings(&all)?, self.inspector.ends(&all)?).collect_vec();
        let [from, to] = [start, end].map(|bound| bound.find(&self.inspector, group.is_some(), &all, &edges));
        let (from, to) = (from?, to?);
        for (&partition, &from, &to, &edges) in izip!(&all, &from, &to, &edges) {
            check_held(partition, from, edges)?;
            check_held(partition, to.max(from), edges)?;
        }
        Ok((Offsets::new(&all, from), Offsets::new(&all, to)))
    }

    fn advance(&self, from: &Offsets, budget: Budget) -> Result<Option<(Offsets, bool)>> {
        self.fetchers.drain();
        let by_size = budget.bytes.checked_div(self.usual_bytes.load(Ordering::Relaxed)).unwrap_or(u64::MAX);
        let mut counts = self.counts(self.reading.discovery)?;
        // Another process may have found them first.
        if from.check_among(&counts).is_err() {
            counts = self.counts(Duration::ZERO)?;
            from.check_among(&counts)?;
        }
        let Some((to, behind)) = from.advance(&self.inspector, &counts, budget.rows.min(by_size))? else {
            return Ok(None);
        };
        let is_behind = !behind.is_empty();
        self.fetchers.expect_more(behind);
        Ok(Some((to, is_behind)))
    }

    /// Polls on a thread that may block, one batch ahead of the parsing.
    async fn read(
        self: Arc<Self>,
        range: &Range,
        split: String,
        request: ReadRequest,
        mut batches: futures::channel::mpsc::Sender<RecordBatch>,
    ) -> Result<()> {
        let mut batcher = Batcher::new(&self.reading, &request, range, split);
        let (sender, mut receiver) = mpsc::channel(1);
        let (shared, own, wanted) = (Arc::clone(&self), range.clone(), batcher.wanted());
        let polling = blocking(move || {
            let mut read = shared.fetchers.open(own, shared.usual_bytes.load(Ordering::Relaxed) as usize)?;
            while !read.is_over() && sender.blocking_send(read.next(wanted, || sender.is_closed())?).is_ok() {}
            Ok(())
        });
        let usual_bytes = &self.usual_bytes;
        let parsing = async move {
            while let Some(messages) = receiver.recv().await {
                let Some(usual) = messages.bytes.len().checked_div(messages.items.len()) else { continue };
                usual_bytes.store(usual as u64, Ordering::Relaxed);
                let batch = batcher.batch(&messages)?;
                if batch.num_rows() > 0 {
                    batches.send(batch).await.map_err(Error::internal)?;
                }
            }
            Ok(())
        };
        futures::future::try_join(polling, parsing).await.map(drop)
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.shared.reading.schema)
    }

    fn primary_key(&self) -> Vec<String> {
        self.shared.reading.primary_key.clone()
    }

    fn tolerance(&self) -> Tolerance {
        self.shared.reading.tolerance.clone()
    }

    fn unbounded(&self) -> Option<&dyn Unbounded> {
        Some(self)
    }

    /// The reads of a changelog must share one process, to notice that its partitions hold different tables' changes.
    fn read_basis(&self) -> Option<ReadBasis> {
        let Reading { declared, columns, time_zone, .. } = self.shared.reading.as_ref();
        let columns = columns.iter().map(|(column, _)| (&column.name, column.sql_type.to_string())).collect_vec();
        ReadBasis::of(&(columns, &**time_zone)).filter(|_| !declared.format.has_changes())
    }

    async fn scan(&self, _: &ScanRequest<'_>) -> Result<Scan> {
        let fix = || {
            self.ask(|shared| match (shared.bounds()?, &shared.reading.declared.topics) {
                ((from, _), Topics::Pattern { text, .. }) if from == Offsets::default() => {
                    Err(Error::job(format!("no topic matches `{text}`")))
                }
                ((from, to), _) => from.ranges_to(&to, false),
            })
        };
        let ranges = self.ranges.get_or_try_init(fix).await?;
        let splits = self.splits_of(ranges)?;
        Ok(Scan {
            estimated_rows: Some(ranges.iter().map(|range| (range.to - range.from) as usize).sum()),
            version: Some(culvert_outbox::digest(&splits.iter().map(|split| &split.name).join(" "))),
            splits,
            ..Scan::default()
        })
    }

    async fn read(&self, split: &Split, request: &ReadRequest) -> Result<BatchStream> {
        let (range, name, request): (Range, _, _) = (split.spec()?, split.name.clone(), request.clone());
        let (shared, (sender, batches)) = (Arc::clone(&self.shared), futures::channel::mpsc::channel(0));
        let work = async move {
            shared.read(&range, name, request, sender).await.map_err(|error| error.context(range.partition_name()))
        };
        let failure = work.into_stream().filter_map(|ended| ready(ended.err().map(Err)));
        Ok(stream::select(batches.map(Ok), failure).boxed())
    }
}

#[async_trait]
impl Unbounded for KafkaSource {
    async fn start(&self) -> Result<Position> {
        Position::try_new(&self.ask(Shared::bounds).await?.0)
    }

    async fn advance(&self, from: &Position, budget: Budget) -> Result<Advance> {
        if self.shared.reading.end != Bound::Latest {
            return Err(Error::job("a stream has no end").with_help("leave out the option that gives one"));
        }
        let offsets = from.detail()?;
        Ok(match self.ask(move |shared| shared.advance(&offsets, budget)).await? {
            Some((to, is_behind)) => Advance { to: Position::try_new(&to)?, is_behind },
            None => Advance { to: from.clone(), is_behind: false },
        })
    }

    async fn splits(&self, from: &Position, to: &Position) -> Result<Vec<Split>> {
        self.splits_of(&from.detail::<Offsets>()?.ranges_to(&to.detail()?, true)?)
    }

    async fn published(&self, position: &Position) -> Result<()> {
        let (reading, offsets) = (&self.shared.reading, position.detail::<Offsets>()?);
        if reading.group.is_none() || !reading.reports_offsets || offsets.iter().next().is_none() {
            return Ok(());
        }
        self.ask(move |shared| shared.inspector.commit(offsets.iter())).await
    }
}
