//! The metastore client, against other versions of the server and against servers that fail.

use culvert_connector::ErrorKind::{Job, Transient};
use culvert_test_support::metastore::{Format, Table};
use culvert_thrift::{Kind, Message, Struct};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::harness::*;
use culvert_test_support::mock_metastore::{Mock, Reply};
use culvert_test_support::ports::DeadPort;

const ONE_TRY: (&str, &str) = ("hive.metastore.connect.retries", "1");

fn databases() -> Reply {
    Reply::Returns(vec!["db"].into())
}

fn hang_up() -> Reply {
    Reply::Bytes(Vec::new())
}

fn reply_bytes(method: &str, body: Struct) -> Vec<u8> {
    Message { kind: Kind::Reply, method: method.into(), sequence: 1, body }.encode()
}

/// The start of a reply to `get_table_req`, and then these bytes.
fn reply_with(fields: &[u8]) -> Reply {
    let mut bytes = reply_bytes("get_table_req", Struct::new());
    bytes.pop();
    Reply::Bytes([&bytes, fields].concat())
}

#[tokio::test]
async fn a_server_may_lack_either_call_for_a_table() {
    let folder = Folder::with(&[("000000_0", "1\n")]);
    let cases: [(_, &[&str]); 2] =
        [("get_table_req", &["get_table_req"]), ("get_table", &["get_table_req", "get_table"])];
    for (known, calls) in cases {
        let table = Table::new("t", Format::TEXT, &folder.path, "id int");
        let mock = Mock::start(move |Message { method, mut body, .. }| {
            let (mut name, found) = match method.as_str() {
                _ if method != known => return Reply::UnknownMethod,
                "get_table" => (body, Reply::Returns(table.to_thrift("db").into())),
                _ => (body.require(1).unwrap(), Reply::table(&table)),
            };
            let is_known = [1, 2].map(|id| name.require::<String>(id).unwrap()) == ["db", "t"];
            if is_known { found } else { Reply::Throws(2, "table not found") }
        })
        .await;
        let catalog = catalog(&mock.uri, &[]);
        assert_eq!(all_rows(&catalog.table("DB", "T").await.unwrap().unwrap()).await.unwrap(), ["1"]);
        assert_eq!(mock.methods(), calls);
        assert!(catalog.table("db", "other").await.unwrap().is_none());
    }
    let neither = Mock::always(Reply::UnknownMethod).await;
    assert_fails(catalog(&neither.uri, &[]).table("db", "t").await, Job, &["no method `get_table`"]);
}

#[tokio::test]
async fn only_the_partitions_that_a_filter_leaves_are_fetched_and_each_only_once() {
    let folder = Folder::with(&[("data/000000_0", "1\n")]);
    let table = Table::new("t", Format::TEXT, &folder.path.join("data"), "id int").partitioned_by("n int");
    let mock = Mock::start(move |mut call| match call.method.as_str() {
        "get_table_req" => Reply::table(&table),
        "get_partition_names" => Reply::Returns((0..10_000).map(|n| format!("n={n}")).collect_vec().into()),
        _ => {
            let names: Vec<String> = call.body.require(3).unwrap();
            Reply::Returns(
                names.iter().rev().map(|name| table.to_thrift_partition("db", &[&name[2..]])).collect_vec().into(),
            )
        }
    })
    .await;
    let table = catalog(&mock.uri, &[("hive.metastore.batch.retrieve.max", "2")]).table("db", "t").await;
    let opened = Opened::new(&table.unwrap().unwrap()).await.unwrap();
    assert_eq!(opened.query("SELECT n FROM t WHERE n = 9997").await.unwrap(), ["9997"]);
    assert_eq!(opened.query("SELECT n FROM t WHERE n > 9995").await.unwrap(), ["9996", "9997", "9998", "9999"]);

    assert_eq!(mock.methods()[..2], ["get_table_req", "get_partition_names"]);
    let asked = mock.calls().into_iter().skip(2).map(|mut call| call.body.require::<Vec<String>>(3).unwrap().join(" "));
    assert_eq!(asked.collect_vec(), ["n=9997", "n=9996 n=9998", "n=9999"]);
}

