//! Tables of the real Hive Metastore.

use std::sync::Arc;

use culvert_connector::ErrorKind::{Job, Transient};
use culvert_connector::{Result, Table as Declared};
use culvert_test_support::metastore::{Database, Format, Table};

use crate::harness::*;
use culvert_test_support::ports::DeadPort;

async fn find(database: &Database, name: &str) -> Result<Arc<dyn Declared>> {
    Ok(catalog(&database.uri, &[]).table(&database.name, name).await?.unwrap())
}

fn stored_in(table: &Table, folder: &Folder, name: &str) -> Table {
    Table { location: format!("file:{}/{name}", folder.text()), ..table.clone() }
}

fn days(folder: &Folder) -> Table {
    Table::new("days", Format::TEXT, &folder.path, "id int").partitioned_by("dt string")
}

#[tokio::test]
async fn names_resolve_in_any_case() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::with(&[("a b%41/000000_0", "1\n")]);
    let path = folder.path.join("a b%41");
    database.create_table(&Table::new("orders", Format::TEXT, &path, "id int"));
    let dead = DeadPort::take();
    let catalog = catalog(&format!("{},{}", dead.url("thrift"), database.uri), &[]);

    assert!(catalog.databases().await.unwrap().contains(&database.name));
    assert_eq!(catalog.tables(&database.name.to_uppercase()).await.unwrap(), ["orders"]);
    assert!(catalog.tables("no_such_database").await.unwrap().is_empty());
    assert!(catalog.table(&database.name, "order").await.unwrap().is_none());
    assert!(catalog.table("no_such_database", "orders").await.unwrap().is_none());

    let table = catalog.table(&database.name.to_uppercase(), "ORDERS").await.unwrap().unwrap();
    assert_eq!(all_rows(&table).await.unwrap(), ["1"]);
    assert_eq!(table.location(), path.to_str().unwrap());
}

#[tokio::test]
async fn its_location_is_that_of_the_same_folder_declared_by_path() {
    let Some(database) = Database::create() else { return };
    let (folder, other) = (Folder::new(), Folder::new());
    other.link("alias", &folder.path);
    database.create_table(&stored_in(&days(&folder), &other, "alias/"));
    assert_eq!(find(&database, "days").await.unwrap().location(), folder.ids("", &utc()).location());
}

#[tokio::test]
async fn each_partition_has_its_own_location_and_format() {
    let Some(database) = Database::create() else { return };
    let (folder, elsewhere) = (Folder::with(&[("dt=unregistered/000000_0", "9\x019\n")]), Folder::new());
    let table = Table { columns: "id int, n int".into(), ..days(&folder) };
    database.create_table(&table);
    folder.write("dt=a/000000_0", "1\x0110\n");
    database.add_partition(&stored_in(&table, &folder, "dt=a"), &["a"]);
    elsewhere.write("dt=wrong/000000_0", "2,20\n");
    let commas = stored_in(&table, &elsewhere, "dt=wrong").with_serde_parameter("field.delim", ",");
    database.add_partition(&commas, &["08:30/b"]);
    elsewhere.write_parquet("_converted/000000_0", &int_row(&[("N", 30), ("id", 3)]));
    database.add_partition(&Table { format: Format::PARQUET, ..stored_in(&table, &elsewhere, "_converted") }, &["c"]);

    let rows = all_rows(&find(&database, "days").await.unwrap()).await;
    assert_eq!(rows.unwrap(), ["1|10|a", "2|20|08:30/b", "3|30|c"]);
}

/// The expected row is the one that Spark 4 reads from the same table.
#[tokio::test]
async fn an_older_text_partition_is_read_with_the_table_s_columns() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::with(&[("dt=a/000000_0", "007,3000000000,1.26,0.1,012,extra\n")]);
    let columns = "code string, big bigint, price decimal(9,3), f double, n int, added string".into();
    let table = Table { columns, ..days(&folder) }.with_serde_parameter("field.delim", ",");
    database.create_table(&table);
    let columns = "code int, big int, price decimal(3,1), f float, n string".into();
    database.add_partition(&Table { columns, ..stored_in(&table, &folder, "dt=a") }, &["a"]);
    assert_eq!(
        all_rows(&find(&database, "days").await.unwrap()).await.unwrap(),
        ["007|3000000000|1.260|0.1|12|extra|a"]
    );
}

#[tokio::test]
async fn an_older_parquet_partition_is_read_with_the_table_s_columns() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::new();
    folder.write_parquet("dt=old/000000_0", &int_row(&[("id", 1)]));
    folder.write_parquet("dt=old/000000_0_copy_1", &int_row(&[("id", 2), ("added", 20)]));
    let table = Table { columns: "id bigint, added int".into(), format: Format::PARQUET, ..days(&folder) };
    database.create_table(&table);
    database.add_partition(&Table { columns: "id int".into(), ..stored_in(&table, &folder, "dt=old") }, &["old"]);
    assert_eq!(all_rows(&find(&database, "days").await.unwrap()).await.unwrap(), ["1|NULL|old", "2|20|old"]);
}

