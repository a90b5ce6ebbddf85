//! Fetches ranges of partitions. Every call blocks.
//!
//! A consumer serves all partitions, each through a queue of its own, which librdkafka fills up to a limit. It has one
//! fetch under way at a broker, which holds that back while its partitions have nothing new. So a partition that is
//! being read would wait for the idle ones, and there is a consumer for each [`Role`]. Two reads of one partition at
//! once need a further one.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use culvert_connector::{Error, Result};
use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset};

use super::messages::{Messages, Wanted};
use super::progress::{Key, Range, gone};
use crate::client::{Cluster, Inspector, Observer, list, reported_end};

/// For all the queues of a consumer together.
const AHEAD_BYTES: usize = 64 << 20;
/// A batch job has queues only for the partitions that it is reading.
const READ_AT_ONCE: usize = 32;
/// What the client holds for a message besides its bytes.
const MESSAGE_OVERHEAD: usize = 400;
/// How soon a read that nobody waits for is given up.
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Keeps a stream's partitions, so that a range which fits its queue is there before it is read.
    Following,
    /// Has only partitions with messages to come, and so never lets a fetch wait.
    Pulling,
}

pub struct Fetchers {
    cluster: Arc<Cluster>,
    group: String,
    behind: Mutex<HashSet<Key>>,
    all: Mutex<Vec<Arc<Fetcher>>>,
}

struct Fetcher {
    role: Role,
    /// The limit of each queue, which cannot be changed.
    queue_bytes: usize,
    /// `None` while a read has it. The queues must go before their consumer does.
    cursors: Mutex<HashMap<Key, Option<Cursor>>>,
    /// How many partitions of each topic the consumer has heard of.
    known: Mutex<HashMap<String, usize>>,
    client: Inspector,
}

struct Cursor {
    queue: PartitionQueue<Observer>,
    /// Where its last range ended.
    read_to: i64,
    /// No message before this offset is still to come. Offsets have gaps where there are transaction markers, and
    /// aborted or compacted messages, so only a later message or the partition's end shows that a range is over.
    clear_to: i64,
    /// Such a later message.
    held: Option<OwnedMessage>,
}

impl fmt::Debug for Fetchers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cluster.fmt(f)
    }
}

impl Fetchers {
    /// The library wants a group's name, even though the group is never joined.
    pub fn new(cluster: Arc<Cluster>, group: Option<&str>) -> Self {
        Self { cluster, group: group.unwrap_or("culvert").to_owned(), behind: Mutex::default(), all: Mutex::default() }
    }

    /// The partitions in which the next ranges leave messages, which the stream will go on with at once.
    pub fn expect_more(&self, behind: HashSet<Key>) {
        *self.behind.lock() = behind;
    }

    /// Logs what the consumers have reported while nothing was read.
    pub fn drain(&self) {
        self.all.lock().iter().for_each(|fetcher| fetcher.client.drain());
    }

    pub fn open(&self, range: Range, message_bytes: usize) -> Result<Read> {
        let fits = (range.to - range.from) as usize <= queue_bytes(&range) / message_bytes.max(MESSAGE_OVERHEAD);
        if range.goes_on && fits {
            let mut read = self.take(Role::Following, range.clone(), true)?;
            if read.is_in_place() {
                return Ok(read);
            }
            // This range is pulled, and the partition is followed from its end.
            read.range.from = range.to;
            read.seek()?;
        }
        let stays = range.goes_on && !fits && self.behind.lock().contains(&range.key());
        let mut read = self.take(Role::Pulling, range, stays)?;
        read.seek().map(|()| read)
    }

    fn take(&self, role: Role, range: Range, stays: bool) -> Result<Read> {
        let (key, ahead, mut all) = (range.key(), queue_bytes(&range), self.all.lock());
        // These were made for fewer partitions than there are now. Each goes when its last read ends.
        all.retain(|fetcher| fetcher.queue_bytes <= ahead);
        let is_free = |it: &&Arc<Fetcher>| it.role == role && !matches!(it.cursors.lock().get(&key), Some(None));
        let fetcher = match all.iter().find(is_free).cloned() {
            Some(fetcher) => fetcher,
            None => {
                let fetcher = Arc::new(self.connect(role, ahead)?);
                all.push(Arc::clone(&fetcher));
                fetcher
            }
        };
        let cursor = fetcher.cursors.lock().insert(key, None).flatten();
        Ok(Read { cursor, fetcher, range, stays })
    }

    fn connect(&self, role: Role, ahead: usize) -> Result<Fetcher> {
        let (wait_ms, backoff_ms) = if role == Role::Following { ("40", "5") } else { ("1", "1") };
        let [kilobytes, messages, fetch_bytes] =
            [ahead >> 10, ahead / MESSAGE_OVERHEAD, (ahead / 2).min(1 << 20)].map(|number| number.to_string());
        let defaults = [
            ("queued.max.messages.kbytes", kilobytes.as_str()),
            ("queued.min.messages", &messages),
            ("max.partition.fetch.bytes", &fetch_bytes),
            // By default it is no more than one queue's limit.
            ("fetch.max.bytes", "16777216"),
            // A partition that is assigned, or whose queue has room again, waits for the fetch that is under way.
            ("fetch.wait.max.ms", wait_ms),
            ("fetch.queue.backoff.ms", backoff_ms),
            ("check.crcs", "true"),
        ];
        let fixed = [("group.id", self.group.as_str()), ("enable.partition.eof", "true")];
        let client = Inspector::try_new(&self.cluster, &defaults, &fixed)?;
        Ok(Fetcher { role, queue_bytes: ahead, cursors: Mutex::default(), known: Mutex::default(), client })
    }
}

