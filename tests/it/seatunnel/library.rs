//! The example of a program that brings its own function, transform and connector.

use std::path::Path;

use itertools::Itertools;

use crate::harness::Sandbox;

#[test]
fn a_program_registers_a_function_a_transform_and_a_connector() {
    // `cargo test` builds the examples beside the binary.
    let program = Path::new(env!("CARGO_BIN_EXE_culvert")).with_file_name("examples/custom");
    let sandbox = Sandbox::with_examples();
    let custom = || sandbox.program(program.to_str().unwrap());
    let printed = custom().args(["run", "examples/custom/job.conf"]).run().succeeds().printed();
    let initials = printed.iter().filter_map(|row| row.split(" : ").nth(1)).sorted().join(" ");
    assert_eq!(initials, "A2 D2 F2 J2 M2 N2 O2 S2");

    let script = "CREATE TABLE days USING calendar OPTIONS (years '2023,2024');
                  SELECT count(*) AS days, initials('Ada King') AS who FROM days";
    assert_eq!(custom().args(["shell", "--format", "csv", "-e", script]).run().succeeds().stdout, "days,who\n731,AK\n");
    sandbox.culvert("run examples/custom/job.conf").exits(1).says("not supported");

    let mut scheduler = custom().args(["cluster", "scheduler", "--listen", "127.0.0.1:0"]).spawn();
    let url = scheduler.url();
    let mut worker = custom().args(["cluster", "worker", "--scheduler", &url]).spawn();
    worker.url();
    let distributed = custom().args(["run", "examples/custom/job.conf", "--cluster", &url]).run().succeeds().printed();
    assert_eq!(distributed.iter().sorted().collect_vec(), printed.iter().sorted().collect_vec());
    worker.wait_for("a task has ended");
}