#[tokio::test]
async fn a_partition_that_is_ruled_out_is_neither_listed_nor_judged() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::with(&[("dt=a/000000_0", "1\n"), ("dt=b/000000_0", "2\n")]);
    let table = days(&folder);
    database.create_table(&table);
    database.add_partitions_from_folders("days");
    let avro = Format { serde: "org.apache.hadoop.hive.serde2.avro.AvroSerDe", ..Format::TEXT };
    database.add_partition(&Table { format: avro, ..stored_in(&table, &folder, "dt=c") }, &["c"]);
    database.add_partition(&Table { location: "ftp://archive/days/d".into(), ..table }, &["d"]);
    folder.forbid_listing(".");
    folder.forbid_listing("dt=b");

    let table = find(&database, "days").await.unwrap();
    assert_eq!(ids_where(&table, "dt < 'b'").await.unwrap(), ["1"]);
    assert_fails(ids_where(&table, "dt = 'b'").await, Job, &["dt=b", "trap"]);
    assert_fails(ids_where(&table, "dt = 'c'").await, Job, &["days: partition dt=c", "AvroSerDe", "not supported"]);
    assert_fails(ids_where(&table, "dt = 'd'").await, Job, &["days: partition dt=d", "`ftp:`", "not supported"]);
}

#[tokio::test]
async fn a_partition_is_ready_once_it_is_registered_and_has_its_folder() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::with(&[("dt=a/000000_0", "1\n")]);
    database.create_table(&days(&folder));
    let table = find(&database, "days").await.unwrap();
    let allowing = catalog(&database.uri, &[("allow_missing_partitions", "true")]);
    let allowing = allowing.table(&database.name, "days").await.unwrap().unwrap();

    let name = format!("{}.days", database.name);
    assert_fails(ids_where(&table, "dt = 'a'").await, Transient, &["not ready", &name, "dt=a"]);
    assert_eq!(ids_where(&allowing, "dt = 'a'").await.unwrap(), NO_ROWS);
    database.add_partitions_from_folders("days");
    assert_eq!(ids_where(&table, "dt = 'a'").await.unwrap(), ["1"]);

    std::fs::remove_dir_all(folder.path.join("dt=a")).unwrap();
    assert_fails(all_rows(&table).await, Transient, &["not ready", "dt=a", "does not exist"]);
    assert_eq!(all_rows(&allowing).await.unwrap(), NO_ROWS);
}

#[tokio::test]
async fn changes_during_a_job_never_shorten_its_rows() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::with(&[("dt=a/000000_0", "1\n"), ("dt=b/000000_0", "2\n")]);
    database.create_table(&days(&folder));
    database.add_partitions_from_folders("days");
    let table = find(&database, "days").await.unwrap();
    let opened = Opened::new(&table).await.unwrap();
    assert_eq!(opened.query("SELECT id FROM t WHERE dt = 'a'").await.unwrap(), ["1"]);

    database.drop_partition("days", &["a"]);
    assert_eq!(opened.query("SELECT id FROM t WHERE dt < 'b'").await.unwrap(), ["1"]);
    database.drop_partition("days", &["b"]);
    assert_fails(opened.query("SELECT id FROM t").await, Transient, &["partition dt=b", "dropped"]);
    database.drop_table("days");
    assert_fails(all_rows(&table).await, Transient, &["days"]);
}

#[tokio::test]
async fn what_is_not_built_is_refused_by_name() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::new();
    let plain = || Table::new("t", Format::TEXT, &folder.path, "id int");
    let spark = |provider| plain().with_parameter("spark.sql.sources.provider", provider);
    let cases = [
        (Table { table_type: "VIRTUAL_VIEW".into(), ..plain() }, "a Hive view"),
        (plain().with_parameter("storage_handler", "org.example.HBaseStorageHandler"), "HBaseStorageHandler"),
        (plain().with_parameter("table_type", "ICEBERG"), "Iceberg"),
        (spark("hudi"), "USING hudi"),
        (spark("csv"), "USING csv"),
        (spark("parquet").with_serde_parameter("modifiedAfter", "2024-01-01T00:00:00"), "modifiedAfter"),
        (Table { columns: "u uniontype<int,string>".into(), ..plain() }, "column `u`: the type UNIONTYPE"),
        (Table { location: "ftp://warehouse/t".into(), ..plain() }, "`ftp:`"),
    ];
    for (index, (table, feature)) in cases.into_iter().enumerate() {
        let name = format!("t{index}");
        database.create_table(&Table { name: name.clone(), ..table });
        assert_fails(
            find(&database, &name).await,
            Job,
            &[&format!("{}.{name}", database.name), feature, "not supported"],
        );
    }
}