#[tokio::test]
async fn a_list_of_partitions_that_cannot_be_right_is_an_error() {
    let folder = Folder::new();
    let table = Reply::table(&Table::new("t", Format::TEXT, &folder.path, "id int").partitioned_by("a int, b int"));
    let cases = [
        (vec![], Transient, "dropped"),
        (vec!["a=1"], Job, "`a=1` does not fit"),
        (vec!["a=1/2"], Job, "does not fit"),
    ];
    for (names, kind, cause) in cases {
        let mock =
            Mock::in_turn(vec![table.clone(), Reply::Returns(names.into()), Reply::Throws(2, "not found")]).await;
        let table = catalog(&mock.uri, &[]).table("db", "t").await.unwrap().unwrap();
        assert_fails(all_rows(&table).await, kind, &["db.t", cause]);
    }
}

#[tokio::test]
async fn calls_go_to_the_first_server_that_answers_and_stay_there() {
    let (dead, sound) = (DeadPort::take(), Mock::always(databases()).await);
    let failing = [
        Mock::always(hang_up()).await,
        Mock::always(Reply::Bytes(b"HTTP/1.1 400 Bad Request\r\n\r\n".into())).await,
        Mock::always(Reply::Throws(1, "javax.jdo.JDODataStoreException: Communications link failure")).await,
    ];
    let uris = format!("{}, {} ,{}", dead.url("thrift"), failing.iter().map(|mock| &mock.uri).join(","), sound.uri);
    let catalog = catalog(&uris, &[ONE_TRY]);
    for _ in 0..2 {
        assert_eq!(catalog.databases().await.unwrap(), ["db"]);
    }
    assert_eq!(failing.map(|mock| mock.calls().len()), [1; 3]);
}

#[tokio::test]
async fn a_server_that_fails_during_a_job_is_replaced_or_reconnected() {
    let spare = Mock::always(Reply::Returns(vec!["spare"].into())).await;
    let dying = Mock::in_turn(vec![databases(), hang_up()]).await;
    let two = catalog(&format!("{},{}", dying.uri, spare.uri), &[ONE_TRY]);
    assert_eq!([two.databases().await.unwrap(), two.databases().await.unwrap()], [["db"], ["spare"]]);

    let restarted = Mock::in_turn(vec![databases(), hang_up(), databases()]).await;
    let one = catalog(&restarted.uri, &[ONE_TRY]);
    assert_eq!([one.databases().await.unwrap(), one.databases().await.unwrap()], [["db"], ["db"]]);
}

#[tokio::test]
async fn a_call_is_tried_three_times() {
    let recovering = Mock::in_turn(vec![hang_up(), hang_up(), databases()]).await;
    assert_eq!(catalog(&recovering.uri, &[]).databases().await.unwrap(), ["db"]);

    let (dead, closing) = (DeadPort::take(), Mock::always(hang_up()).await);
    let result = catalog(&format!("{},{}", dead.url("thrift"), closing.uri), &[]).table("db", "t").await;
    let parts =
        ["db.t: cannot reach the metastore", &dead.url("thrift"), "refused", &closing.uri, "closed the connection"];
    assert_fails(result, Transient, &parts);
    assert_eq!(closing.calls().len(), 3);
}

#[tokio::test]
async fn a_silent_server_times_out() {
    let silent = Mock::always(Reply::Silence).await;
    let result = catalog(&silent.uri, &[ONE_TRY, ("hive.metastore.client.socket.timeout", "50ms")]).databases().await;
    assert_fails(result, Transient, &[&silent.uri, "no reply to `get_all_databases` within 0.05 s"]);
}

