//! Fails the first driver call of a workload, then the second, and so on to the last.
//!
//! Every run must give an error or the right bytes. After a passing fault the same context must then run the workload
//! without one. A fault may strike once, or several calls to one entry point in a row. The software driver fails a run that breaks a rule or leaks.
//!
//! By default each driver profile, queue mode and kind of fault takes part in some sweep. `ZECTX_FAULTS=all` sweeps
//! every combination of them, which takes minutes, and `-- --nocapture` prints the counts.

mod stalls;
mod workloads;

use std::sync::mpsc;
use std::time::Duration;
use std::{env, panic, thread};

use ur_context::level_zero::sys::{self, ze_result_t};
use ur_context::{Config, Context, Order, Platform, QueueOptions, Result, Submission};
use workloads::{Rig, Workload};
use zectx_testkit::drivers::{Peers, Profile, SoftDriver, SoftOptions};

/// A run takes milliseconds. This only turns a hang into a message.
const PATIENCE: Duration = Duration::from_secs(120);

/// More failures in a row than any call is tried.
const OUTLASTS_RETRIES: u64 = 8;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The call fails, and so do the next ones to its entry point: this many in all.
    Passing(ze_result_t, u64),
    DeviceLost,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    profile: Profile,
    peers: bool,
    options: QueueOptions,
    fault: Fault,
    nth: u64,
}

/// Runs the workload with one fault, and says whether the fault struck.
fn run(workload: Workload, case: Case) -> bool {
    let peers = if case.peers { Peers::All } else { Peers::None };
    let driver = SoftDriver::new(SoftOptions::new().devices(2).peers(peers).profile(case.profile));
    driver.detect_races();
    match case.fault {
        Fault::Passing(result, times) => driver.fail_any_call_repeatedly(case.nth, times, result),
        Fault::DeviceLost => driver.lose_device_at(case.nth),
    }
    let has_struck = || !driver.faults_struck().is_empty();
    let with_context = || -> Result<()> {
        let devices = Platform::linked(driver.linked())?.devices();
        let context = Context::with_config(&devices, Config::default().with_decay(None))?;
        let rig = Rig::new(&context, case.options, driver.test_module().bytes);
        if let Err(error) = workload(&rig) {
            assert!(has_struck(), "failed without a fault: {error}");
            if matches!(case.fault, Fault::Passing(..)) {
                driver.clear_faults();
                workload(&rig).unwrap_or_else(|again| panic!("after \"{error}\" the context is unusable: {again}"));
            }
        }
        let before = driver.faults_struck().len();
        let released = context.release();
        // If the driver keeps refusing the calls by which the end of work is known, what that work uses has to leak.
        if driver.faults_struck().len() - before > 2 {
            driver.allow_leaks();
        }
        released
    };
    assert!(with_context().is_ok() || has_struck());
    let struck = driver.faults_struck();
    let verdict = panic::catch_unwind(panic::AssertUnwindSafe(|| drop(driver)));
    assert!(verdict.is_ok(), "the driver objected after {struck:?} had failed");
    !struck.is_empty()
}

fn run_or_name_the_case(workload: Workload, case: Case) -> bool {
    let (done, outcome) = mpsc::channel();
    thread::spawn(move || done.send(panic::catch_unwind(|| run(workload, case))));
    match outcome.recv_timeout(PATIENCE) {
        Ok(Ok(struck)) => struck,
        Ok(Err(_)) => panic!("failed with {case:?}"),
        Err(_) => panic!("hung with {case:?}"),
    }
}

fn sweep(name: &str, workload: Workload, modes: &[QueueOptions], peers: bool) {
    let faults = [
        Fault::Passing(sys::ZE_RESULT_ERROR_UNKNOWN, 1),
        Fault::Passing(sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, 1),
        Fault::DeviceLost,
        Fault::Passing(sys::ZE_RESULT_ERROR_UNKNOWN, 2),
        Fault::Passing(sys::ZE_RESULT_ERROR_UNKNOWN, OUTLASTS_RETRIES),
        Fault::Passing(sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, OUTLASTS_RETRIES),
    ];
    let all = env::var_os("ZECTX_FAULTS").is_some_and(|value| value == "all") || modes.len() == 1;
    let mut runs = 0;
    for (p, profile) in [Profile::Current, Profile::Old].into_iter().enumerate() {
        for (m, &options) in modes.iter().enumerate() {
            // Workloads differ in which combinations they leave out.
            let chosen = |&(f, _): &(usize, Fault)| all || (f + m + 4 * p + name.len()).is_multiple_of(8);
            for (_, fault) in faults.into_iter().enumerate().filter(chosen) {
                let strikes = |&nth: &u64| run_or_name_the_case(workload, Case { profile, peers, options, fault, nth });
                let struck = (1..).take_while(strikes).count();
                assert!(struck > 10, "the workload made only {struck} calls");
                runs += struck;
            }
        }
    }
    assert_ne!(runs, 0);
    println!("{name}: {runs} runs with a fault");
}

fn one_mode() -> Vec<QueueOptions> {
    vec![QueueOptions::new()]
}

fn every_mode() -> Vec<QueueOptions> {
    let both_submissions = |order| {
        [Submission::Immediate, Submission::Batched]
            .map(|mode| QueueOptions::new().with_order(order).with_submission(mode))
    };
    [Order::InOrder, Order::OutOfOrder].into_iter().flat_map(both_submissions).collect()
}

macro_rules! sweeps {
    ($($test:ident: $workload:ident, $modes:ident, peers: $peers:expr;)*) => {$(
        #[test]
        fn $test() {
            sweep(stringify!($workload), workloads::$workload, &$modes(), $peers);
        }
    )*};
}

sweeps! {
    pools_survive_every_fault: pools, one_mode, peers: false;
    sharing_survives_every_fault: sharing, one_mode, peers: true;
    buffers_survive_every_fault: buffers, every_mode, peers: false;
    raw_commands_survive_every_fault: raw_commands, every_mode, peers: false;
    events_survive_every_fault: events, every_mode, peers: false;
    kernels_survive_every_fault: kernels, every_mode, peers: false;
    graphs_survive_every_fault: graphs, every_mode, peers: false;
    work_across_devices_survives_every_fault: across_devices, every_mode, peers: false;
    work_across_peers_survives_every_fault: across_devices, every_mode, peers: true;
}