fn queue_bytes(range: &Range) -> usize {
    let queues = if range.goes_on { range.among } else { range.among.min(READ_AT_ONCE) };
    (AHEAD_BYTES / queues.max(1)).clamp(128 << 10, 16 << 20)
}

/// One read of one range.
pub struct Read {
    cursor: Option<Cursor>,
    fetcher: Arc<Fetcher>,
    range: Range,
    /// Whether the consumer goes on fetching the partition after the range.
    stays: bool,
}

impl Read {
    pub fn is_over(&self) -> bool {
        self.cursor.as_ref().is_none_or(|cursor| cursor.clear_to >= self.range.to)
    }

    pub fn next(&mut self, wanted: Wanted, is_abandoned: impl Fn() -> bool) -> Result<Messages> {
        let (client, to, mut messages) = (&self.fetcher.client, self.range.to, Messages::new(wanted));
        let Some(Cursor { queue, clear_to, held, .. }) = &mut self.cursor else { return Ok(messages) };
        if let Some(message) = held.take_if(|message| message.offset() < to) {
            messages.push(&message);
            *clear_to = message.offset() + 1;
        }
        let mut silence = None;
        while *clear_to < to && !messages.is_full() {
            match queue.poll(POLL) {
                Some(Ok(message)) if message.offset() < *clear_to => {
                    return Err(gone(format!("offset {} has come again: the log was truncated", message.offset())));
                }
                Some(Ok(message)) if message.offset() >= to => {
                    (*clear_to, *held) = (message.offset(), Some(message.detach()));
                }
                Some(Ok(message)) => {
                    messages.push(&message);
                    *clear_to = message.offset() + 1;
                }
                // It may be an end that the partition had before this range was fixed.
                Some(Err(KafkaError::PartitionEOF(_))) => *clear_to = reported_end().unwrap_or(0).max(*clear_to),
                Some(Err(error)) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) => {
                    return Err(gone(format!(
                        "the messages from offset {clear_to} have expired or been deleted unread"
                    )));
                }
                Some(Err(error)) => {
                    return Err(client.observer().explain(&error).context(format!("offset {clear_to}")));
                }
                None => {
                    client.drain();
                    let since = match silence {
                        Some((offset, since)) if offset == *clear_to => since,
                        _ => silence.insert((*clear_to, Instant::now())).1,
                    };
                    if since.elapsed() >= client.cluster.patience || is_abandoned() {
                        let error = Error::transient(format!("the offsets from {clear_to} to {} do not come", to - 1));
                        return Err(client.observer().with_trouble(error));
                    }
                }
            }
        }
        Ok(messages)
    }

    fn is_in_place(&self) -> bool {
        self.cursor.as_ref().is_some_and(|cursor| cursor.read_to == self.range.from)
    }

    fn seek(&mut self) -> Result<()> {
        if self.is_in_place() {
            return Ok(());
        }
        self.unassign();
        self.assign()
    }

    fn assign(&mut self) -> Result<()> {
        let (Fetcher { known, client, .. }, Range { topic, partition, from, .. }) = (&*self.fetcher, &self.range);
        let mut known = known.lock();
        if known.get(topic).is_none_or(|count| *count <= *partition as usize) {
            known.insert(topic.clone(), client.existing(topic)?);
        }
        drop(known);
        // Before the assignment, so that no message goes to the consumer's common queue.
        let queue = client.consumer.split_partition_queue(topic, *partition);
        let queue = queue.ok_or_else(|| Error::internal("a partition has no queue"))?;
        let assigned = list([((topic.as_str(), *partition), Offset::Offset(*from))])
            .and_then(|list| client.consumer.incremental_assign(&list));
        assigned.map_err(|error| client.observer().explain(&error))?;
        self.cursor = Some(Cursor { queue, read_to: *from, clear_to: *from, held: None });
        Ok(())
    }

    fn unassign(&mut self) {
        let Some(cursor) = self.cursor.take() else { return };
        let unassigned = list([((self.range.topic.as_str(), self.range.partition), Offset::Invalid)])
            .and_then(|list| self.fetcher.client.consumer.incremental_unassign(&list));
        // It fails only if the client has, and then so does the next assignment.
        if unassigned.is_ok() {
            while cursor.queue.poll(Duration::ZERO).is_some() {}
        }
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        let key = self.range.key();
        if !self.stays || !self.is_over() {
            self.unassign();
        }
        self.fetcher.client.drain();
        self.fetcher.client.observer().forget_trouble();
        let mut cursors = self.fetcher.cursors.lock();
        match self.cursor.take() {
            Some(cursor) => cursors.insert(key, Some(Cursor { read_to: self.range.to, ..cursor })),
            None => cursors.remove(&key),
        };
    }
}
