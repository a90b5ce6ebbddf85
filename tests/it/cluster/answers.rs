//! A cluster gives the embedded engine's answers.

use std::fs;

use culvert_test_support::skip;
use culvert_test_support::starrocks::StarRocks;
use itertools::Itertools;

use super::{Cluster, DIVIDED, with_events};
use crate::harness::{REPOSITORY, Sandbox};

/// Each has joins broadcast what they can, or shuffle all.
const JOINS: [&str; 2] = ["", "-i cluster.broadcast_size=0"];

/// Runs a job whose output is `${out}` embedded, and then in each way on the cluster. Gives the embedded rows.
fn agree(cluster: &Cluster, sandbox: &Sandbox, job: &str, folders: &[String]) -> Vec<Vec<String>> {
    let rows = |out: &str, more: &str| {
        fs::remove_dir_all(sandbox.path(out)).ok();
        let ended = sandbox.culvert(&format!("run {job} -i out={out} -i allow_empty=true {more}")).succeeds();
        ended.never_says("runs again").never_says("given up");
        folders.iter().map(|folder| sandbox.rows(&format!("{out}/{folder}"))).collect_vec()
    };
    let expected = rows("embedded", "");
    for joins in JOINS {
        let distributed = rows("distributed", &format!("--cluster {} {DIVIDED} {joins}", cluster.url));
        for (folder, rows, expected) in itertools::izip!(folders, &distributed, &expected) {
            let differing = rows.iter().zip(expected).find(|(row, expected)| row != expected);
            assert_eq!((differing, rows.len()), (None, expected.len()), "{job} {joins}: {folder}");
        }
    }
    expected
}

fn with_tpch() -> Option<Sandbox> {
    let python = std::env::var("CULVERT_TEST_PYTHON").inspect_err(|_| skip("CULVERT_TEST_PYTHON is not set")).ok()?;
    let sandbox = Sandbox::new();
    sandbox.program(&python).args([format!("{REPOSITORY}/benches/prepare").as_str(), "tpch", "0.01"]).run().succeeds();
    Some(sandbox)
}

fn benchmark(name: &str) -> String {
    format!("{REPOSITORY}/benches/{name}.sql -i data=tpch")
}

#[test]
fn the_tpch_queries() {
    let Some(sandbox) = with_tpch() else { return };
    let cluster = Cluster::start();
    let rows = |query| agree(&cluster, &sandbox, &benchmark(&format!("tpch/q{query:02}")), &[String::new()]).concat();
    assert!((1..=22).map(rows).all(|rows| !rows.is_empty()));
    cluster.workers.iter().for_each(|worker| worker.wait_for("task=1"));
}

#[test]
fn the_warehouse_jobs() {
    let (Some(sandbox), Some(server)) = (with_tpch(), StarRocks::stand_in()) else { return };
    let cluster = Cluster::start();
    let rows = |job| agree(&cluster, &sandbox, &benchmark(&format!("jobs/{job}")), &[String::new()]).concat();
    assert!(["aggregate", "latest", "orc", "text", "tiny"].map(rows).iter().all(|rows| !rows.is_empty()));
    let wide = rows("widen");

    let export = fs::read_to_string(format!("{REPOSITORY}/benches/jobs/export.sql")).unwrap();
    let options = regex::Regex::new(r"(?s)starrocks OPTIONS \(.*?\);").unwrap();
    let own = format!("starrocks OPTIONS ({});", server.options_sql("wide"));
    sandbox.write("export.sql", options.replace(&export, regex::NoExpand(&own)).as_ref());
    sandbox.culvert(&format!("run export.sql -i data=tpch --cluster {} {DIVIDED}", cluster.url)).succeeds();
    assert!(server.rows("wide") == wide);
}

