//! What is Doris' own: one request in two phases, its types, and its partitions.

use culvert_connector::conformance::{batch, fresh_attempt};
use culvert_connector::{CommitOutcome, Committed, ErrorKind, Key, RowKind, TakesChanges, WriteMode};
use culvert_test_support::starrocks::{PASSWORD, StarRocks};
use serde_json::json;

use crate::rig::{PLAIN, Reader, Run, assert_fails, assert_tidy, columns, declaration, lines, named, numbered};
use crate::seatunnel::{apply, run, upstream};

const KEYED: &str = "CREATE TABLE t (id INT NOT NULL, v VARCHAR(20)) UNIQUE KEY(id) DISTRIBUTED BY HASH(id)";

fn table(server: &StarRocks, columns: &str, partitioning: &str) {
    server.sql("DROP TABLE IF EXISTS t");
    server.sql(&format!("CREATE TABLE t (id INT, {columns}) DUPLICATE KEY(id) {partitioning} DISTRIBUTED BY HASH(id)"));
}

#[tokio::test]
async fn all_rows_go_in_one_request_straight_to_a_be() {
    let Some(server) = StarRocks::doris_stand_in() else { return };
    server.sql(PLAIN);
    server.configure(json!({"follower": true}));
    let run = Run::with(&server, WriteMode::Append, &[("sink.buffer-size", "100"), ("sink.enable-2pc", "false")]);
    let staged = run.stage(&numbered(0..1000)).await.unwrap();
    assert_eq!((server.rows("t").len(), server.open_labels()), (0, vec![format!("{}_0", run.key)]));
    run.finish(&staged).await.unwrap();
    run.attempt(&numbered(0..1000)).await.unwrap();
    assert_eq!(server.rows("t"), lines(0..1000));
    let with_body: Vec<_> = server.log().into_iter().filter(|entry| entry["body_bytes"].as_u64() > Some(0)).collect();
    assert_eq!((with_body.len(), &with_body[0]["node"]), (1, &json!("be")));
}

#[tokio::test]
async fn deletes_delete_whatever_the_options_say() {
    use RowKind::{Delete, Insert, UpdateAfter};
    let Some(server) = StarRocks::start_doris() else { return };
    server.sql(KEYED);
    for options in [json!({}), json!({"sink.enable-delete": false, "doris.config": {"format": "json"}})] {
        run(&server, upstream(), json!({"data_save_mode": "DROP_DATA"})).await.attempt(&numbered(0..3)).await.unwrap();
        let run = run(&server, upstream(), options).await;
        assert_eq!(run.table.layout().await.unwrap().takes_changes, TakesChanges::LastOfEachKey);
        apply(&run, &[(Delete, 0, "v0"), (UpdateAfter, 1, "new"), (Insert, 7, "v7")]).await.unwrap();
        assert_eq!(server.rows("t"), ["1|new", "2|v2", "7|v7"]);
    }
    let empty_only = run(&server, upstream(), json!({"data_save_mode": "ERROR_WHEN_DATA_EXISTS"})).await;
    assert_fails(empty_only.attempt(&numbered(0..1)).await, ErrorKind::Job, "holds rows");
}

#[tokio::test]
async fn a_sequence_column_chooses_the_row() {
    let Some(server) = StarRocks::start_doris() else { return };
    server.sql(&format!("{KEYED} PROPERTIES ('function_column.sequence_col' = 'v')"));
    let run = run(&server, upstream(), json!({})).await;
    assert!(run.table.layout().await.unwrap().has_merge_rule);
    assert_fails(apply(&run, &[(RowKind::Delete, 1, "")]).await, ErrorKind::Job, "sequence column");
    run.write(json!([[1, "b"], [1, "c"], [1, "a"]])).await.unwrap();
    assert_eq!(server.rows("t"), ["1|c"]);
}

