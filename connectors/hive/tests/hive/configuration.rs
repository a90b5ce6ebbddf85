//! The settings and `hive-site.xml`. A test cannot safely change its own environment, so each case
//! with `HIVE_CONF_DIR` runs the same test again in a child process.

use std::env;

use culvert_connector::Connector;
use culvert_connector::ErrorKind::Job;
use culvert_hive::HiveConnector;
use tokio::process::Command;

use crate::harness::*;
use culvert_test_support::mock_metastore::{Mock, Reply};
use culvert_test_support::ports::DeadPort;

const JOB_URIS: &str = "CULVERT_TEST_JOB_URIS";

fn property(name: &str, value: &str) -> String {
    format!("<property>\n  <name>{name}</name>\n  <value>\n    {value}\n  </value>\n</property>\n")
}

fn site(content: &str) -> String {
    let prolog =
        "\u{feff}<?xml version=\"1.0\"?>\r\n<?xml-stylesheet href=\"configuration.xsl\"?>\r\n<!DOCTYPE configuration>";
    let password = property("javax.jdo.option.ConnectionPassword", "hunter2");
    format!("{prolog}<configuration xmlns:xi=\"http://www.w3.org/2001/XInclude\">{password}{content}</configuration>")
}

/// What the child prints, when its `HIVE_CONF_DIR` holds these files.
async fn outcome(files: &[(&str, &str)], job_uris: &str) -> String {
    let folder = Folder::with(files);
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "configuration::hive_site_xml_names_the_metastore", "--nocapture"])
        .envs([("HIVE_CONF_DIR", folder.text()), (JOB_URIS, job_uris), ("CULVERT_TEST_HOST", "127.0.0.1")])
        .output()
        .await
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && !printed.contains("hunter2"), "{printed}");
    printed
}

#[expect(clippy::print_stdout, reason = "the parent process reads it")]
async fn print_outcome(job_uris: &str) {
    let pairs = [("hive.metastore.uris", job_uris)];
    match HiveConnector.catalog(&settings(if job_uris.is_empty() { &[] } else { &pairs })).unwrap() {
        Some(catalog) => println!("{:?} from {catalog:?}", catalog.databases().await),
        None => println!("no catalog"),
    }
}

#[tokio::test]
async fn hive_site_xml_names_the_metastore() {
    if let Ok(job_uris) = env::var(JOB_URIS) {
        return print_outcome(&job_uris).await;
    }
    let (dead, mock) = (DeadPort::take(), Mock::always(Reply::Returns(vec!["db"].into())).await);
    let uris = |value: &str| property("hive.metastore.uris", value);
    let (found, sound) = (r#"Ok(["db"])"#, uris(&mock.uri));
    let port = property("port", mock.uri.rsplit(':').next().unwrap());
    let cases = [
        (uris(&format!("{},\n{}", dead.url("thrift"), mock.uri)), "", found),
        (format!("{}{sound}<!-- {} -->", uris(&dead.url("thrift")), uris(&dead.url("thrift"))), "", found),
        (uris("") + &property("metastore.thrift.uris", &mock.uri), "", found),
        (uris("thrift://${env.CULVERT_TEST_HOST}:${port}") + &port, "", found),
        ("<xi:include href=\"more.xml\"/>".to_owned(), "", found),
        (uris(&dead.url("thrift")), &mock.uri, found),
        (uris(""), "", "no catalog"),
        (uris("${nothing}"), "", "uses `${nothing}`, which is not set"),
        (uris("${hive.metastore.uris}"), "", "more than 20 substitutions"),
        (
            property("hive.metastore.sasl.enabled", "true"),
            &mock.uri,
            "needs the setting `hive.metastore.kerberos.principal`",
        ),
        ("<property>".to_owned(), "", "hive-site.xml: it is not well-formed XML"),
        ("<a>".repeat(100_000), "", "nested more than 64 levels"),
        ("<xi:include href=\"hive-site.xml\"/>".to_owned(), "", "more than 32 files"),
        ("<xi:include href=\"gone.xml\"/>".to_owned(), "", "does not exist"),
    ];
    for (content, job_uris, expected) in cases {
        let printed = outcome(&[("hive-site.xml", &site(&content)), ("more.xml", &site(&sound))], job_uris).await;
        assert!(printed.contains(expected), "`{expected}` is not in: {printed}");
    }
    assert!(outcome(&[], "").await.contains("no catalog"));
}

#[tokio::test]
async fn a_bad_setting_fails_when_a_table_is_asked_for_and_before_any_call() {
    let mock = Mock::always(Reply::Silence).await;
    let cases = [
        ("hive.metastore.uris", "127.0.0.1:1", "`127.0.0.1:1` is not of the form thrift://host:port"),
        ("hive.metastore.uris", "jdbc:hive2://127.0.0.1/;password=hunter2", "not of the form"),
        ("hive.metastore.client.socket.timeout", "soon", "expected a time"),
        ("spark.hadoop.hive.metastore.sasl.enabled", "TRUE", "needs the setting `hive.metastore.kerberos.principal`"),
        ("hive.metastore.use.SSL", "true", "TLS"),
        ("metastore.catalog.default", "spark", "a catalog other than `hive`"),
        ("hive.exec.default.partition.name", "none", "another name for the NULL partition"),
    ];
    for (key, value, cause) in cases {
        let error = assert_fails(catalog(&mock.uri, &[(key, value)]).table("db", "t").await, Job, &[cause]);
        assert!(!error.message().contains("hunter2"));
    }
    assert!(mock.calls().is_empty());
}
