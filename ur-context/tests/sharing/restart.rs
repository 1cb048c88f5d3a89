//! Runs the current test again in a process of its own, where it plays a role.

use std::process::{Child, Command, Stdio};
use std::{any, env};

const ROLE: &str = "ZECTX_TEST_ROLE";

pub(crate) fn is_restarted_as(role: &str) -> bool {
    env::var(ROLE).is_ok_and(|given| given == role)
}

/// The command that runs only the test in whose body `closure` is written.
pub(crate) fn restart<F>(_closure: &F, role: &str) -> Command {
    let path = any::type_name::<F>().split("::").skip(1).take_while(|part| !part.starts_with('{'));
    let mut command = zectx_drivers::this_test_program();
    command.args(["--exact", "--include-ignored", "--color=never", &path.collect::<Vec<_>>().join("::")]);
    command.env(ROLE, role).stdout(Stdio::piped());
    command
}

/// Fails unless each child runs its one test and passes it.
pub(crate) fn run_to_success<const N: usize>(children: [Child; N]) {
    let reports = children.map(|child| String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap());
    assert!(reports.iter().all(|report| report.contains("ok. 1 passed")), "{}", reports.join("\n"));
}