#[test]
fn the_benchmarks_when_a_worker_dies_in_a_scan_a_shuffle_or_a_write() {
    let Some(sandbox) = with_tpch() else { return };
    let mut cluster = Cluster::with_survivor();
    for (name, kills) in [
        ("jobs/widen", ["worker.scan=1*off->return", "worker.shuffle=return"]),
        ("jobs/orc", ["worker.scan=return", "worker.output=return"]),
        ("jobs/aggregate", ["worker.shuffle=2*off->return", "worker.after_report=1*off->return"]),
        ("tpch/q18", ["worker.output=1*off->return", "worker.shuffle=1*off->return"]),
    ] {
        let run = format!("run {} -i allow_empty=true -i out=out", benchmark(name));
        sandbox.culvert(&run).succeeds();
        let expected = sandbox.rows("out");
        for (kill, joins) in kills.into_iter().zip(JOINS.into_iter().rev()) {
            let run = format!("{run} --cluster {} {DIVIDED} {joins}", cluster.url);
            cluster.lose_a_worker(kill, || {
                fs::remove_dir_all(sandbox.path("out")).unwrap();
                sandbox.culvert(&run).succeeds();
                assert!(!expected.is_empty() && sandbox.rows("out") == expected, "{name}: {kill}");
            });
        }
    }
}

/// `id` is unique, `s` is the text of `k`, `few` has three values, and `hot` is mostly 7. All but `id` have NULLs.
fn with_tables() -> (Sandbox, String) {
    let (sandbox, mut declared, mut filled) = (Sandbox::new(), String::new(), String::new());
    for (name, rows, keys) in [("a", 2400, 1600), ("b", 1200, 2000), ("small", 60, 40), ("none", 0, 1)] {
        declared += &format!(
            "CREATE TABLE {name} (id BIGINT, k BIGINT, s STRING, few INT, hot BIGINT, amount DECIMAL(9,2), x DOUBLE, \
             part INT) USING parquet PARTITIONED BY (part) LOCATION '{name}';"
        );
        filled += &format!(
            "INSERT INTO {name} SELECT id, some_of(id, 1, {keys}) AS k, repeat(concat('é', k), int(1 + k % 6)), \
             some_of(id, 2, 3), least(some_of(id, 3, {keys}), if(id % 4 = 0, {keys}, 7)), some_of(id, 4, 900) / 100, \
             double(array('0', '-0.0', '1.5', 'NaN', 'inf', NULL)[int(id % 6)]), id % 5 FROM range({rows});"
        );
    }
    let some_of = "CREATE TEMPORARY FUNCTION some_of(id BIGINT, seed INT, n INT) RETURNS BIGINT \
                   RETURN if(pmod(hash(seed, id), 30) = 0, NULL, pmod(hash(id, seed), n));";
    fs::create_dir_all(sandbox.path("none")).unwrap();
    sandbox.run(&format!("{some_of} {declared} {filled}")).succeeds();
    (sandbox, declared)
}

fn all_agree(queries: impl IntoIterator<Item = impl AsRef<str>>) {
    let ((sandbox, declared), cluster) = (with_tables(), Cluster::start());
    for query in queries {
        let query = query.as_ref();
        println!("{query}");
        // As one column, because a file's columns need names.
        let insert = "INSERT OVERWRITE DIRECTORY '${out}' USING parquet SELECT string(struct(*)) AS row FROM";
        sandbox.write("job.sql", format!("{declared} {insert} ({query})"));
        let rows = agree(&cluster, &sandbox, "job.sql", &[String::new()]).concat();
        assert!(query.contains("none") || !rows.is_empty());
    }
}

#[test]
fn every_kind_of_join() {
    let cases = [
        ("a", "b", "l.k = r.k"),
        ("b", "a", "l.s = r.s AND l.amount < r.amount"),
        ("small", "small", "l.x <=> r.x AND array(l.few) = array(r.few)"),
        ("small", "small", "l.k < r.k"),
        ("(SELECT max(k) AS k, 1 AS id FROM small)", "b", "l.k > r.k"),
        ("b", "none", "l.k = r.k"),
    ];
    let kinds = ["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"];
    let query = |((left, right, on), kind): ((&str, &str, &str), &str)| {
        let columns = if kind.starts_with("LEFT ") { "l.id" } else { "l.id, r.id AS other, r.s" };
        // So that a join which matches all or nothing has a row too.
        format!(
            "SELECT {columns} FROM {left} l {kind} JOIN {right} r ON {on} UNION ALL SELECT {columns} FROM a l, a r WHERE l.id = 0 AND r.id = 0"
        )
    };
    all_agree(cases.into_iter().cartesian_product(kinds).map(query));
}

