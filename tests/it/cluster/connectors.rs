//! Each kind of table, written and then read by a cluster's workers.

use culvert_test_support::clickhouse::ClickHouse;
use culvert_test_support::databases::Database;
use culvert_test_support::kafka::Broker;
use culvert_test_support::metastore;
use culvert_test_support::opensearch::OpenSearch;
use culvert_test_support::s3::Bucket;
use culvert_test_support::starrocks::StarRocks;
use culvert_test_support::web::{Reply, Server};
use culvert_transforms::built_in;
use itertools::Itertools;

use super::{Cluster, DIVIDED, TASK_ENDED, event_rows, with_events};
use crate::harness::Sandbox;

/// `setup` lets a script name the table `t`, of the columns `id` and `k`, which is empty.
fn goes_there_and_back(cluster: &Cluster, setup: &str) {
    println!("{setup}");
    let sandbox = cluster.serving(with_events(&format!("{setup}; INSERT INTO t SELECT * FROM events")));
    for _ in 0..2 {
        sandbox.culvert(&format!("run job.sql {DIVIDED} --run-id night")).succeeds();
    }
    sandbox.write("back.sql", format!("{setup}; INSERT OVERWRITE DIRECTORY 'out' USING parquet SELECT id, k FROM t"));
    sandbox.culvert(&format!("run back.sql {DIVIDED}")).succeeds().says("8,000 rows");
    assert!(sandbox.rows("out") == event_rows());
}

#[test]
fn folders_and_delta_tables() {
    let cluster = Cluster::start();
    for format in ["parquet", "orc", "csv", "json", "delta"] {
        goes_there_and_back(&cluster, &format!("CREATE TABLE t (id INT, k INT) USING {format} LOCATION 't'"));
    }
}

#[test]
fn a_bucket() {
    let Some(bucket) = Bucket::create() else { return };
    let table = format!("{} CREATE TABLE t (id INT, k INT) USING parquet LOCATION '{}'", bucket.set(), bucket.url("t"));
    goes_there_and_back(&Cluster::start(), &table);
    assert_eq!(bucket.open_uploads(), [""; 0]);
}

#[test]
fn a_metastore_s_table() {
    let Some(hive) = metastore::Database::create() else { return };
    let folder = Sandbox::new();
    hive.create_table(&metastore::Table::new("t", metastore::Format::ORC, &folder.path("t"), "id int, k int"));
    let setup = format!(
        "SET hive.metastore.uris = {}; CREATE TEMPORARY VIEW events AS SELECT * FROM default.events; USE {}",
        hive.uri, hive.name
    );
    goes_there_and_back(&Cluster::start(), &setup);
}

#[test]
fn a_file_that_an_option_names_is_found_from_the_driver_s_folder() {
    let Some(hive) = metastore::Database::create() else { return };
    let cluster = Cluster::start();
    let sandbox = cluster.serving(Sandbox::new());
    hive.create_table(&metastore::Table::new("t", metastore::Format::PARQUET, &sandbox.path("t"), "id int"));
    let uris = format!("<property><name>hive.metastore.uris</name><value>{}</value></property>", hive.uri);
    sandbox.write("conf/hive-site.xml", format!("<configuration>{uris}</configuration>"));
    for option in ["hive_site_path = conf/hive-site.xml", "hive.hadoop.conf-path = conf"] {
        let source = "FakeSource { row.num = 3, schema { fields { id = int } } }";
        let sink = format!("Hive {{ table_name = \"{}.t\", {option} }}", hive.name);
        sandbox.write("job.conf", format!("source {{ {source} }}\nsink {{ {sink} }}"));
        sandbox.culvert("run job.conf").succeeds().says("3 rows");
    }
}

#[test]
fn databases() {
    let cluster = Cluster::start();
    for database in Database::each() {
        database.sql("CREATE TABLE t (id int, k int)");
        let options = format!("url '{}', dbtable 't', partitionColumn 'id', numPartitions '4'", database.url);
        goes_there_and_back(&cluster, &format!("CREATE TABLE t USING jdbc OPTIONS ({options})"));
    }
}

#[test]
fn clickhouse() {
    let Some(server) = ClickHouse::start() else { return };
    server.sql("CREATE TABLE t (id Int32, k Int32) ENGINE = MergeTree ORDER BY id");
    goes_there_and_back(
        &Cluster::start(),
        &format!("CREATE TABLE t USING clickhouse OPTIONS ({})", server.options_sql("t")),
    );
}

#[test]
fn starrocks_and_doris() {
    let cluster = Cluster::start();
    for (connector, server) in [("starrocks", StarRocks::stand_in()), ("doris", StarRocks::doris_stand_in())] {
        let Some(server) = server else { return };
        server.sql("CREATE TABLE t (id INT, k INT) DUPLICATE KEY (id) DISTRIBUTED BY HASH (id)");
        goes_there_and_back(
            &cluster,
            &format!("CREATE TABLE t USING {connector} OPTIONS ({})", server.options_sql("t")),
        );
    }
}

#[test]
fn kafka() {
    let broker = Broker::start();
    let options = format!("`bootstrap.servers` '{}', topic '{}'", broker.address(), broker.create_topic("cluster", 3));
    goes_there_and_back(&Cluster::start(), &format!("CREATE TABLE t (id INT, k INT) USING kafka OPTIONS ({options})"));
}

#[test]
fn an_index() {
    let Some(server) = OpenSearch::find() else { return };
    let options = format!("hosts '{}', index '{}'", server.url, server.index("t"));
    goes_there_and_back(
        &Cluster::start(),
        &format!("CREATE TABLE t (id INT, k INT) USING elasticsearch OPTIONS ({options})"),
    );
}

