//! Positions, and the ranges between them. Every call that takes an inspector blocks.

use std::collections::{BTreeMap, HashSet};

use culvert_connector::{Error, Result};
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use crate::client::{Inspector, Partition};

/// The number of partitions of each topic.
pub type Counts = BTreeMap<String, usize>;

/// A topic and one of its partitions.
pub type Key = (String, i32);

/// Leaves room for this many rows in each range's places.
const PLACE_BITS: u32 = 40;

/// A position's detail, and so a stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Offsets {
    /// Of the next message of each partition, by topic.
    offsets: BTreeMap<String, Vec<i64>>,
    /// Where the partitions began that the position before this one did not have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    joined: BTreeMap<String, BTreeMap<String, i64>>,
}

/// A split's detail.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Range {
    pub topic: String,
    pub partition: i32,
    pub from: i64,
    pub to: i64,
    /// Of its first row among the changes.
    pub place: i64,
    /// How many partitions share the memory for what is fetched ahead.
    pub among: usize,
    /// The next range is likely to start where it ends.
    pub goes_on: bool,
}

impl Range {
    pub fn key(&self) -> Key {
        (self.topic.clone(), self.partition)
    }

    pub fn partition_name(&self) -> String {
        name((&self.topic, self.partition))
    }
}

fn name((topic, partition): Partition<'_>) -> String {
    format!("topic `{topic}`, partition {partition}")
}

pub fn partitions(counts: &Counts) -> Vec<Partition<'_>> {
    counts.iter().flat_map(|(topic, count)| (0..*count as i32).map(|partition| (topic.as_str(), partition))).collect()
}

pub fn gone(message: String) -> Error {
    Error::job(message).with_help("to go on without them, start a new run, with a `start_mode` that says where")
}

/// Fails unless a partition with these edges can be read from `offset` on.
pub fn check_held(partition: Partition<'_>, offset: i64, (beginning, end): (i64, i64)) -> Result<()> {
    let fault = if offset < beginning {
        format!("the messages from offset {offset} to {} have expired or been deleted unread", beginning - 1)
    } else if offset > end {
        format!("it ends at offset {end}, before {offset}; the topic may have been truncated or made anew")
    } else {
        return Ok(());
    };
    Err(gone(fault).context(name(partition)))
}

impl Offsets {
    /// `partitions` are in order.
    pub fn new(partitions: &[Partition<'_>], offsets: impl IntoIterator<Item = i64>) -> Self {
        let mut all = Self::default();
        for ((topic, _), offset) in partitions.iter().zip(offsets) {
            all.offsets.entry((*topic).to_owned()).or_default().push(offset);
        }
        all
    }

    pub fn iter(&self) -> impl Iterator<Item = (Partition<'_>, i64)> {
        self.offsets.iter().flat_map(|(topic, all)| (0..).zip(all).map(|(at, offset)| ((topic.as_str(), at), *offset)))
    }

    fn get(&self, (topic, partition): Partition<'_>) -> Option<i64> {
        self.offsets.get(topic)?.get(partition as usize).copied()
    }

    /// Fails if it has a partition that the cluster no longer has.
    pub fn check_among(&self, counts: &Counts) -> Result<()> {
        for (topic, offsets) in &self.offsets {
            match counts.get(topic) {
                None => return Err(gone(format!("the topic `{topic}` is gone, and may have had unread messages"))),
                Some(count) if *count < offsets.len() => {
                    let had = offsets.len();
                    return Err(gone(format!(
                        "the topic `{topic}` had {had} partitions, and is made anew with {count}"
                    )));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// About `budget` messages further, and the partitions in which that leaves any. `None` if nothing has come.
    ///
    /// Each partition gets a share by its backlog, so that they all reach their ends together.
    pub fn advance(&self, inspector: &Inspector, counts: &Counts, budget: u64) -> Result<Option<(Self, HashSet<Key>)>> {
        let all = partitions(counts);
        let ends = inspector.ends(&all)?;
        let moved =
            izip!(&all, &ends).filter(|(it, end)| self.get(**it) != Some(**end)).map(|(it, _)| *it).collect_vec();
        if moved.is_empty() {
            return Ok(None);
        }
        let beginnings: BTreeMap<_, _> = moved.iter().copied().zip(inspector.beginnings(&moved)?).collect();
        let (mut stretches, mut joined) = (Vec::new(), BTreeMap::<String, BTreeMap<_, _>>::new());
        for (&partition, &end) in izip!(&all, &ends) {
            let beginning = beginnings.get(&partition).copied().unwrap_or(end);
            let from = self.get(partition).unwrap_or_else(|| {
                joined.entry(partition.0.to_owned()).or_default().insert(partition.1.to_string(), beginning);
                beginning
            });
            // The beginning was asked for later, and may have passed the end since.
            check_held(partition, from, (beginning, end.max(beginning)))?;
            stretches.push((from, (end - from).max(0) as u128));
        }
        let (backlog, budget) = (stretches.iter().map(|(_, length)| length).sum::<u128>(), u128::from(budget.max(1)));
        let share = |length: u128| if backlog > budget { (length * budget).div_ceil(backlog) } else { length };
        let behind = izip!(&all, &stretches).filter(|(_, (_, length))| share(*length) < *length);
        let behind = behind.map(|(&(topic, partition), _)| (topic.to_owned(), partition)).collect();
        let to = stretches.iter().map(|&(from, length)| from + share(length) as i64);
        Ok(Some((Self { joined, ..Self::new(&all, to) }, behind)))
    }

    pub fn ranges_to(&self, to: &Self, goes_on: bool) -> Result<Vec<Range>> {
        let (among, mut ranges) = (to.iter().count(), Vec::new());
        for ((topic, partition), end) in to.iter() {
            let joined = || to.joined.get(topic)?.get(&partition.to_string()).copied();
            let from = self.get((topic, partition)).or_else(joined);
            let from = from.ok_or_else(|| Error::internal("two positions do not follow each other"))?;
            if from < end {
                let place = (ranges.len() as i64) << PLACE_BITS;
                ranges.push(Range { topic: topic.to_owned(), partition, from, to: end, place, among, goes_on });
            }
        }
        Ok(ranges)
    }
}