#[tokio::test]
async fn creates_tables_whose_keys_doris_takes() {
    let Some(server) = StarRocks::start_doris() else { return };
    let typed = columns(&[("name", "STRING"), ("at", "TIMESTAMP_NTZ"), ("note", "STRING")]);
    let rows = batch(&typed, [json!(["\u{feff}a", "2024-01-01T00:00:00.000007", "x"])]).unwrap();
    let template = "CREATE TABLE `${database}`.`${table}` (${rowtype_duplicate_key}, ${rowtype_fields}) \
                    DUPLICATE KEY (${rowtype_duplicate_key}) DISTRIBUTED BY HASH (${rowtype_duplicate_key})";
    for options in [&[][..], &[("primary_keys", "name")], &[("save_mode_create_template", template)]] {
        Run::with(&server, WriteMode::Append, options).attempt(&rows).await.unwrap();
        assert_eq!(server.rows("t"), ["\u{feff}a|2024-01-01 00:00:00.000007|x"]);
        let types: Vec<_> =
            server.sql("DESC t").into_iter().map(|row| row[1].clone().unwrap().to_lowercase()).collect();
        assert_eq!(types, ["varchar(65532)", "datetime(6)", "text"]);
        server.sql("DROP TABLE t");
    }
    let mut keyed = upstream();
    keyed.primary_key = Some(Key { name: "pk".to_owned(), columns: vec!["id".to_owned()] });
    for ids in [0..3, 1..2] {
        let recreating = run(&server, keyed.clone(), json!({"schema_save_mode": "RECREATE_SCHEMA"})).await;
        recreating.attempt(&numbered(ids.clone())).await.unwrap();
        assert_eq!(server.rows("t"), lines(ids));
    }
    assert_eq!(Reader::open(&server, &[]).await.unwrap().provider.source().primary_key(), ["id"]);
}

