//! The three forms, variables, `env`, and `seatunnel.sh`'s flags.

use culvert_test_support::ports::DeadPort;
use culvert_test_support::starrocks::StarRocks;

use super::{PEOPLE, parquet};
use crate::harness::Sandbox;

fn people_into(sink: &str) -> String {
    format!("source {{ FakeSource {{ {PEOPLE} }} }}\nsink {{ {sink} }}")
}

#[test]
fn the_three_forms_mean_the_same() {
    let hocon = format!(
        "env {{ job.mode = BATCH }}\nsource {{ FakeSource {{ result_table_name = people\n{PEOPLE} }} }}
         transform {{ Sql {{ source_table_name = people, result_table_name = few
           query = \"select id + 1 as n, name from people where name <> 'it''s;'\" }} }}
         sink {{ LocalFile {{ source_table_name = few\n{} }} }}",
        parquet("out")
    );
    let json = r#"{"env": {"job.mode": "BATCH"},
        "source": [{"plugin_name": "fakesource", "plugin_output": "people", "schema": {"fields": {"id": "int", "name": "string"}},
          "rows": [{"kind": "INSERT", "fields": [1, "Ada"]}, {"kind": "INSERT", "fields": [2, "\u674e"]}]}],
        "transform": [{"plugin_name": "Sql", "plugin_input": ["people"], "plugin_output": "few",
          "query": "select id + 1 as n, name from people"}],
        "sink": [{"plugin_name": "LocalFile", "plugin_input": "few", "path": "out", "file_format_type": "parquet"}]}"#;
    let sql = r#"/* config
        env { job.mode = BATCH }
        */
        -- A sink may be declared after its use; and the last statement needs no semicolon.
        CREATE TABLE people WITH ('connector' = 'FakeSource', 'type' = 'source',
          'schema' = '{ fields { id = int, name = string } }',
          'rows' = '[{ kind = INSERT, fields = [1, Ada] }, { kind = INSERT, fields = [2, "李"] }]');
        CREATE TABLE few AS SELECT * FROM people WHERE name <> 'it''s;';
        INSERT INTO files SELECT id + 1 AS n, name FROM few;
        CREATE TABLE files WITH ('connector' = 'LocalFile', 'type' = 'sink', 'path' = 'out', 'file_format_type' = 'parquet')"#;
    let windows = format!("\u{feff}{}", hocon.replace('\n', "\r\n"));
    for (name, text) in [("a.conf", &*hocon), ("a.json", json), ("a.sql", sql), ("A.CONF", &windows)] {
        let sandbox = Sandbox::new();
        sandbox.write(name, text);
        sandbox.culvert(&format!("run {name}")).succeeds();
        assert_eq!(sandbox.rows("out"), ["2|Ada", "3|李"], "{name}");
    }
}

#[test]
fn an_error_is_underlined_in_each_form() {
    let sandbox = Sandbox::new();
    let with_query = |query| format!("{}\ntransform {{ Sql {{ query = \"{query}\" }} }}", people_into("Console {}"));
    sandbox.conf(&with_query("select nme from people"), "").exits(1).says("job.conf:4:").says("`name`");
    sandbox.conf(&people_into("Consol {}"), "").exits(1).underlines("Consol").says("`console`");
    sandbox.conf(&people_into("Console { log.print.data = perhaps }"), "").exits(1).underlines("perhaps");
    sandbox
        .conf("source { FakeSource { schema { fields { a = integr } } } }\nsink { Console {} }", "")
        .exits(1)
        .underlines("integr");
    sandbox.conf("source { FakeSource {} }", "").exits(1).says("the job has no sink");
    sandbox.write("job.json", "{\"source\": [{\"row.num\": 1}], \"sink\": []}");
    sandbox.culvert("run job.json").exits(1).says("lacks its `plugin_name`").says("job.json:1:");
    let sql = "CREATE TABLE s WITH ('connector'='FakeSource', 'type'='source', 'schema'='{fields{a=int}}');
               CREATE TABLE k WITH ('connector'='Console', 'type'='sink');
               INSERT INTO kk SELECT s;";
    sandbox.run(sql).exits(1).underlines("kk");
    sandbox.run(&sql.replace("kk SELECT s", "k SELECT b FROM s")).exits(1).underlines("b");
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let console = people_into("Console {}");
    let jobs = [
        (people_into("Redis { host = localhost }"), "the sink `Redis` is not supported"),
        (console.replace("FakeSource", "MySQL-CDC"), "the source `MySQL-CDC` is not supported"),
        (format!("{console}\ntransform {{ DynamicCompile {{}} }}"), "`DynamicCompile` is not supported"),
        (format!("{console}\ntransform {{ LLM {{}} }}"), "`LLM` is not supported"),
        (format!("{console}\nenv {{ job {{ mode = ENDLESS }} }}"), "expected one of BATCH, STREAMING"),
        (console.replace("id = int", "id = float_vector"), "float_vector"),
    ];
    for (job, message) in jobs {
        sandbox.conf(&job, "").exits(1).says(message);
    }
}

#[test]
fn an_unknown_option_warns_and_other_engines_settings_pass() {
    let env = "env { spark.executor.memory = 1g, execution.parallelism = 3, checkpoint.interval = 1000 }";
    let job = format!("{env}\n{}", people_into("Console { log.print.dat = false }"));
    let ended = Sandbox::new().conf(&job, "").succeeds().says("did you mean `log.print.data`");
    assert_eq!(ended.printed().len(), 2);
}

#[test]
fn variables_are_filled_within_quotes_and_outside() {
    let sandbox = Sandbox::new();
    let job = format!(
        r#"{}
        transform {{ Sql {{ query = "select "${{columns}}" from t where name = '${{name:Ada}}' or id = ${{id:0}}" }} }}"#,
        people_into("Console {}")
    );
    let printed = |arguments| sandbox.conf(&job, arguments).succeeds().printed();
    assert_eq!(printed("-i columns=id"), ["default.default.default INSERT : 1"]);
    assert_eq!(printed("-i columns=name,id,name=李"), ["default.default.default INSERT : 李, 2"]);
    assert_eq!(printed("-i columns=id -i name=x'or'1'='1"), [""; 0]);
    let from_environment = sandbox.command("run job.conf -i columns=id").env("columns", "name").run().succeeds();
    let from_environment = from_environment.says("`${columns}` is the environment's");
    assert_eq!(from_environment.printed(), ["default.default.default INSERT : Ada"]);

    sandbox.conf(&job, "").exits(1).underlines("${columns}");
    sandbox.conf(&job.replace(":Ada", ""), "-i columns=id").exits(1).says("the variable `name` is not set");
    sandbox.conf(&job, "-i columns=id -i table_name=t").exits(2).says("cannot set `table_name`");

    let listed = format!("{}\ntransform {{ Filter {{ fields = ${{kept}} }} }}", people_into("Console {}"));
    assert_eq!(sandbox.conf(&listed, "-i kept=[name,id]").printed()[0], "default.default.default INSERT : Ada, 1");
}

#[test]
fn takes_the_flags_of_seatunnel_sh() {
    let sandbox = Sandbox::new();
    sandbox.write("job.conf", people_into(&format!("LocalFile {{ {} }}", parquet("${folder}"))));
    sandbox.culvert("--config job.conf -i folder=out -n nightly -m local --check").succeeds();
    assert_eq!(sandbox.rows("out"), [""; 0]);
    for _ in 0..2 {
        sandbox.culvert("-e local -n nightly --set-job-id 7 --variable folder=out -c job.conf").succeeds();
        assert_eq!(sandbox.rows("out"), ["1|Ada", "2|李"]);
    }
    sandbox.culvert("runs list").succeeds().says("nightly");
    sandbox.culvert("--config job.conf --check").exits(1).says("`folder` is not set");
    sandbox.culvert("--config job.conf -m yarn").exits(2).says("`local`, or `cluster`");
    sandbox.culvert("--config missing.conf").exits(2);
    sandbox.culvert("--encrypt").exits(2).says("--encrypt is not supported");
}

#[test]
fn a_variable_with_a_secret_s_name_is_masked_wherever_it_comes_from() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job.conf",
        r#"source { FakeSource { row.num = 1, schema { fields { id = int } } } }
           transform { Sql { query = "select cast(concat('"${API_TOKEN}"', id) as int) x from a" } }
           sink { Console {} }"#,
    );
    let from_environment = sandbox.command("run job.conf --log trace").env("API_TOKEN", "hunter");
    for run in [from_environment, sandbox.command("run job.conf --log trace -i other=1,API_TOKEN=hunter")] {
        run.run().exits(1).says("is not a valid INT").never_says("hunter");
    }
}

#[test]
fn decodes_secrets_and_never_shows_them() {
    let Some(server) = StarRocks::start() else { return };
    let encoded = |text: &str| base64::Engine::encode(&base64::engine::general_purpose::STANDARD, text);
    let job = |password: &str| {
        let option = |(key, value): (String, String)| match key.as_str() {
            "password" => format!("password = \"{}\"\n", encoded(password)),
            "username" => format!("username = \"{}\"\n", encoded(&value)),
            _ => format!("{key} = \"{value}\"\n"),
        };
        let options: String = server.options("people").into_iter().map(option).collect();
        format!("env {{ shade.identifier = base64 }}\n{}", people_into(&format!("StarRocks {{\n{options} }}")))
    };
    server.sql("CREATE TABLE people (id INT, name VARCHAR(9)) DUPLICATE KEY (id) DISTRIBUTED BY HASH (id)");
    let sandbox = Sandbox::new();
    sandbox
        .conf(&job("not the secret"), "--log trace")
        .exits(1)
        .never_says("not the secret")
        .never_says(&encoded("not the secret"));
    sandbox.conf(&job(&server.password), "").succeeds();
    assert_eq!(server.rows("people"), ["1|Ada", "2|李"]);
    let faulty = job("not the secret").replace("\"\npassword", "\", password").replace("\"\ndatabase", "\" : database");
    sandbox
        .conf(&faulty.replace("StarRocks {\n", "StarRock { ").replace("\"\n", "\", "), "")
        .exits(1)
        .never_says(&encoded("not the secret"));
}

#[test]
fn retries_an_error_that_may_pass_as_often_as_env_says() {
    let dead = DeadPort::take();
    let closed = dead.address;
    let job = format!(
        "env {{ job.retry.times = 2, job.retry.interval.seconds = 0 }}
         source {{ Hive {{ table_name = \"dw.t\", metastore_uri = \"thrift://{closed}\" }} }}\nsink {{ Console {{}} }}"
    );
    let ended = Sandbox::new().conf(&job, "").exits(75);
    assert_eq!(ended.stderr.matches("trying again in 0 s").count(), 2, "{}", ended.stderr);
}

#[test]
fn a_read_limit_holds_rows_back() {
    let job = "env { read_limit.rows_per_second = 2 }
               source { FakeSource { row.num = 100000, schema { fields { a = int } } } }\nsink { Console {} }";
    let sandbox = Sandbox::new();
    sandbox.write("job.conf", job);
    let running = sandbox.command("run job.conf").spawn();
    crate::harness::wait_until("a row", || {
        std::fs::read_to_string(sandbox.path("0.stdout")).unwrap().contains("rowIndex")
    });
    running.signal(rustix::process::Signal::TERM);
    assert!(running.wait().exits(143).printed().len() < 1000);
}

#[test]
fn refuses_a_job_beyond_the_limits() {
    let sandbox = Sandbox::new();
    sandbox.conf(&"# padding\n".repeat(2 << 20), "").exits(1).says("larger than 16 MiB");
    sandbox.conf(&format!("a = {}", "[".repeat(10_000)), "").exits(1).says("nested more than 64 levels");
    sandbox.conf(&people_into(&"Console {}\n".repeat(1000)), "").exits(1).says("more than 1000 plugins");
}
