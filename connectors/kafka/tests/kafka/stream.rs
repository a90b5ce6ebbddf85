//! Topics as a stream reads them.

use std::sync::Arc;

use culvert_connector::{Budget, ErrorKind, Position, Result, Source, Unbounded};
use futures::StreamExt;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use crate::rig::*;
use culvert_test_support::kafka::{PATIENCE, unique};

const ALL: Budget = Budget { rows: u64::MAX, bytes: u64::MAX };

struct Stream {
    source: Arc<dyn Source>,
    at: Position,
    is_behind: bool,
}

impl Stream {
    async fn start(rig: &Rig, topic: &str, options: Options<'_>) -> Self {
        let source = rig.declare(topic, "id INT", options).unwrap().source().await.unwrap();
        let at = source.unbounded().unwrap().start().await.unwrap();
        Self { source, at, is_behind: false }
    }

    fn side(&self) -> &dyn Unbounded {
        self.source.unbounded().unwrap()
    }

    async fn step(&mut self, rows: u64) -> Result<Vec<String>> {
        let advance = self.side().advance(&self.at, Budget { rows, ..ALL }).await?;
        let found = self.between(&self.at, &advance.to).await?;
        // As a journal keeps it.
        (self.at, self.is_behind) = (serde_json::from_str(&serde_json::to_string(&advance.to)?)?, advance.is_behind);
        Ok(found)
    }

    async fn between(&self, from: &Position, to: &Position) -> Result<Vec<String>> {
        read(&self.source, &self.side().splits(from, to).await?, &counters(&self.source)).await
    }
}

#[tokio::test]
async fn a_backlog_is_worked_off_in_steps_over_all_partitions() {
    let rig = Rig::new();
    let topic = rig.broker.create_topic("t", 4);
    for (partition, own) in [0..12, 100..106, 200..201].into_iter().enumerate() {
        rig.broker.produce(&topic, partition as i32, ids(own));
    }
    let mut stream = Stream::start(&rig, &topic, &[]).await;
    assert_eq!((stream.step(6).await.unwrap(), stream.is_behind), (numbers([0, 1, 2, 3, 100, 101, 200]), true));
    assert_eq!((stream.step(6).await.unwrap(), stream.is_behind), (numbers([4, 5, 6, 7, 102, 103]), true));
    assert_eq!((stream.step(6).await.unwrap(), stream.is_behind), (numbers([8, 9, 10, 11, 104, 105]), false));
    let idle = stream.side().advance(&stream.at, ALL).await.unwrap();
    assert_eq!((&idle.to, idle.is_behind), (&stream.at, false));
    for id in 300..320 {
        rig.broker.produce(&topic, id as i32 % 4, ids(id..id + 1));
        assert_eq!(stream.step(6).await.unwrap(), numbers([id]));
    }
    rig.broker.produce(&topic, 0, ids(400..410));
    let small = stream.side().advance(&stream.at, Budget { bytes: 30, ..ALL }).await.unwrap();
    assert_eq!(stream.between(&stream.at, &small.to).await.unwrap(), numbers(400..403));
}

#[tokio::test]
async fn a_range_is_the_same_whenever_and_by_whomever_it_is_read() {
    let rig = Rig::new();
    let topic = rig.topic_of(ids(0..60));
    let mut stream = Stream::start(&rig, &topic, &[]).await;
    let first = stream.at.clone();
    stream.step(20).await.unwrap();
    assert_eq!(stream.between(&first, &stream.at).await.unwrap(), numbers(0..20));
    let other = Stream::start(&rig, &topic, &[("start_mode", "latest")]).await;
    assert_eq!(other.between(&first, &stream.at).await.unwrap(), numbers(0..20));

    // One checkpoint drops its read early, and the next never starts it.
    let second = stream.side().advance(&stream.at, Budget { rows: 20, ..ALL }).await.unwrap().to;
    let splits = stream.side().splits(&stream.at, &second).await.unwrap();
    let request = request(&stream.source, vec![0], &counters(&stream.source));
    let batch = stream.source.read(&splits[0], &request).await.unwrap().next().await.unwrap().unwrap();
    assert_eq!(lines(&[batch]), numbers(20..23));
    stream.at = second;
    assert_eq!(stream.step(5).await.unwrap(), numbers(40..45));
    stream.at = stream.side().advance(&stream.at, Budget { rows: 5, ..ALL }).await.unwrap().to;
    assert_eq!(stream.step(100).await.unwrap(), numbers(50..60));
}

