//! Each operator gives DataFusion's answer, in memory and when it spills.

use itertools::Itertools;

use crate::tables::{Database, Table, ample, pool};

/// Far less than any of the tables takes.
const SCARCE: usize = 512 << 10;

fn database() -> Database {
    Database::of([
        ("a", Table::random(1, 24_000, 16_000)),
        ("b", Table::random(2, 12_000, 20_000)),
        ("small", Table::random(3, 60, 40)),
        ("none", Table::random(4, 0, 1)),
    ])
}

/// Returns whether the query spilled.
async fn agrees(database: &Database, sql: &str) -> bool {
    let is_ordered = sql.rsplit(')').next().unwrap().contains("ORDER BY");
    let arranged = |rows: Vec<String>| if is_ordered { rows } else { rows.into_iter().sorted().collect() };
    let (expected, scarce) = (arranged(database.stock_rows(sql).await), pool(SCARCE));
    for resources in [&ample(), &scarce] {
        let rows = arranged(database.rows(sql, resources).await.unwrap_or_else(|error| panic!("{sql}: {error}")));
        let differing = rows.iter().zip(&expected).find(|(row, expected)| row != expected);
        assert_eq!((differing, rows.len()), (None, expected.len()), "{sql}, spilled {}", resources.spilled_bytes());
    }
    scarce.spilled_bytes() > 0
}

async fn all_agree_and_spill(queries: impl IntoIterator<Item = impl AsRef<str>>) {
    let database = database();
    for sql in queries {
        assert!(agrees(&database, sql.as_ref()).await, "{} did not spill", sql.as_ref());
    }
}

const KINDS: [&str; 6] = ["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"];