#[test]
fn a_web_service() {
    let server = Server::start(|_| Reply::ok(r#"[{"id": 7}, {"id": 9}]"#));
    let cluster = Cluster::start();
    let sandbox = cluster.serving(with_events(&format!(
        "CREATE TABLE asked (id INT) USING http OPTIONS (url '{0}'); CREATE TABLE told USING http OPTIONS (url '{0}');
         INSERT INTO told SELECT sum(e.id) AS total FROM events e JOIN asked ON e.k = asked.id",
        server.url
    )));
    sandbox.culvert(&format!("run job.sql {DIVIDED}")).succeeds();
    assert_eq!(server.requests().into_iter().map(|request| request.body).collect_vec(), ["", r#"{"total":56128}"#]);
}

#[test]
fn seatunnel_s_transforms_keep_the_order_of_changes() {
    let cluster = Cluster::start();
    let sandbox = cluster.serving(Sandbox::new());
    sandbox.write(
        "job.conf",
        r#"env { cluster.task_rows = 1 }
           source { FakeSource {
             schema { fields { id = int, name = string }, primaryKey { name = pk, columnNames = [id] } }
             rows = [{ kind = INSERT, fields = [1, "Ann Lee"] }, { kind = UPDATE_BEFORE, fields = [1, "Ann Lee"] }
                     { kind = UPDATE_AFTER, fields = [1, "Ann Orr"] }, { kind = DELETE, fields = [1, "Ann Orr"] }]
             plugin_output = a } }
           transform {
             Sql { plugin_input = a, plugin_output = b, query = "select id, upper(name) as name from dual" }
             Split { plugin_input = b, plugin_output = c, separator = " ", split_field = name, output_fields = [first, last] }
             Filter { plugin_input = c, plugin_output = d, include_fields = [id, last] }
           }
           sink { Console { plugin_input = d } }"#,
    );
    let printed = sandbox.culvert("run job.conf").succeeds().stdout;
    let rows = printed.lines().filter_map(|line| Some(line.split_once("kind=")?.1)).collect_vec();
    assert_eq!(rows, ["INSERT : 1, LEE", "UPDATE_BEFORE : 1, LEE", "UPDATE_AFTER : 1, ORR", "DELETE : 1, ORR"]);
}

#[test]
fn every_transform_runs() {
    let source = r#"FakeSource { plugin_output = t0
        schema { table = shop.people, fields { id = int, name = string, doc = string } }
        rows = [{ kind = INSERT, fields = [1, "Ann Lee", "{n: 7}"] }, { kind = INSERT, fields = [2, Bob, "{n: 0}"] }
                { kind = UPDATE_BEFORE, fields = [1, "Ann Lee", "{n: 7}"] }
                { kind = UPDATE_AFTER, fields = [1, "Ann Orr", "{n: 8}"] }, { kind = DELETE, fields = [1, "Ann Orr", "{n: 8}"] }] }"#;
    let steps = [
        "TableFilter { table_pattern = people",
        r#"TableMerge { table_match_regex = "shop.people", table = everyone"#,
        "TableRename { convert_case = UPPER",
        r#"Sql { query = "select id, upper(name) as name, doc from dual""#,
        "Copy { fields { twin = name }",
        "Replace { replace_field = twin, pattern = N, replacement = m",
        r#"Split { separator = " ", split_field = name, output_fields = [first, last]"#,
        r#"RegexExtract { source_field = twin, regex_pattern = "(m+)", output_fields = [found]"#,
        r#"JsonPath { columns = [{ src_field = doc, path = "$.n", dest_field = n, dest_type = int }]"#,
        "DataValidator { row_error_handle_way = SKIP, field_rules = [{ field_name = last, rule_type = NOT_NULL }]",
        "FilterRowKind { exclude_kinds = [UPDATE_BEFORE]",
        "Metadata { metadata_fields { Table = origin }",
        "RowKindExtractor { custom_field_name = kind",
        "Filter { exclude_fields = [doc]",
        "FieldMapper { field_mapper { kind = kind, origin = origin, id = id, last = last, found = found, n = n }",
        "FieldRename { prefix = x_",
        r#"DefineSinkType { columns = [{ column = x_last, type = "nvarchar(10)" }]"#,
    ];
    assert!(built_in().iter().all(|it| steps.iter().any(|step| step.split(' ').next() == Some(it.name()))));
    let wired = |(at, step)| format!("{step}, plugin_input = t{at}, plugin_output = t{} }}", at + 1);
    let (sink, steps) =
        (format!("Console {{ plugin_input = t{} }}", steps.len()), steps.iter().enumerate().map(wired).join("\n"));
    let cluster = Cluster::start();
    let sandbox = cluster.serving(Sandbox::new());
    sandbox.write("job.conf", format!("source {{ {source} }}\ntransform {{\n{steps}\n}}\nsink {{ {sink} }}"));
    let printed = sandbox.culvert("run job.conf -i cluster.task_rows=1").succeeds().stdout;
    let rows = printed.lines().filter_map(|line| Some(line.split_once("kind=INSERT : ")?.1)).collect_vec();
    assert_eq!(rows, ["+I, EVERYONE, 1, LEE, mm, 7", "+U, EVERYONE, 1, ORR, mm, 8", "-D, EVERYONE, 1, ORR, mm, 8"]);
    cluster.wait_for(TASK_ENDED);
}