#[tokio::test]
async fn a_range_may_end_in_or_hold_only_transaction_markers() {
    let rig = Rig::new();
    let topic = rig.broker.create_topic("t", 1);
    let producer: BaseProducer = rig.broker.config().set("transactional.id", unique("x")).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let commit = |values: Vec<String>| {
        producer.begin_transaction().unwrap();
        values.iter().for_each(|value| producer.send(BaseRecord::<(), _>::to(&topic).payload(value)).unwrap());
        producer.commit_transaction(PATIENCE).unwrap();
        // A real broker writes the marker after it has answered.
        while rig.broker.consume_texts(&topic).last() != values.last() {}
    };
    commit(ids(0..2));
    assert_eq!(rig.read(&topic, "id INT", &[UNCHECKED]).await.unwrap(), numbers(0..2));
    let mut stream = Stream::start(&rig, &topic, &[UNCHECKED]).await;
    assert_eq!((stream.step(2).await.unwrap(), stream.is_behind), (numbers(0..2), true));
    assert_eq!((stream.step(2).await.unwrap(), stream.is_behind), (numbers([]), false));
    commit(ids(2..4));
    commit(ids(4..6));
    // The first of these ends with a marker, and learns that from the second's message.
    assert_eq!(stream.step(3).await.unwrap(), numbers(2..4));
    assert_eq!(stream.step(3).await.unwrap(), numbers(4..6));
    assert_eq!(stream.at, Position::try_new(&json!({"offsets": {&topic: [9]}})).unwrap());
}

#[tokio::test]
async fn a_partition_that_is_not_read_does_not_hold_the_others_up() {
    const MESSAGES: usize = 4000;
    let rig = Rig::new();
    let topic = rig.broker.create_topic("t", 3);
    (0..3).for_each(|partition| rig.broker.produce(&topic, partition, ids(0..MESSAGES)));
    // The queues are full long before a range's end.
    let mut stream = Stream::start(&rig, &topic, &[("kafka.queued.min.messages", "10")]).await;
    for step in 0..8 {
        (0..3).for_each(|partition| rig.broker.produce(&topic, partition, ids(MESSAGES + step..MESSAGES + step + 1)));
    }
    let mut found = Vec::new();
    while found.is_empty() || stream.is_behind {
        found.extend(stream.step(999).await.unwrap());
    }
    found.sort_by_key(|id| id.parse::<usize>().unwrap());
    assert_eq!(found, numbers((0..MESSAGES + 8).flat_map(|id| [id; 3])));
}

#[tokio::test]
async fn bursts_and_trickles_take_turns_without_a_gap_or_a_repeat() {
    // Among so many partitions, a queue holds about 800 messages.
    let rig = Rig::new();
    let topic = rig.broker.create_topic("t", 200);
    let (mut stream, mut next) = (Stream::start(&rig, &topic, &[]).await, 0);
    for count in [3, 2, 3200, 1, 1, 900, 900, 5, 2100, 4] {
        let sent = next..next + count;
        rig.broker.produce(&topic, 7, ids(sent.clone()));
        let mut found = stream.step(1000).await.unwrap();
        while stream.is_behind {
            found.extend(stream.step(1000).await.unwrap());
        }
        assert_eq!(found, numbers(sent));
        next += count;
    }
}

#[tokio::test]
async fn a_damaged_batch_is_not_skipped() {
    let rig = Rig::mock();
    let topic = rig.broker.create_topic("t", 1);
    // The mock's transaction markers fail their check.
    rig.write(&topic, &[("semantics", "EXACTLY_ONCE")], "id INT", json!([[0]])).await.unwrap();
    let found = Stream::start(&rig, &topic, &[("format_error_handle_way", "skip")]).await.step(10).await;
    assert_fails(found, ErrorKind::Transient, &["partition 0: offset 1", "CRC32C"]);
}