#[tokio::test]
async fn a_value_arrives_unchanged_or_is_refused() {
    let Some(server) = StarRocks::doris_stand_in() else { return };
    table(&server, "at DATETIME(3), j JSON, a ARRAY<STRING>, twice INT AS id * 2", "");
    let kept = json!([[1, "2024-01-01T00:00:00.123", "\"123\"", ["it's", "null"]], [2, null, "null", null]]);
    Run::append(&server).write(kept).await.unwrap();
    let rows = server.rows("t");
    assert_eq!(rows, [r#"1|2024-01-01 00:00:00.123000|"123"|["it's","null"]|2"#, "2|NULL|null|NULL|4"]);
    for (row, words) in [
        (json!([3, "2024-01-01T00:00:00.1234"]), "column `at` (DATETIME(3)): a value has more digits of a second"),
        (json!([3, null, null, ["a\nb"]]), "Doris would change it: '[a\\nb]'"),
        (json!([3, null, null, ["'a'"]]), "column `a`"),
    ] {
        assert_fails(Run::append(&server).write(json!([row])).await, ErrorKind::Job, words);
    }
    assert_eq!(server.rows("t"), rows);
    assert_tidy(&server, &["t"]);
}

#[tokio::test]
async fn a_load_that_fails_leaves_nothing() {
    let Some(server) = StarRocks::doris_stand_in() else { return };
    server.sql(PLAIN);
    for (fault, kind, words) in [
        (json!({"op": "load", "kind": "cut_body"}), ErrorKind::Transient, "no reply from Doris"),
        (json!({"op": "load", "kind": "drop_after"}), ErrorKind::Transient, "no reply from Doris"),
        (json!({"op": "load", "kind": "http_500"}), ErrorKind::Transient, "HTTP 500"),
        (json!({"op": "load", "kind": "hang_after"}), ErrorKind::Transient, "neither taken rows nor answered"),
        (json!({"op": "load", "kind": "short_count"}), ErrorKind::Job, "3 rows were sent, and Doris took 2"),
    ] {
        let patience = if fault["kind"] == "hang_after" { "2" } else { "60" };
        server.fault(fault);
        let run = Run::with(&server, WriteMode::Append, &[("publish_timeout_sec", patience)]);
        assert_fails(run.attempt(&numbered(0..3)).await, kind, words);
        assert_tidy(&server, &["t"]);
    }
    server.configure(json!({"load_max_bytes": 5}));
    assert_fails(Run::append(&server).attempt(&numbered(0..3)).await, ErrorKind::Job, "body exceed max size");
    assert_eq!(server.rows("t"), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_load_never_passes_for_a_whole_one() {
    let Some(server) = StarRocks::doris_stand_in() else { return };
    server.sql(PLAIN);
    let (run, rows) = (Run::with(&server, WriteMode::Append, &[("sink.buffer-size", "1")]), numbered(0..3));
    let load = run.open(fresh_attempt(&run.key), &rows).await.unwrap();
    load.sink.begin(&load.attempt).await.unwrap();
    load.sink.writer(&load.attempt, 0).await.unwrap().write(load.bind(&rows).unwrap()).await.unwrap();
    server.wait_until("rows have arrived", |server| server.labels().iter().any(|label| label.bytes > 0));
    drop(load);
    server.wait_until("the load has ended", |server| server.labels()[0].state != "PREPARE");
    assert_eq!(server.labels()[0].state, "ABORTED");
}

#[tokio::test]
async fn a_commit_outlasts_lost_replies_and_slow_publishing() {
    let Some(server) = StarRocks::doris_stand_in() else { return };
    server.sql(PLAIN);
    for (id, fault) in (0..).zip([
        json!({"op": "commit", "kind": "drop_after"}),
        json!({"op": "commit", "kind": "drop_before"}),
        json!({"op": "commit", "kind": "publish_timeout", "seconds": 0.2}),
        json!({"op": "commit", "kind": "error", "status": "ANALYSIS_ERROR", "message": "get tableList write lock timeout"}),
    ]) {
        server.fault(fault);
        Run::append(&server).attempt(&numbered([id])).await.unwrap();
        assert_eq!(server.rows("t"), lines(0..=id));
    }
    assert_eq!(server.faults_fired(), 4);
}

#[tokio::test]
async fn an_expired_transaction_is_lost_and_a_forgotten_one_in_doubt() {
    let Some(server) = StarRocks::doris_stand_in() else { return };
    server.sql(PLAIN);
    let run = Run::append(&server);
    let expired = run.stage(&numbered([1])).await.unwrap();
    server.advance_clock(3601);
    assert!(matches!(run.commit(&expired).await.unwrap(), CommitOutcome::Lost(cause) if cause.is_transient()));

    // Once its label is forgotten, another attempt takes it. The first decision must not commit those rows.
    server.evict_labels();
    run.stage(&numbered([2])).await.unwrap();
    assert!(matches!(run.commit(&expired).await.unwrap(), CommitOutcome::Lost(_)));
    assert_eq!(server.rows("t"), [""; 0]);

    let staged = run.stage(&numbered([3])).await.unwrap();
    run.finish(&staged).await.unwrap();
    server.evict_labels();
    assert!(
        matches!(run.commit(&staged).await.unwrap(), CommitOutcome::Unknown(why) if why.contains("Doris has forgotten"))
    );
    assert_eq!(server.rows("t"), lines([3]));
}

#[tokio::test]
async fn a_run_with_no_rows_is_remembered() {
    let Some(server) = StarRocks::start_doris() else { return };
    server.sql(PLAIN);
    server.sql("INSERT INTO t VALUES (1, 'v1')");
    for (mode, rows) in [(WriteMode::Append, 1), (WriteMode::ReplaceAll, 0)] {
        let run = Run::with(&server, mode, &[]);
        run.attempt(&numbered([])).await.unwrap();
        assert_eq!((run.has_committed().await.unwrap(), server.rows("t").len()), (Committed::Yes, rows));
    }
}

#[tokio::test]
async fn an_overwrite_replaces_only_partitions_that_it_can_tell() {
    let Some(server) = StarRocks::start_doris() else { return };
    let dynamic = || Run::with(&server, WriteMode::ReplaceWritten, &[]);
    table(&server, "k VARCHAR(9)", "AUTO PARTITION BY LIST (k) ()");
    server.sql("INSERT INTO t VALUES (1, NULL), (2, 'NULL'), (3, 'a, b')");
    dynamic().write(json!([[4, null], [5, "a, b"], [6, "new"]])).await.unwrap();
    assert_eq!(server.rows("t"), ["2|NULL", "4|NULL", "5|a, b", "6|new"]);

    let listed = "PARTITION a VALUES IN (NULL), PARTITION b VALUES IN ('NULL'), PARTITION c VALUES IN ('x', 'y')";
    table(&server, "k VARCHAR(9)", &format!("PARTITION BY LIST (k) ({listed})"));
    server.sql("INSERT INTO t VALUES (1, NULL), (2, 'NULL'), (3, 'y')");
    assert_fails(dynamic().write(json!([[4, null]])).await, ErrorKind::Job, "cannot be told from another");
    assert_fails(dynamic().write(json!([[4, "x"]])).await, ErrorKind::Job, "`c` holds other values too");
    assert_fails(Run::append(&server).write(json!([[4, "z"]])).await, ErrorKind::Job, "out of partition ranges");
    assert_eq!(server.rows("t").len(), 3);

    table(&server, "dt DATETIME NOT NULL", "AUTO PARTITION BY RANGE (date_trunc(dt, 'month')) ()");
    server.sql("INSERT INTO t VALUES (1, '2024-01-05'), (2, '2024-02-05')");
    let one_day = WriteMode::ReplaceMatching(vec![named("dt", "TIMESTAMP_NTZ", Some("2024-01-05"))]);
    let rows = json!([[3, "2024-02-07T00:00:00"], [4, "2024-03-01T00:00:00"]]);
    assert_fails(Run::with(&server, one_day, &[]).write(rows.clone()).await, ErrorKind::Job, "a whole month");
    Run::with(&server, WriteMode::ReplaceWritten, &[("replace_whole_partitions", "true")]).write(rows).await.unwrap();
    assert_eq!(server.query("SELECT id FROM t"), ["1", "3", "4"]);
    assert_eq!(server.tables(), ["t"]);
}

#[tokio::test]
async fn an_overwrite_whose_swap_is_lost_is_in_doubt() {
    let Some(server) = StarRocks::doris_stand_in() else { return };
    table(&server, "k INT", "AUTO PARTITION BY LIST (k) ()");
    server.sql("INSERT INTO t VALUES (1, 1)");
    server.fault(json!({"op": "sql", "regex": "^INSERT OVERWRITE", "kind": "lost_swap"}));
    let run = Run::with(&server, WriteMode::ReplaceAll, &[("publish_timeout_sec", "1")]);
    assert_fails(run.write(json!([[2, 2]])).await, ErrorKind::InDoubt, "no partition has been replaced");
    assert_eq!(server.rows("t"), ["1|1"]);
}

#[tokio::test]
async fn the_password_in_a_redirect_is_never_shown() {
    let Some(server) = StarRocks::doris_stand_in() else { return };
    server.sql(PLAIN);
    let backend = format!("localhost:{}", server.backend_port());
    server.configure(json!({"be_address": backend}));
    let refused =
        Run::with(&server, WriteMode::Append, &[("redirect_hosts", "127.0.0.1")]).attempt(&numbered([1])).await;
    assert!(!format!("{refused:?}").contains(PASSWORD));
    assert_fails(refused, ErrorKind::Job, &format!("redirected to {backend}, which is not among `redirect_hosts`"));

    let wrong = declaration(&server, "t", &[("password", "not the one")]);
    assert_fails(Run::declared(&wrong, WriteMode::Append).has_committed().await, ErrorKind::Job, "Access denied");
}
