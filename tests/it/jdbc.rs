//! Whole jobs on MySQL, PostgreSQL and SQLite.

use culvert_test_support::databases::{Database, Kind};
use culvert_test_support::ports::DeadPort;

use crate::cluster::both_ways;
use crate::harness::{Ended, Sandbox};

const PEOPLE: &str = "CREATE TABLE people (id int NOT NULL PRIMARY KEY, name varchar(9));
    INSERT INTO people VALUES (1, 'Ada'), (2, '李')";
const OLD: [&str; 2] = ["1|Ada", "2|李"];

fn declared(database: &Database, table: &str) -> String {
    format!("CREATE TABLE {table} USING jdbc OPTIONS (url '{}', dbtable '{table}');", database.url)
}

fn conf(job: &str) -> Ended {
    let sandbox = Sandbox::new();
    sandbox.write("job.conf", job);
    sandbox.culvert("run job.conf")
}

/// A job from a FakeSource of `id` and `name`, each of whose rows is a kind and its fields.
fn changes(database: &Database, rows: &[(&str, &str)], sink: &str) -> Ended {
    let rows: Vec<_> = rows.iter().map(|(kind, fields)| format!("{{ kind = {kind}, fields = [{fields}] }}")).collect();
    conf(&format!(
        r#"source {{ FakeSource {{ schema {{ fields {{ id = int, name = string }} }}, rows = [{}] }} }}
           sink {{ Jdbc {{ url = "{}", driver = "any.Driver", {sink} }} }}"#,
        rows.join(", "),
        database.url
    ))
}

#[test]
fn the_example_upserts() {
    both_ways(|sandbox| {
        let count = || {
            let query = "SET jdbc.url = jdbc:sqlite:out/sales.db; SELECT count(*) AS n, count(DISTINCT dt) AS days FROM city_sales";
            sandbox.command("shell --format csv -e").args([query]).run().succeeds().stdout
        };
        sandbox.culvert("run examples/city_sales_sqlite.sql -i dt=2024-03-01").succeeds();
        let first = count();
        sandbox.culvert("run examples/city_sales_sqlite.sql -i dt=2024-03-01").succeeds();
        assert!(first.ends_with(",1\n") && count() == first, "{first}");
    });
}

#[test]
fn a_script_joins_three_databases_and_creates_its_targets() {
    let databases: Vec<_> = Database::each().collect();
    let mut job = "SET spark.sql.session.timeZone = Asia/Shanghai;".to_owned();
    for (index, database) in databases.iter().enumerate() {
        database.sql(&PEOPLE.replace("people", &format!("in{index}")));
        job += &(declared(database, &format!("in{index}")) + &declared(database, &format!("out{index}")));
    }
    let joins: String = (1..databases.len()).map(|index| format!(" JOIN in{index} USING (id, name)")).collect();
    job += &format!(
        "CREATE TEMPORARY VIEW v AS SELECT id, name, id > 1 AS is_late, 1.50 AS amount,
           TIMESTAMP '2024-03-01 08:00:00' AS seen
         FROM in0 {joins} WHERE id IN (SELECT id FROM in0 WHERE name = '李');"
    );
    job.extend((0..databases.len()).map(|index| format!("INSERT INTO out{index} SELECT * FROM v;")));
    let sandbox = Sandbox::with_job(&job);
    sandbox.culvert("check job.sql").succeeds();
    assert!(databases.iter().all(|database| database.tables().len() == 1));
    for _ in 0..2 {
        sandbox.culvert("run job.sql").succeeds();
    }
    for (index, database) in databases.iter().enumerate() {
        let row = match database.kind {
            Kind::MySql => "2|李|1|1.50|2024-03-01 00:00:00.000000",
            Kind::Postgres => "2|李|t|1.50|2024-03-01 00:00:00+00",
            Kind::Sqlite => "2|李|1|1.5|2024-03-01 00:00:00+00:00",
        };
        assert_eq!(database.rows(&format!("SELECT * FROM out{index}")), [row; 2]);
        assert_eq!(database.staging(), [""; 0]);
    }
}