#[tokio::test]
async fn a_refusal_is_reported_without_its_stack_trace_and_is_not_retried() {
    let cases = [
        (
            "Permission denied: user=etl\n\tat org.apache.hadoop.Checker.check(Checker.java:1)",
            "Permission denied: user=etl",
        ),
        ("Your client does not appear to support insert-only tables.", "transactional (ACID) table is not supported"),
    ];
    for (message, ending) in cases {
        let mock = Mock::always(Reply::Throws(1, message)).await;
        let error = assert_fails(catalog(&mock.uri, &[]).table("db", "t").await, Job, &["db.t"]);
        assert!(error.message().ends_with(ending), "{error}");
        assert_eq!(mock.calls().len(), 1);
    }
}

/// The server acts as libthrift 0.16's `TSaslServerTransport` does.
#[tokio::test]
async fn a_sasl_server_that_hangs_up_without_a_word_is_recognized() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let uri = format!("thrift://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            if stream.read_u8().await.unwrap() == 1 {
                stream.read_to_end(&mut Vec::new()).await.unwrap();
                stream.write_all(b"\x03\0\0\0\x1fUnsupported mechanism type NONE").await.unwrap();
            }
        }
    });
    assert_fails(catalog(&uri, &[]).databases().await, Job, &[&uri, "it asks for SASL (Kerberos)"]);
}

#[tokio::test]
async fn garbage_gives_one_clear_error() {
    let cases = [
        (Reply::Bytes(b"HTTP/1.1 400 Bad Request\r\n\r\n".into()), "does not start as a message"),
        (Reply::Bytes(b"\x04\0\0\0\x13Invalid status -128".into()), "it asks for SASL (Kerberos)"),
        (Reply::Bytes(b"\x15\x03\x03\0\x02\x02\x50".into()), "TLS, which is not supported"),
        (Reply::Bytes(reply_bytes("get_database", Struct::new())), "answers another call"),
        (reply_with(b"\x0b\0\0\x7f\xff\xff\xff"), "larger than 512 MiB"),
        (reply_with(b"\x0f\0\0\x02\x10\0\0\0"), "larger than 512 MiB"),
        (reply_with(b"\x0b\0\0\xff\xff\xff\xff"), "a length is negative"),
        (reply_with(b"\x63\0\0"), "unknown type 99"),
        (reply_with(&b"\x0c\0\0".repeat(1000)), "nested more than 64 levels"),
        (reply_with(b"\0"), "field 0 is missing"),
        (Reply::Returns("a table".into()), "expected a struct"),
        (Reply::Returns(Struct::new().with(1, Struct::new().with(8, "dt")).into()), "expected a list"),
    ];
    for (reply, cause) in cases {
        let mock = Mock::always(reply).await;
        assert_fails(catalog(&mock.uri, &[]).table("db", "t").await, Job, &["db.t", "metastore", cause]);
    }
}

#[tokio::test]
async fn a_cut_reply_is_transient_and_a_damaged_one_never_panics() {
    let folder = Folder::new();
    let table = Table::new("t", Format::TEXT, &folder.path, "id int").partitioned_by("dt string");
    let whole = reply_bytes("get_table_req", Struct::new().with(0, Struct::new().with(1, table.to_thrift("db"))));
    let fetch = async |bytes: &[u8]| {
        let mock = Mock::always(Reply::Bytes(bytes.to_vec())).await;
        catalog(&mock.uri, &[ONE_TRY]).table("db", "t").await
    };
    assert!(fetch(&whole).await.unwrap().is_some());
    for length in 0..whole.len() {
        assert_fails(fetch(&whole[..length]).await, Transient, &["closed the connection"]);
    }
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..300 {
        let mut damaged = whole.clone();
        damaged[random.random_range(0..whole.len())] = random.random();
        if let Err(error) = fetch(&damaged).await {
            assert!(error.message().starts_with("db.t: "), "{error}");
        }
    }
}
