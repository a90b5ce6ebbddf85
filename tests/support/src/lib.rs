//! Servers and helpers that the tests of several crates share.

pub mod clickhouse;
pub mod databases;
pub mod delta;
pub mod iotdb;
pub mod kafka;
pub mod metastore;
pub mod mock_metastore;
pub mod opensearch;
pub mod ports;
pub mod proxy;
pub mod relay;
pub mod s3;
pub mod starrocks;
pub mod web;
pub mod wechat;

use std::io::Write;

/// Records that the calling test cannot run on this machine. With `CI=true` that is a failure.
pub fn skip(why: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{test} cannot run, and CI allows no skip: {why}");
    // Straight to the stream, because the test runner hides what a passing test prints.
    std::io::stderr().write_all(format!("SKIPPED {test}: {why}\n").as_bytes()).unwrap();
}