#[test]
fn subqueries_and_chains_of_joins() {
    all_agree([
        "SELECT id FROM a WHERE hot IN (SELECT hot FROM b)",
        "SELECT id, EXISTS (SELECT 1 FROM a WHERE a.hot = b.hot) FROM b",
        "SELECT id FROM b WHERE k NOT IN (SELECT k FROM a WHERE k IS NOT NULL)",
        "SELECT count(*) FROM b WHERE k NOT IN (SELECT k FROM a)",
        "SELECT id FROM b WHERE k NOT IN (SELECT k FROM none)",
        "SELECT id, (k, few) NOT IN (SELECT k, few FROM small WHERE k > 0) FROM b",
        "SELECT id FROM small WHERE amount > (SELECT avg(amount) FROM a WHERE a.k = small.k)",
        "SELECT id FROM b WHERE amount > (SELECT avg(amount) FROM a)",
        "SELECT a.id, b.s, small.x FROM a, b, small WHERE a.k = b.k AND b.few = small.k",
        "SELECT * FROM small JOIN (SELECT s, sum(amount), count(DISTINCT few) FROM a GROUP BY s) USING (s)",
        "SELECT small.id, t.n FROM small JOIN (SELECT k, id AS n FROM a UNION ALL SELECT k + 1, id FROM b) t USING (k)",
        "SELECT small.id, t.n FROM small JOIN (SELECT k, id AS n FROM b ORDER BY id LIMIT 900) t USING (k)",
        "SELECT a.id, v.name FROM a RIGHT JOIN VALUES (1, 'one'), (-1, 'absent') v(k, name) ON a.few = v.k",
        "SELECT id FROM a UNION ALL SELECT -1 UNION ALL SELECT max(id) FROM b UNION ALL SELECT id FROM range(3)",
        "SELECT s FROM a INTERSECT SELECT s FROM b",
        "SELECT hot FROM a EXCEPT ALL SELECT hot FROM b",
    ]);
}

#[test]
fn aggregates_windows_and_limits() {
    all_agree([
        "SELECT k, count(*), sum(amount), min(s), max(x), avg(few), bool_or(few = 1) FROM a GROUP BY k",
        "SELECT few, x, count(amount), sort_array(collect_list(id)), max_by(hot, id) FROM a GROUP BY few, x",
        "SELECT few, count(DISTINCT s), count(DISTINCT k, hot), count(*), sum(amount) FROM a GROUP BY few",
        "SELECT few, percentile(amount, 0.5), median(k), sort_array(collect_set(hot)) FROM a GROUP BY few",
        "SELECT count(DISTINCT s), count(k), count(*) FILTER (WHERE few = 1) FROM a",
        "SELECT count(*) FROM a",
        "SELECT count(*), count(DISTINCT k), sum(amount) FROM none",
        "SELECT DISTINCT array(s), named_struct('k', k) FROM a",
        "SELECT s, few, count(*) FROM b GROUP BY ROLLUP (s, few)",
        "SELECT id, map(id, array(s)), e FROM b LATERAL VIEW OUTER explode(sequence(0, few)) t AS e",
        "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY k ORDER BY amount DESC, id) n FROM a) WHERE n <= 2",
        "SELECT id, rank() OVER (PARTITION BY hot ORDER BY amount), sum(amount) OVER (PARTITION BY x) FROM b",
        "SELECT id, lag(s) OVER (ORDER BY id), count(*) OVER (), ntile(7) OVER (PARTITION BY few ORDER BY id) FROM b",
        "SELECT * FROM a ORDER BY amount DESC, id LIMIT 700 OFFSET 5",
        "SELECT count(*) FROM (SELECT id FROM a LIMIT 2000)",
        "SELECT count(*) FROM (SELECT id FROM a UNION ALL SELECT id FROM b OFFSET 100)",
        "SELECT count(DISTINCT u), count(DISTINCT t), count(DISTINCT r) FROM (SELECT uuid() u, now() t, rand() r FROM a)",
        "SELECT DISTINCT from_unixtime(few), current_timezone() FROM small",
        "WITH t AS (SELECT id, k FROM a) SELECT count(*) FROM t WHERE id IN (SELECT k FROM t)",
    ]);
}

