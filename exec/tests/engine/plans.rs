//! Which operators are chosen.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringViewArray};
use culvert_exec::{Distribution, Route};
use itertools::Itertools;

use crate::tables::{Database, Table, pool};

fn numbers(rows: i64, value: impl Fn(i64) -> i64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values((0..rows).map(value)))
}

/// Sales of 500 products by 2,000 customers, who live in 4 of 10 cities, as the 100 shops do.
fn star() -> Database {
    let scattered = |count| move |row: i64| (row * row % 1_000_003) % count;
    Database::of([
        (
            "sales",
            Table::of(vec![
                ("s_id", numbers(40_000, |row| row)),
                ("s_customer", numbers(40_000, scattered(2000))),
                ("s_product", numbers(40_000, scattered(500))),
                ("s_shop", numbers(40_000, scattered(100))),
            ]),
        ),
        ("customers", Table::of(vec![("c_id", numbers(2000, |row| row)), ("c_city", numbers(2000, scattered(4)))])),
        ("products", Table::of(vec![("p_id", numbers(500, |row| row)), ("p_brand", numbers(500, |row| row % 100))])),
        ("shops", Table::of(vec![("h_id", numbers(100, |row| row)), ("h_city", numbers(100, scattered(4)))])),
        ("cities", Table::of(vec![("t_id", numbers(10, |row| row))])),
    ])
}

/// Each join's keys, the first to run last.
async fn joins(database: &Database, sql: &str) -> Vec<String> {
    let keys = |line: &String| Some(line.strip_prefix("Join: ")?.split(" (about").next()?.to_owned());
    database.operators(sql).await.iter().filter_map(keys).collect()
}

#[tokio::test]
async fn dimensions_are_joined_first_and_the_fact_is_never_held() {
    for from in ["sales, customers, cities", "cities, sales, customers"] {
        let sql = format!("SELECT * FROM {from} WHERE s_customer = c_id AND c_city = t_id");
        let expected = ["inner, holds [c_id] and looks up [s_customer]", "inner, holds [t_id] and looks up [c_city]"];
        assert_eq!(joins(&star(), &sql).await, expected);
    }
}

#[tokio::test]
async fn the_strictest_filter_meets_the_fact_first() {
    let sql = "SELECT * FROM sales JOIN shops ON s_shop = h_id JOIN products ON s_product = p_id WHERE p_brand = 3";
    assert_eq!(joins(&star(), sql).await[1], "inner, holds [p_id] and looks up [s_product]");
}

#[tokio::test]
async fn a_join_of_many_with_many_is_put_off() {
    let sql = "SELECT * FROM customers JOIN shops ON c_city = h_city JOIN sales ON s_customer = c_id AND s_shop = h_id";
    assert!(!joins(&star(), sql).await[1].contains("city"));
}

#[tokio::test]
async fn the_smaller_side_is_held_whichever_is_kept() {
    let sql = "SELECT * FROM products LEFT JOIN sales ON s_product = p_id";
    assert_eq!(joins(&star(), sql).await, ["outer, holds [p_id] and looks up [s_product]"]);
    let sql = "SELECT * FROM products WHERE EXISTS (SELECT 1 FROM sales WHERE s_product = p_id)";
    assert_eq!(joins(&star(), sql).await, ["semi, holds [p_id] and looks up [s_product]"]);
}

#[tokio::test]
async fn a_key_that_all_branches_of_an_or_have_is_hashed() {
    let sql =
        "SELECT * FROM sales, products WHERE (s_product = p_id AND s_shop = 1) OR (s_product = p_id AND p_brand = 2)";
    assert!(joins(&star(), sql).await[0].starts_with("inner, holds [p_id] and looks up [s_product] where"));
}

#[tokio::test]
async fn the_held_keys_reach_the_scan_under_an_aggregate() {
    let (database, totals) = (star(), "SELECT s_product, count(*) FROM sales GROUP BY s_product");
    let operators =
        database.operators(&format!("SELECT * FROM products JOIN ({totals}) ON s_product = p_id AND p_id < 3")).await;
    let aggregate = operators.iter().find(|line| line.starts_with("Aggregate")).unwrap();
    assert!(aggregate.contains("output_rows=3"), "{operators:#?}");
    let hint = database.tables[0].1.hint.lock().clone();
    assert!(hint.contains(">= 0") && hint.contains("<= 2") && hint.contains(" IN "), "{hint}");
}

