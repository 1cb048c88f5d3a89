//! Hands the steps out to workers: first each device's own, several devices at a time, and then those of the pairs.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use indicatif::ProgressBar;
use zectx_drivers::DriverName;

use super::protocol::{Hung, Reply, Request, Site, Worker};
use super::report::{Finding, Machine, Outcome};
use super::{Arguments, Step};
use crate::device_list::{DeviceId, DeviceList};
use crate::output;

/// After this many hangs on a device, or among all pairs, the rest is not run. That bounds the time of a bad machine.
const MAX_HANGS: u32 = 2;

pub(super) struct Schedule<'a> {
    arguments: &'a Arguments,
    driver: DriverName,
    seed: u64,
    /// Each device's number on the node, whatever the mask.
    numbers: HashMap<DeviceId, DeviceId>,
    /// By device, and under `None` those of pairs.
    hangs: Mutex<HashMap<Option<DeviceId>, u32>>,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(arguments: &'a Arguments, driver: DriverName, seed: u64) -> Self {
        Self { arguments, driver, seed, numbers: HashMap::new(), hangs: Mutex::default() }
    }

    /// Gives the machine, unless the driver does not start, and a finding for every step.
    pub(super) fn run(mut self) -> (Option<Machine>, Vec<Finding>) {
        let wanted = match &self.arguments.devices {
            DeviceList::All => None,
            DeviceList::Some(ids) => Some(ids.iter().map(ToString::to_string).collect()),
        };
        let (mut worker, mut machine) = (None, None);
        let mut findings = vec![self.attempt("start".into(), None, &mut worker, |worker| {
            Ok(match worker.ask(&Request::Describe(wanted))? {
                Reply::Described(found) => {
                    machine = Some(*found);
                    Reply::Passed(None)
                }
                other => other,
            })
        })];
        findings.extend(self.finish(None, worker));
        let checked = machine.iter().flat_map(|machine| &machine.checked);
        let checked = checked.filter_map(|[id, number]| id.parse::<DeviceId>().ok().zip(number.parse().ok()));
        let ids: Vec<DeviceId> = checked.clone().map(|(id, _)| id).collect();
        self.numbers = checked.collect();

        let progress = output::progress("checking", Some(ids.len().pow(2) as u64));
        findings
            .extend(in_parallel(&ids, |device| self.visit(&[Site { device, owner: device }], ids.len(), &progress)));
        findings.extend(in_parallel(&ids, |device| {
            let pairs: Vec<_> =
                ids.iter().filter(|&&owner| owner != device).map(|&owner| Site { device, owner }).collect();
            self.visit(&pairs, ids.len(), &progress)
        }));
        (machine, findings)
    }

    /// Runs all steps at these sites, in one worker for as long as none fails.
    fn visit(&self, sites: &[Site], devices: usize, progress: &ProgressBar) -> Vec<Finding> {
        let (mut worker, mut findings) = (None, Vec::new());
        for &site in sites {
            let applies = |step: &&Step| site.device == site.owner || **step != Step::Memory;
            for &step in Step::value_variants().iter().filter(applies) {
                let request = Request::Run { step, site, seed: self.seed, devices };
                findings.push(match self.excuse(step, site) {
                    Some(reason) => Finding::new(step.name(), Some(self.on_node(site)), Outcome::NotRun, Some(reason)),
                    None => self.attempt(step.name(), Some(site), &mut worker, |worker| worker.ask(&request)),
                });
            }
            progress.inc(1);
        }
        findings.extend(self.finish(sites.last().copied(), worker));
        findings
    }

    /// The site as findings name it.
    fn on_node(&self, site: Site) -> Site {
        Site { device: self.numbers[&site.device], owner: self.numbers[&site.owner] }
    }

    fn excuse(&self, step: Step, site: Site) -> Option<String> {
        let hangs = self.hangs.lock().expect("nothing panics under this lock");
        let is_spent = |key: &Option<DeviceId>| hangs.get(key).is_some_and(|&count| count >= MAX_HANGS);
        let spent = [Some(site.device), Some(site.owner), hang_key(site)].into_iter().find(is_spent);
        self.arguments.excuse(step).map(Into::into).or(spent.map(|key| match key {
            Some(device) => format!("device {} keeps hanging", self.numbers[&device]),
            None => "pairs keep hanging".into(),
        }))
    }

    /// Talks to the worker, which is started if there is none. After a failure, its driver is not trusted again.
    fn attempt(
        &self,
        step: String,
        site: Option<Site>,
        slot: &mut Option<Worker>,
        talk: impl FnOnce(&mut Worker) -> Result<Reply>,
    ) -> Finding {
        let start = Instant::now();
        let worker = slot.take().map_or_else(|| Worker::start(self.driver, self.arguments.timeout), Ok);
        let reply = worker.and_then(|worker| talk(slot.insert(worker)));
        let (outcome, message) = match reply {
            Ok(Reply::Passed(detail)) => (Outcome::Passed, detail),
            Ok(Reply::NotRun(reason)) => (Outcome::NotRun, Some(reason)),
            Ok(Reply::Failed(error)) => (Outcome::Failed, Some(error)),
            other => {
                let error = other.err().unwrap_or_else(|| anyhow!("the worker's reply is out of turn"));
                if let Some(site) = site.filter(|_| error.is::<Hung>()) {
                    *self.hangs.lock().expect("nothing panics under this lock").entry(hang_key(site)).or_default() += 1;
                }
                (Outcome::Failed, Some(format!("{error:#}")))
            }
        };
        let site = site.map(|site| self.on_node(site));
        let mut finding =
            Finding { seconds: start.elapsed().as_secs_f64(), ..Finding::new(step, site, outcome, message) };
        if let Some(worker) = slot.take_if(|_| outcome == Outcome::Failed) {
            (finding.doing, finding.log) = (Some(worker.doing.clone()), worker.log());
        }
        finding
    }

    /// Ends a worker, and gives a finding only if that goes wrong.
    fn finish(&self, site: Option<Site>, worker: Option<Worker>) -> Option<Finding> {
        let end = |worker: &mut Worker| worker.finish().map(|()| Reply::Passed(None));
        Some(self.attempt("exit".into(), site, &mut Some(worker?), end))
            .filter(|finding| finding.outcome == Outcome::Failed)
    }
}

fn hang_key(site: Site) -> Option<DeviceId> {
    (site.device == site.owner).then_some(site.device)
}

/// Takes as many devices at a time as there are cores, so that no step runs out of time for want of one.
fn in_parallel(ids: &[DeviceId], visit: impl Fn(DeviceId) -> Vec<Finding> + Sync) -> Vec<Finding> {
    let (next, threads) = (AtomicUsize::new(0), thread::available_parallelism().map_or(1, usize::from).min(ids.len()));
    let work = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        turns.map_while(|turn| Some((turn, visit(*ids.get(turn)?)))).collect::<Vec<_>>()
    };
    let mut all: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a step's failure is a finding")).collect()
    });
    all.sort_by_key(|(turn, _)| *turn);
    all.into_iter().flat_map(|(_, findings)| findings).collect()
}