#[test]
fn a_table_is_overwritten_from_itself_or_left_as_it_was() {
    for database in Database::each() {
        database.sql(PEOPLE);
        let run = |statement: &str| Sandbox::new().run(&(declared(&database, "people") + statement));
        run("INSERT OVERWRITE people SELECT * FROM people WHERE id < 0").exits(1).says("would erase all rows");
        run("INSERT OVERWRITE people VALUES (3, 'c'), (NULL, 'd')").exits(1).says("people");
        run("INSERT OVERWRITE people SELECT 7, name FROM people").exits(1).says("refused the rows");
        assert_eq!(database.rows("SELECT * FROM people"), OLD);
        run("ASSERT EXISTS (SELECT 1 FROM people WHERE id > 0) AS 'empty';
             INSERT OVERWRITE people SELECT a.id + b.id * 10, a.name FROM people a JOIN people b ON a.id <= b.id")
        .succeeds();
        assert_eq!(database.rows("SELECT * FROM people"), ["11|Ada", "21|Ada", "22|李"]);
        assert_eq!(database.staging(), [""; 0]);
        database.sql("DROP TABLE people");
    }
}

#[test]
fn an_overwrite_from_itself_does_not_erase_what_has_come_since_it_read() {
    for database in Database::each() {
        database.sql(PEOPLE);
        if database.kind == Kind::Sqlite {
            database.sql("PRAGMA journal_mode = WAL");
        }
        let job = declared(&database, "people") + "INSERT OVERWRITE people SELECT id + 10, name FROM people";
        let sandbox = Sandbox::with_job(&job);
        let frozen = sandbox.command("run job.sql").freeze_at("jdbc.after_load");
        database.sql("UPDATE people SET name = 'Bo' WHERE id = 2");
        frozen.resume().succeeds();
        assert_eq!(database.rows("SELECT * FROM people"), ["11|Ada", "12|Bo"]);
    }
}

#[test]
fn changes_are_applied_by_key() {
    let rows = [
        ("INSERT", "3, c"),
        ("UPDATE_BEFORE", "1, Ada"),
        ("UPDATE_AFTER", "4, Ada"),
        ("DELETE", "2, null"),
        ("DELETE", "3, c"),
        ("INSERT", "3, again"),
        ("INSERT", "5, e"),
        ("DELETE", "5, e"),
    ];
    for database in Database::each() {
        database.sql(PEOPLE);
        changes(&database, &rows, "generate_sink_sql = true, table = people, primary_keys = [id]").succeeds();
        assert_eq!(database.rows("SELECT * FROM people"), ["3|again", "4|Ada"]);
    }
}

/// SeaTunnel inserts them.
#[test]
fn a_delete_is_never_inserted() {
    let Some(database) = Database::create(Kind::Postgres) else { return };
    database.sql("CREATE TABLE people (id int, name text)");
    for sink in [r#"query = "insert into people values (?, ?)""#, "table = people, use_copy_statement = true"] {
        changes(&database, &[("DELETE", "1, a")], sink).exits(1).says("a delete or an update");
        changes(&database, &[("INSERT", "1, a"), ("INSERT", "2, b"), ("DELETE", "1, a")], sink).succeeds();
    }
    assert_eq!(database.rows("SELECT * FROM people"), ["2|b", "2|b"]);
}

#[test]
fn a_list_of_tables_is_copied_with_its_keys() {
    let (Some(from), Some(to)) = (Database::create(Kind::MySql), Database::create(Kind::Postgres)) else { return };
    from.sql(&format!(
        "{PEOPLE}; CREATE TABLE flags (id int, flag tinyint(1)); INSERT INTO flags VALUES (1, 5), (9, 0)"
    ));
    let job = format!(
        r#"source {{ Jdbc {{
             url = "{}", where_condition = "where id < 5", split.size = 1, fetch_size = 9
             properties {{ useSSL = false }}
             table_list = [{{ table_path = "{name}.people" }},
                           {{ table_path = "{name}.flags", query = "select * from flags" }}]
           }} }}
           sink {{ Jdbc {{ url = "{}", generate_sink_sql = true, table = "ods_${{table_name}}"
                         is_exactly_once = true }} }}"#,
        from.url,
        to.url,
        name = from.name
    );
    conf(&job).succeeds().never_says("unknown");
    from.sql("UPDATE people SET name = 'Bo' WHERE id = 2");
    conf(&job).succeeds();
    assert_eq!(to.rows("SELECT * FROM ods_people"), ["1|Ada", "2|Bo"]);
    assert_eq!(to.rows("SELECT * FROM ods_flags"), ["1|5", "1|5"]);
}

#[test]
fn a_database_is_a_catalog() {
    for database in Database::each() {
        let mixed = if database.kind == Kind::MySql { "Mixed" } else { "\"Mixed\"" };
        database.sql(&format!("{PEOPLE}; CREATE TABLE {mixed} (n int); INSERT INTO {mixed} VALUES (7)"));
        let (sandbox, set) = (Sandbox::new(), format!("SET jdbc.url = {};", database.url));
        let ask = |sql: &str| sandbox.command("shell --format csv -e").args([format!("{set} {sql}").as_str()]).run();
        let name = if database.kind == Kind::Sqlite { "main" } else { &database.name };
        sandbox.run(&format!("{set} INSERT INTO people SELECT n, 'new' FROM {name}.mixed")).succeeds();
        ask("SHOW DATABASES").succeeds().says(name);
        ask("SHOW TABLES").succeeds().says("people").says("Mixed").never_says("culvert_commits");
        assert_eq!(ask("SELECT name FROM PEOPLE WHERE id = 7").succeeds().stdout, "name\nnew\n");
        ask("SELECT * FROM peeple").exits(1).says("people");
        sandbox.run(&format!("{set} DROP TABLE people")).exits(1).says("is not supported");
    }
}

#[test]
fn a_server_that_is_away_asks_for_a_retry_and_no_password_shows() {
    let dead = DeadPort::take();
    let address = dead.address;
    for scheme in ["mysql", "postgresql"] {
        let table = format!(
            "CREATE TABLE t USING jdbc OPTIONS (url 'jdbc:{scheme}://{address}/d?password=hunter2', dbtable 't');"
        );
        let sandbox = Sandbox::with_job(&format!("{table} INSERT INTO t VALUES (1)"));
        sandbox
            .command("run job.sql")
            .env("CULVERT_LOG", "debug")
            .run()
            .exits(75)
            .says("cannot connect to")
            .never_says("hunter2");
    }
}