#[tokio::test]
async fn the_first_rows_of_each_key_are_found_without_a_sort() {
    let names = async |sql: String| {
        let operators = star().operators(&sql).await;
        operators.iter().filter_map(|line| line.split(':').next()).join(" ")
    };
    let ranked = |function, test| {
        format!(
            "SELECT * FROM (SELECT *, {function}() OVER (PARTITION BY s_shop ORDER BY s_id) n FROM sales) WHERE {test}"
        )
    };
    for test in ["n = 1", "n < 4", "3 >= n AND s_id > 5"] {
        let names = names(ranked("row_number", test)).await;
        assert!(names.contains("Top") && !names.contains("SortWithin"), "{test}: {names}");
    }
    for (function, test) in [("rank", "n = 1"), ("row_number", "n > 1"), ("row_number", "n = 1 OR s_id = 5")] {
        assert!(names(ranked(function, test)).await.contains("SortWithin"), "{function} {test}");
    }
    assert!(!names("SELECT * FROM sales ORDER BY s_shop LIMIT 3".to_owned()).await.contains("Sort"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_lies_about_its_size_is_joined_all_the_same() {
    let mut large = Table::random(1, 40_000, 100);
    large.claimed_rows = 2;
    let database = Database::of([("large", large), ("small", Table::random(2, 200, 100))]);
    let (sql, scarce) =
        ("SELECT count(large.s), sum(small.id) FROM large JOIN small ON large.id = small.k", pool(1 << 20));
    assert_eq!(joins(&database, sql).await, ["inner, holds [id] and looks up [k]"]);
    assert_eq!(database.rows(sql, &scarce).await.unwrap(), database.stock_rows(sql).await);
    assert!(scarce.spilled_bytes() > 0);
}

fn large_and(smaller: usize) -> Database {
    let table = |claimed_rows| {
        let mut table = Table::of(vec![("id", numbers(10, |row| row))]);
        table.claimed_rows = claimed_rows;
        table
    };
    Database::of([("large", table(200_000_000)), ("smaller", table(smaller))])
}

#[tokio::test]
async fn a_cluster_copies_a_join_s_smaller_side_while_that_moves_less_than_a_shuffle() {
    let is_copied = async |smaller: usize, slots: usize, broadcast_bytes: u64| {
        let distribution = Distribution { slots, task_rows: 1000, broadcast_bytes };
        large_and(smaller)
            .routes("SELECT * FROM large JOIN smaller USING (id)", distribution)
            .await
            .contains(&Route::Broadcast)
    };
    assert!(is_copied(10_000_000, 4, 1 << 30).await);
    assert!(!is_copied(10_000_000, 400, 1 << 30).await);
    assert!(!is_copied(10_000_000, 4, 1 << 20).await);
    assert!(is_copied(1_000_000, 400, 1 << 30).await);
    assert!(!is_copied(1_000_000, 400, 0).await);
}

#[tokio::test]
async fn long_texts_count_against_what_a_cluster_copies() {
    let distribution = Distribution { slots: 4, task_rows: 1000, broadcast_bytes: 1 << 30 };
    for smaller in [
        "smaller",
        "(SELECT id, upper(s) AS s FROM smaller)",
        "(SELECT id, max(s) AS s FROM smaller GROUP BY id)",
        "(SELECT id, lag(s) OVER (PARTITION BY id ORDER BY s) AS s FROM smaller)",
        "(SELECT id, '' AS s FROM smaller UNION ALL SELECT id, s FROM smaller)",
    ] {
        for (length, is_copied) in [(10, true), (500, false)] {
            let texts = StringViewArray::from_iter_values((0..1000).map(|row| format!("{row:length$}")));
            let mut table = Table::of(vec![("id", numbers(1000, |row| row)), ("s", Arc::new(texts))]);
            table.claimed_rows = 4_000_000;
            let mut database = large_and(0);
            database.tables[1].1 = Arc::new(table);
            let routes = database.routes(&format!("SELECT * FROM large JOIN {smaller} USING (id)"), distribution).await;
            assert_eq!(routes.contains(&Route::Broadcast), is_copied, "{smaller} with {length}");
        }
    }
}

#[tokio::test]
async fn rows_that_one_task_has_are_joined_there_only_with_a_small_table() {
    let query = "SELECT * FROM (SELECT id FROM large LIMIT 100000000) JOIN smaller USING (id)";
    let distribution = Distribution { slots: 4, task_rows: 1000, broadcast_bytes: 1 << 30 };
    assert_eq!(large_and(1_000_000).routes(query, distribution).await, vec![Route::Gather; 3]);
    assert!(large_and(10_000_000).routes(query, distribution).await.contains(&Route::Hash(vec![0])));
}

#[tokio::test]
async fn a_cluster_copies_small_tables_one_by_one_unless_one_filters_the_other() {
    let database = Database::of([
        ("lines", Table::of(vec![("l_order", numbers(40_000, |row| row / 4))])),
        (
            "orders",
            Table::of(vec![("o_id", numbers(10_000, |row| row)), ("o_customer", numbers(10_000, |row| row % 500))]),
        ),
        ("customers", Table::of(vec![("c_id", numbers(500, |row| row)), ("c_city", numbers(500, |row| row % 50))])),
    ]);
    let copied_to_the_lines = async |slots: usize, condition: &str| {
        let query =
            format!("SELECT * FROM lines, orders, customers WHERE l_order = o_id AND o_customer = c_id {condition}");
        let fragments =
            database.fragments(&query, Distribution { slots, task_rows: 100, broadcast_bytes: 1 << 30 }).await;
        fragments.last().unwrap().inlets.len()
    };
    assert_eq!(copied_to_the_lines(8, "").await, 2);
    assert_eq!(copied_to_the_lines(1, "").await, 1);
    assert_eq!(copied_to_the_lines(8, "AND c_city < 10").await, 1);
}