#[test]
fn row_ids_do_not_repeat() {
    let id = "monotonically_increasing_id()";
    let counted = |rows: &str| format!("SELECT count(*), count(DISTINCT n), max(n) FROM ({rows})");
    all_agree([
        counted(&format!("SELECT {id} AS n FROM a")),
        counted(&format!("SELECT {id} AS n FROM a WHERE few = 1 GROUP BY k")),
        counted(&format!("SELECT {id} AS n FROM a JOIN b USING (k)")),
        format!("SELECT count(*) FROM a WHERE {id} < 100"),
        format!("SELECT sum(n) FROM (SELECT {id} AS n FROM a)"),
    ]);
}

#[test]
fn the_local_time_zone_is_the_driver_s() {
    let cluster = Cluster::start();
    for setting in ["SET TIME ZONE LOCAL", "SET TIME ZONE '+01:00'; RESET spark.sql.session.timeZone"] {
        let insert = "INSERT OVERWRITE DIRECTORY 'out' USING parquet SELECT from_unixtime(id) AS t FROM events";
        let sandbox = cluster.serving(with_events(&format!("{setting}; {insert} WHERE id = 0")));
        sandbox.command(&format!("run job.sql {DIVIDED}")).env("TZ", "Asia/Tokyo").run().succeeds();
        assert_eq!(sandbox.rows("out"), ["1970-01-01 09:00:00"], "{setting}");
    }
}

#[test]
fn a_sorted_result_is_written_in_its_order() {
    let cluster = Cluster::start();
    let job = "INSERT OVERWRITE DIRECTORY 'out' USING csv SELECT id FROM events ORDER BY id DESC";
    let sandbox = cluster.serving(with_events(job));
    sandbox.culvert(&format!("run job.sql {DIVIDED}")).succeeds();
    let files = sandbox.files("out").into_iter().filter(|file| file.ends_with(".csv"));
    let text = files.map(|file| fs::read_to_string(sandbox.path("out").join(file)).unwrap()).join("");
    assert!(text.lines().eq((0..super::EVENT_COUNT).rev().map(|id| id.to_string())));
}

#[test]
fn a_view_with_several_readers_gives_each_the_same_rows() {
    let cluster = Cluster::start();
    let sandbox = cluster.serving(with_events(
        "CREATE TEMPORARY VIEW drawn AS SELECT id, uuid() AS lot FROM events;
         ASSERT (SELECT count(DISTINCT lot) FROM drawn) = ${lots} AS 'lots are missing';
         INSERT OVERWRITE DIRECTORY 'first' USING parquet SELECT * FROM drawn;
         INSERT OVERWRITE DIRECTORY 'second' USING parquet SELECT * FROM drawn;",
    ));
    sandbox.culvert(&format!("run job.sql {DIVIDED} -i lots=1")).exits(1).says("lots are missing");
    assert_eq!(sandbox.rows("first"), [""; 0]);
    sandbox.culvert(&format!("run job.sql {DIVIDED} -i lots=8000")).succeeds();
    assert!(sandbox.rows("first").len() == 8000 && sandbox.rows("first") == sandbox.rows("second"));
}

#[test]
fn a_fault_in_the_data_is_told_as_it_is_embedded() {
    let cluster = Cluster::start();
    let job = "INSERT OVERWRITE DIRECTORY 'out' USING parquet SELECT 1 DIV (id - 7000) AS n FROM events";
    let sandbox = cluster.serving(with_events(job));
    sandbox.culvert(&format!("run job.sql {DIVIDED}")).exits(1).says("by zero").never_says("runs again");
    assert_eq!((sandbox.files("out"), sandbox.staged_files()), (vec![], vec![]));
}
