use culvert_connector::ErrorKind;
use culvert_log::{Filter, Scope};
use tracing::level_filters::LevelFilter;
use tracing::{debug, info, trace, warn};

use crate::{Bench, OURS, job};

/// Which of a few lines get through.
fn heard(bench: &Bench) -> String {
    info!(target: OURS, "info");
    debug!(target: OURS, "debug");
    debug!(target: "culvert_jdbc::mysql", "jdbc");
    warn!(target: "hyper_util", "their-warning");
    debug!(target: "hyper_util", "their-debug");
    bench.lines().iter().map(|line| line.rsplit(' ').next().unwrap()).collect::<Vec<_>>().join(" ")
}

fn module(name: &str) -> Scope {
    Scope::Module(name.to_owned())
}

#[test]
fn the_root_and_a_module_change_and_change_back() {
    let bench = Bench::new("");
    let _job = job("a").entered();
    assert_eq!(heard(&bench), "info their-warning");
    let at_first = bench.log.levels();
    for (scope, level, wanted) in [
        (module("culvert_jdbc"), Some(LevelFilter::DEBUG), "info jdbc their-warning"),
        (Scope::Root, Some(LevelFilter::OFF), "jdbc"),
        (module("culvert_jdbc"), None, ""),
        (Scope::Root, Some(LevelFilter::DEBUG), "info debug jdbc their-warning their-debug"),
        (Scope::Root, None, "info their-warning"),
    ] {
        bench.log.set_level(scope, level).unwrap();
        assert_eq!(heard(&bench), wanted);
    }
    assert_eq!(bench.log.levels(), at_first);
    assert_eq!(at_first[0], (Scope::Root, LevelFilter::WARN));
    assert!(at_first.contains(&(module("culvert"), LevelFilter::INFO)));
}

#[test]
fn a_jobs_level_changes_its_lines_alone_until_it_ends() {
    let bench = Bench::new("off");
    let [raised, other] = ["a", "b"].map(job);
    let own = (Scope::Job("a".to_owned()), LevelFilter::DEBUG);
    bench.log.set_level(own.0.clone(), Some(own.1)).unwrap();
    assert_eq!(raised.in_scope(|| heard(&bench)), "info debug jdbc their-warning their-debug");
    assert_eq!(other.in_scope(|| heard(&bench)) + &heard(&bench), "");
    assert_eq!(bench.log.levels().last(), Some(&own));
    bench.log.end_job("a");
    assert_eq!(raised.in_scope(|| heard(&bench)), "");
    assert!(!bench.log.levels().contains(&own));

    bench.log.set_filter("debug".parse().unwrap());
    bench.log.set_level(own.0, Some(LevelFilter::WARN)).unwrap();
    assert_eq!(raised.in_scope(|| heard(&bench)), "their-warning");
    assert_eq!(other.in_scope(|| heard(&bench)), "info debug jdbc their-warning their-debug");
}

#[test]
fn the_detail_of_a_dependency_needs_a_job_or_its_name() {
    let bench = Bench::new("debug");
    assert_eq!(heard(&bench), "info debug jdbc their-warning");
    bench.log.set_filter("# for now\nroot = error, hyper=debug\n\nculvert=debug,culvert_jdbc=off".parse().unwrap());
    assert_eq!(heard(&bench), "info debug their-warning their-debug");
}

#[test]
fn a_module_that_reports_what_is_expected_is_off_until_it_is_named() {
    const CANCELLING: &str = "ballista_scheduler::state::executor_manager";
    for (filter, lines) in [("debug".to_owned(), 0), (format!("{CANCELLING}=warn"), 1)] {
        let bench = Bench::new(&filter);
        warn!(target: CANCELLING, "no client");
        assert_eq!(bench.lines().len(), lines, "{filter}");
    }
}

#[test]
fn no_level_lifts_a_ceiling() {
    let bench = Bench::new("trace,sqlparser=trace,h2=trace");
    bench.log.set_level(Scope::Job("a".to_owned()), Some(LevelFilter::TRACE)).unwrap();
    job("a").in_scope(|| {
        debug!(target: "sqlparser::parser", "a token");
        debug!(target: "tokio_postgres::query", "parameters");
        debug!(target: "hdfs_native::security::sasl", "a message");
        info!(target: "aws_config::profile", "credentials");
        trace!(target: "h2::hpack", "a header");
        trace!(target: OURS, "ours");
    });
    assert_eq!(bench.lines(), ["TRACE job{job=a}: culvert::run: ours"]);
}

#[test]
fn a_progress_line_stands_in_for_the_info_lines_until_a_level_is_chosen() {
    let bench = Bench::with("", |options| options.has_progress_line = true);
    assert_eq!(heard(&bench), "their-warning");
    bench.log.set_filter("info".parse().unwrap());
    assert_eq!(heard(&bench), "info their-warning");
}

#[test]
fn a_bad_name_or_level_is_a_usage_error() {
    let bench = Bench::new("");
    for name in ["", "a b", "a=debug", "culvert-jdbc", "a::", "a\n", &"a".repeat(300)] {
        assert_eq!(bench.log.set_level(module(name), Some(LevelFilter::INFO)).unwrap_err().kind(), ErrorKind::Usage);
    }
    for filter in ["dbug", "culvert=", "=info", "culvert=loud", "a=b=info", "[job]=debug"] {
        assert_eq!(filter.parse::<Filter>().unwrap_err().kind(), ErrorKind::Usage, "{filter}");
    }
}