fn joined(left: &str, kind: &str, right: &str, on: &str) -> String {
    let columns = if kind.starts_with("LEFT ") { "l.id, l.s" } else { "l.id, r.id, r.s, l.amount" };
    format!("SELECT {columns} FROM {left} l {kind} JOIN {right} r ON {on}")
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_join_on_every_kind_of_key() {
    let conditions = ["l.k = r.k", "l.s = r.s AND l.amount < r.amount", "l.k = r.k AND l.few <=> r.few"];
    let sides = [("a", "b"), ("b", "a")].into_iter().cycle();
    let cases = conditions.iter().cartesian_product(KINDS).enumerate();
    // Shifted by one for each condition, so that each kind has the smaller table on both sides.
    let cases = cases.map(|(number, case)| (case, sides.clone().nth(number + number / KINDS.len()).unwrap()));
    all_agree_and_spill(cases.map(|((on, kind), (left, right))| joined(left, kind, right, on))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_with_a_small_or_an_empty_side_and_without_keys() {
    let database = database();
    let cases = [
        ("small", "b", "l.k = r.k"),
        ("b", "small", "l.k * 1000000007 = r.k * 1000000007"),
        ("small", "small", "l.x = r.x"),
        ("small", "small", "l.k <=> r.k"),
        ("small", "small", "l.k < r.k AND l.few <> 0 AND 6 / l.few > 4"),
        ("small", "small", "array(l.k, l.few) = array(r.k, r.few)"),
        ("small", "none", "l.k = r.k"),
        ("none", "small", "l.k < r.k"),
    ];
    for ((left, right, on), kind) in cases.into_iter().cartesian_product(KINDS) {
        agrees(&database, &joined(left, kind, right, on)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_fills_both_sides_is_joined_in_parts() {
    let hot = |table, more| format!("(SELECT * FROM {table} WHERE hot <> 7 OR id % 40 = 0 {more})");
    all_agree_and_spill([
        "SELECT id, s FROM a WHERE hot IN (SELECT hot FROM b)".to_owned(),
        "SELECT id, s, EXISTS (SELECT 1 FROM a WHERE a.hot = b.hot) FROM b".to_owned(),
        "SELECT id, s FROM b WHERE k NOT IN (SELECT k FROM a WHERE k IS NOT NULL)".to_owned(),
        joined(&hot("a", ""), "FULL", &hot("b", "OR id % 4 = 0"), "l.hot = r.hot AND l.k = r.k + l.few"),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reordered_joins_and_sieves_change_no_answer() {
    let database = database();
    for sql in [
        "SELECT a.id, b.id, small.id FROM a, b, small WHERE a.k = b.k AND b.k = small.k AND small.few = 1",
        "SELECT a.id, small.id FROM a, small, b WHERE a.k = small.k AND a.hot = small.k AND b.id = small.id",
        "SELECT a.id, b.id FROM a JOIN b ON (a.k = b.k AND a.few = 1) OR (b.few = 2 AND a.k = b.k)",
        "SELECT * FROM small JOIN (SELECT s, sum(amount), count(DISTINCT few) FROM a GROUP BY s) USING (s)",
        "SELECT * FROM small JOIN (SELECT k, id FROM a UNION ALL SELECT k + 1, id FROM b) USING (k)",
        "SELECT * FROM small JOIN (SELECT k, id, rank() OVER (PARTITION BY few ORDER BY id) FROM b) USING (k)",
        "SELECT * FROM small JOIN (SELECT k, id FROM b ORDER BY id LIMIT 5000) USING (k)",
        "SELECT small.id, a.id, b.id FROM a LEFT JOIN b ON a.k = b.k JOIN small ON small.k = coalesce(b.k, a.few)",
        "SELECT small.id, t.* FROM small LEFT JOIN (SELECT a.id, b.k FROM a FULL JOIN b ON a.k = b.k) t USING (k)",
        "SELECT id FROM small WHERE amount > (SELECT avg(amount) FROM a WHERE a.k = small.k)",
    ] {
        agrees(&database, sql).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregates() {
    all_agree_and_spill([
        "SELECT k, count(*), sum(amount), min(s), max(x), avg(few), bool_or(few = 1) FROM a GROUP BY k",
        "SELECT s, few, x, count(amount), sort_array(collect_list(id)), max_by(hot, id) FROM a GROUP BY s, few, x",
        "SELECT few, count(DISTINCT s), count(DISTINCT k, hot), count(*), sum(amount), max(s) FROM a GROUP BY few",
        "SELECT count(DISTINCT s), count(k) FROM a",
        "SELECT DISTINCT array(s), named_struct('k', k) FROM a",
        "SELECT s, few, count(*) FROM b GROUP BY ROLLUP (s, few)",
        "SELECT s FROM a INTERSECT SELECT s FROM b",
    ])
    .await;
    let database = database();
    agrees(&database, "SELECT count(*), count(DISTINCT k), count(DISTINCT s), sum(amount), max(s) FROM none").await;
    agrees(&database, "SELECT k, count(*) FROM none GROUP BY k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tables_that_stop_growing_change_no_answer() {
    let database = Database::of([("big", Table::random(5, 450_000, 1 << 40))]);
    for key in ["k", "id DIV 2"] {
        let groups = format!("SELECT count(*) AS n, sum(amount) AS total, min(few) AS least FROM big GROUP BY {key}");
        let sql = format!("SELECT n, least, count(*), sum(total) FROM ({groups}) GROUP BY n, least ORDER BY n, least");
        assert_eq!(database.rows(&sql, &ample()).await.unwrap(), database.stock_rows(&sql).await, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sorts_and_top_rows() {
    let numbered =
        |over, test| format!("SELECT * FROM (SELECT *, row_number() OVER ({over}) AS n FROM a) WHERE {test}");
    all_agree_and_spill([
        "SELECT * FROM a ORDER BY s DESC NULLS FIRST, x, id".to_owned(),
        "SELECT id, map(id, array(s)), amount * 1000000000000000000BD FROM b ORDER BY few, hot DESC, id".to_owned(),
        "SELECT * FROM a ORDER BY amount DESC, id LIMIT 7000".to_owned(),
        numbered("PARTITION BY k ORDER BY amount DESC, id", "n = 1"),
        numbered("PARTITION BY hot, few ORDER BY s NULLS LAST, id DESC", "n BETWEEN 2 AND 3"),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_over_small_and_large_partitions() {
    let functions = [
        "row_number() OVER (% ORDER BY s, id)",
        "rank() OVER (% ORDER BY amount), dense_rank() OVER (% ORDER BY amount), percent_rank() OVER (% ORDER BY amount)",
        "cume_dist() OVER (% ORDER BY x DESC), sum(amount) OVER (%), max(s) OVER (%), count(*) OVER (%)",
        "sum(amount) OVER (% ORDER BY hot), avg(k) OVER (% ORDER BY hot), min(s) OVER (% ORDER BY amount DESC)",
        "lag(s) OVER (% ORDER BY id), sum(amount) OVER (% ORDER BY id), ntile(7) OVER (% ORDER BY id)",
    ];
    let partitions = ["PARTITION BY hot", "PARTITION BY few", ""];
    let query =
        |(functions, partition): (&&str, &str)| format!("SELECT id, s, {} FROM b", functions.replace('%', partition));
    all_agree_and_spill(functions.iter().cartesian_product(partitions).map(query)).await;
    let to_the_end = "ORDER BY id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING";
    all_agree_and_spill([format!("SELECT id, s, count(k) OVER (PARTITION BY amount {to_the_end}) FROM b")]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_ends_every_partition() {
    let sql = "SELECT a.id FROM a, b, a c UNION ALL SELECT id FROM b LIMIT 20000";
    assert_eq!(database().rows(sql, &ample()).await.unwrap().len(), 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_takes_the_first_rows_of_a_single_stream() {
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
    for (sql, first) in [
        (format!("{endless} SELECT i FROM n LIMIT 9"), 1),
        (format!("{endless} SELECT i + 10 FROM n WHERE i > 2 LIMIT 9 OFFSET 2"), 15),
        ("SELECT explode(array(id DIV 5000)) FROM range(1000000) WHERE id % 5000 = 0 LIMIT 9".to_owned(), 0),
    ] {
        assert!(!database().operators(&sql).await.iter().any(|operator| operator.starts_with("Deal")), "{sql}");
        let mut rows = database().rows(&sql, &ample()).await.unwrap();
        rows.sort_by_key(|row| row.parse::<i64>().unwrap());
        assert_eq!(rows, (first..first + 9).map(|row: i64| row.to_string()).collect::<Vec<_>>(), "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_error_in_any_partition_reaches_the_caller() {
    for reader in
        ["SELECT * FROM #", "SELECT max(n) FROM #", "SELECT * FROM # ORDER BY n", "SELECT * FROM # JOIN b ON n = k"]
    {
        let sql = reader.replace('#', "(SELECT 1 DIV (id - 20000) AS n FROM a UNION ALL SELECT id FROM b)");
        let error = database().rows(&sql, &ample()).await.unwrap_err();
        assert!(error.message().contains("by zero"), "{sql}: {error}");
    }
}