#[tokio::test]
async fn new_partitions_and_topics_are_read_from_their_beginning() {
    let (rig, stem) = (Rig::new(), unique("p"));
    let options = [("pattern", "true"), ("start_mode", "latest"), ("partition-discovery.interval-millis", "0.001")];
    let mut stream = Stream::start(&rig, &format!("{stem}.*"), &options).await;
    assert_eq!(stream.step(10).await.unwrap(), numbers([]));
    for (id, name) in ["b", "a"].into_iter().enumerate() {
        let topic = rig.broker.create_topic(&format!("{stem}{name}"), 2);
        rig.broker.produce(&topic, 1, ids(id..id + 1));
        assert_eq!(stream.step(10).await.unwrap(), numbers([id]));
    }

    // The mock cannot add partitions, so this position is from when the topic had one.
    let topic = rig.broker.create_topic("t", 2);
    (0..2).for_each(|partition| rig.broker.produce(&topic, partition, ids(0..2)));
    let mut stream = Stream::start(&rig, &topic, &[]).await;
    stream.at = Position::try_new(&json!({"offsets": {&topic: [1]}})).unwrap();
    assert_eq!(stream.step(10).await.unwrap(), numbers([1, 0, 1]));
}

#[tokio::test]
async fn a_partition_goes_on_where_it_was_when_many_more_are_found() {
    let (rig, stem) = (Rig::new(), unique("p"));
    let options = [("pattern", "true"), ("partition-discovery.interval-millis", "0.001")];
    let first = rig.broker.create_topic(&format!("{stem}a"), 1);
    let mut stream = Stream::start(&rig, &format!("{stem}.*"), &options).await;
    rig.broker.produce(&first, 0, ids(0..6));
    for start in [0, 2] {
        assert_eq!(stream.step(2).await.unwrap(), numbers(start..start + 2));
    }
    let many = rig.broker.create_topic(&format!("{stem}b"), 100);
    rig.broker.produce(&many, 99, ids(6..8));
    assert_eq!(stream.step(10).await.unwrap(), numbers(4..8));
    rig.broker.produce(&first, 0, ids(8..9));
    assert_eq!(stream.step(10).await.unwrap(), numbers([8]));
}

#[tokio::test]
async fn messages_that_are_gone_are_an_error() {
    let rig = Rig::mock();
    let topic = rig.topic_of(ids(0..3));
    let mut stream = Stream::start(&rig, &topic, &[]).await;
    let (start, fixed) = (stream.at.clone(), stream.side().advance(&stream.at, ALL).await.unwrap().to);
    for (offsets, piece) in [
        (json!({&topic: [4]}), "ends at offset 3, before 4"),
        (json!({&topic: [0, 0]}), "had 2 partitions"),
        (json!({&topic: [0], "other": [0]}), "`other` is gone"),
    ] {
        stream.at = Position::try_new(&json!({"offsets": offsets})).unwrap();
        assert_refused(stream.step(10).await, &[piece]);
    }
    // The mock keeps 5 MiB.
    (0..8).for_each(|_| rig.broker.produce(&topic, 0, [format!(r#"{{"id":9,"x":"{}"}}"#, "x".repeat(900_000))]));
    stream.at = start.clone();
    assert_refused(stream.step(10).await, &["partition 0: the messages from offset 0 to", "expired"]);
    assert_refused(stream.between(&start, &fixed).await, &["partition 0: the messages from offset 0", "expired"]);

    let pattern = [("pattern", "true")];
    let mut joining = Stream::start(&rig, &topic, &pattern).await;
    joining.at = Position::try_new(&json!({"offsets": {}})).unwrap();
    assert_eq!(joining.step(100).await.unwrap(), numbers([9; 5]));
}

#[tokio::test]
async fn the_group_gets_the_published_offsets_and_a_new_stream_starts_there() {
    let (rig, group) = (Rig::new(), unique("g"));
    let topic = rig.topic_of(ids(0..5));
    for (reports, wanted) in [("false", None), ("true", Some(3))] {
        let options = [("consumer.group", group.as_str()), ("commit_on_checkpoint", reports)];
        let mut stream = Stream::start(&rig, &topic, &options).await;
        assert_eq!(stream.step(3).await.unwrap(), numbers(0..3));
        stream.side().published(&stream.at).await.unwrap();
        drop(stream);
        assert_eq!(rig.broker.group_offset(&group, &topic, 0), wanted);
    }
    assert_eq!(rig.read(&topic, "id INT", &[("kafka.group.id", &group)]).await.unwrap(), numbers(3..5));
    assert_eq!(rig.broker.group_offset(&group, &topic, 0), Some(3));
    assert_refused(Stream::start(&rig, &topic, &[("endingTimestamp", "1")]).await.step(1).await, &["has no end"]);
}
