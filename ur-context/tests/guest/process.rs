//! Gives a test a process of its own.

use std::time::Duration;
use std::{env, panic, thread};

use ur_context::Result;

/// A process that is still there after this long has hung, and is ended by `SIGALRM`.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

const IS_CHILD: &str = "ZECTX_TEST_CHILD";
/// Not 0, which the harness also gives if it finds no test.
const PASSED: i32 = 42;

/// Starts the calling test again in a new process, and there runs `test`.
pub(crate) fn in_own_process(test: impl FnOnce() -> Result<()>) {
    if env::var_os(IS_CHILD).is_some() {
        finish_with(test);
    }
    start_again(&[]);
}

/// As [`in_own_process`], with these variables and a normal exit. Gives what the process wrote to standard error.
pub(crate) fn errors_of(variables: &[(&str, &str)], program: impl FnOnce() -> Result<()>) -> String {
    if env::var_os(IS_CHILD).is_some() {
        finish_with(|| program().map(|()| std::process::exit(PASSED)));
    }
    start_again(variables)
}

fn start_again(variables: &[(&str, &str)]) -> String {
    let name = thread::current().name().expect("the harness names a thread after its test").to_owned();
    let mut command = zectx_drivers::this_test_program();
    command.args(["--exact", "--nocapture", &name]).env(IS_CHILD, "1").envs(variables.iter().copied());
    let output = command.output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert_eq!(output.status.code(), Some(PASSED), "{}\n{out}{errors}", output.status);
    errors.into()
}

/// A folder for the files of a process that [`errors_of`] starts, which makes none of its own.
pub(crate) fn folder() -> Option<tempfile::TempDir> {
    env::var_os(IS_CHILD).is_none().then(|| tempfile::tempdir().unwrap())
}

pub(crate) fn file_in(folder: &Option<tempfile::TempDir>, name: &str) -> String {
    folder.as_ref().map(|folder| folder.path().join(name).display().to_string()).unwrap_or_default()
}

/// Runs `test` in a forked child, whose only thread is this one. Call it only within [`in_own_process`], where no other
/// test can be holding one of the standard library's locks.
pub(crate) fn in_forked_child(test: impl FnOnce() -> Result<()>) {
    // SAFETY: The child never returns into the harness.
    let child = unsafe { libc::fork() };
    if child == 0 {
        finish_with(test);
    }
    let mut status = -1;
    // SAFETY: The child is ours, and `status` is writable.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert!(!libc::WIFSIGNALED(status), "the child died of signal {}", libc::WTERMSIG(status));
    assert_eq!(libc::WEXITSTATUS(status), PASSED);
}

/// Ends the process with the verdict on `test`, and runs no exit handler.
pub(crate) fn finish_with(test: impl FnOnce() -> Result<()>) -> ! {
    // SAFETY: It has no precondition.
    unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
    let passed = panic::catch_unwind(panic::AssertUnwindSafe(|| test().unwrap())).is_ok();
    // SAFETY: Nothing is left that needs a destructor.
    unsafe { libc::_exit(if passed { PASSED } else { 1 }) }
}