#[tokio::test]
async fn a_transactional_table_is_refused() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::new();
    let mut table = Table::new("acid", Format::ORC, &folder.path, "id int").with_parameter("transactional", "true");
    table.parameters.remove("EXTERNAL");
    database.create_table(&Table { table_type: "MANAGED_TABLE".into(), bucket_column: Some("id".into()), ..table });
    assert_fails(find(&database, "acid").await, Job, &["acid", "transactional (ACID)", "not supported"]);
}

#[tokio::test]
async fn a_log_above_registered_partitions_is_noticed() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::with(&[("dt=a/000000_0", "1\n"), ("_delta_log/0.json", "{}")]);
    database.create_table(&days(&folder));
    database.add_partitions_from_folders("days");
    assert_fails(all_rows(&find(&database, "days").await.unwrap()).await, Job, &["Delta Lake", "not supported"]);
}

const SPARK_SCHEMA: [&str; 2] = [
    r#"{"type":"struct","fields":[{"name":"Dt","type":"date","nullable":true,"metadata":{}},{"name":"Id","type":"lo"#,
    r#"ng","nullable":true,"metadata":{}},{"name":"Tags","type":{"type":"map","keyType":"string","valueType":
    {"type":"array","elementType":"decimal(9,2)","containsNull":true},"valueContainsNull":true},"metadata":{}}]}"#,
];

/// As Spark stores a table that Hive cannot read.
fn spark_table(folder: &Folder) -> Table {
    Table::new("spark", Format::TEXT, &folder.path.with_file_name("spark-__PLACEHOLDER__"), "col array<string>")
        .with_serde_parameter("path", &format!("file:{}", folder.text()))
        .with_parameter("spark.sql.sources.provider", "PARQUET")
        .with_parameter("spark.sql.sources.schema.numParts", "2")
        .with_parameter("spark.sql.sources.schema.part.0", SPARK_SCHEMA[0])
        .with_parameter("spark.sql.sources.schema.part.1", SPARK_SCHEMA[1])
        .with_parameter("spark.sql.sources.schema.numPartCols", "1")
        .with_parameter("spark.sql.sources.schema.partCol.0", "Dt")
}

#[tokio::test]
async fn a_spark_table_has_its_schema_and_path_in_its_properties() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::new();
    folder.write_parquet("Dt=2024-01-01/part-0.parquet", &int_row(&[("Id", 1)]));
    folder.write_parquet("Dt=2024-01-02/part-0.parquet", &int_row(&[("Id", 2)]));
    database.create_table(&spark_table(&folder));
    let table = find(&database, "spark").await.unwrap();
    assert_eq!(table.location(), folder.text());
    assert_eq!(columns_of(&table).await, "Id BIGINT, Tags MAP<STRING,ARRAY<DECIMAL(9,2)>>, Dt DATE");
    assert_eq!(all_rows(&table).await.unwrap(), ["1|NULL|2024-01-01", "2|NULL|2024-01-02"]);

    database.drop_table("spark");
    let tracked =
        spark_table(&folder).partitioned_by("dt date").with_parameter("spark.sql.partitionProvider", "catalog");
    database.create_table(&tracked);
    database.add_partition(&stored_in(&tracked, &folder, "Dt=2024-01-02"), &["2024-01-02"]);
    assert_eq!(all_rows(&find(&database, "spark").await.unwrap()).await.unwrap(), ["2|NULL|2024-01-02"]);
}

#[tokio::test]
async fn a_spark_schema_that_cannot_be_honoured_is_an_error() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::new();
    let with_default = r#"ng","metadata":{"EXISTS_DEFAULT":"5"}}]}"#;
    let cases = [
        ("spark.sql.sources.schema.numParts", "3", "`part.2` is missing"),
        ("spark.sql.sources.schema.part.1", "ng", "not JSON"),
        ("spark.sql.sources.schema.part.1", with_default, "column `Id`: a column's DEFAULT is not supported"),
    ];
    for (key, value, cause) in cases {
        database.create_table(&spark_table(&folder).with_parameter(key, value));
        assert_fails(find(&database, "spark").await, Job, &[".spark", cause]);
        database.drop_table("spark");
    }
}

#[tokio::test]
async fn spark_s_copy_of_a_hive_schema_gives_the_case_of_names_until_it_is_stale() {
    let Some(database) = Database::create() else { return };
    let folder = Folder::new();
    let schema = r#"{"type":"struct","fields":[{"name":"ShopId","type":"integer"}]}"#;
    for (name, columns, expected) in
        [("same", "shopid int", "ShopId INT"), ("altered", "shopid bigint", "shopid BIGINT")]
    {
        let table = Table::new(name, Format::TEXT, &folder.path, columns);
        database.create_table(&table.with_parameter("spark.sql.sources.schema", schema));
        assert_eq!(columns_of(&find(&database, name).await.unwrap()).await, expected);
    }
}
