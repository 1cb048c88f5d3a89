//! Finds the devices, links and nodes that lag their fellows.
//!
//! Fellows are the results of one case on one model of device, in one run. Their middle one is typical, and with an
//! even number the faster of the middle two, so that one slow device of two is found too. A link that has fallen back
//! to the host is set against the direct ones. The links of a device that lags have no say in what is typical, since on
//! a node of three cards they are the majority.

use foldhash::{HashMap, HashMapExt, HashSet};
use indexmap::IndexMap;
use serde::Serialize;
use ustr::Ustr;

use super::report::{Case, Measurement, Spread, group_by};
use super::roster::{Roster, in_run};
use super::routes;

/// From this many fellows on, their own scatter is known well enough to allow for it.
const MANY_FELLOWS: usize = 6;
/// How many median deviations a result must then lie out. For normal noise, that is one result in 2,500.
const DEVIATIONS: f32 = 5.0;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Device,
    Link,
    Node,
}

/// What lags. Devices go by their numbers on the node.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub(super) struct Subject {
    pub(super) kind: Kind,
    run: usize,
    host: Ustr,
    device: Option<Ustr>,
    peer: Option<Ustr>,
}

#[derive(Serialize)]
pub(super) struct Outlier {
    #[serde(flatten)]
    pub(super) subject: Subject,
    pub(super) uuid: Option<Ustr>,
    pub(super) pci_address: Option<Ustr>,
    pub(super) lagging_results: usize,
    pub(super) worst: Lag,
    #[serde(skip)]
    pub(super) label: String,
    /// Those of all its results that lag.
    #[serde(skip)]
    pub(super) speeds: Vec<f32>,
}

/// One result that lags.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Lag {
    #[serde(flatten)]
    pub(super) case: Case,
    pub(super) median: f64,
    pub(super) typical: f64,
    /// As a share of the typical speed.
    pub(super) speed: f64,
    /// An index into the results.
    result: usize,
}

/// Sets each result's `speed` and `lags`, and sums up who lags, the worst first.
pub(super) fn mark(results: &mut [Measurement], roster: &Roster, tolerance: f64) -> Vec<Outlier> {
    let (fallen_back, direct) = (routes::fallen_back(results, roster), Ustr::from("direct"));
    let classes = group_by(0..results.len(), |&index| {
        let (result, model) = (&results[index], |id| roster.device(results[index].process, id).model);
        let case = if fallen_back.contains(&index) { Case { variant: direct, ..result.case } } else { result.case };
        (roster.run(result.process), case, model(result.device), result.other().map(model), roster.reach(result))
    });
    let mut subjects = IndexMap::<Subject, Vec<Lag>>::new();
    let mut classes: Vec<_> = classes.into_values().filter(|fellows| fellows.len() > 1).collect();
    classes.sort_by_key(|fellows| results[fellows[0]].is_link());
    let mut slow_devices = HashSet::default();
    for fellows in classes {
        let has_slow_end =
            |link: &Measurement| link.ends().iter().any(|&id| slow_devices.contains(&(link.process, id)));
        let mut standard = fellows.clone();
        standard.retain(|&index| !(results[index].is_link() && has_slow_end(&results[index])));
        let lags = find_lags(results, &fellows, if standard.is_empty() { &fellows } else { &standard }, tolerance);
        for (subject, lag) in blame(results, &standard, lags, roster) {
            let result = &mut results[lag.result];
            result.lags = true;
            slow_devices.extend((subject.kind == Kind::Device).then_some((result.process, result.device)));
            subjects.entry(subject).or_default().push(lag);
        }
    }
    fold_links_into_devices(&mut subjects);
    let mut outliers: Vec<_> = subjects.iter().map(|(subject, lags)| sum_up(*subject, lags, results, roster)).collect();
    outliers.sort_by(|a, b| a.worst.speed.total_cmp(&b.worst.speed));
    outliers
}

/// Sets each of `fellows` against those of them that are in `standard`.
fn find_lags(results: &mut [Measurement], fellows: &[usize], standard: &[usize], tolerance: f64) -> Vec<Lag> {
    let (case, count) = (results[fellows[0]].case, standard.len());
    let typical = typical(case, standard.iter().map(|&index| results[index].spread).collect());
    for &index in fellows {
        results[index].speed = case.speed(results[index].spread.median, typical.median) as f32;
    }
    let mut deviations: Vec<_> = standard.iter().map(|&index| results[index].speed.ln().abs()).collect();
    let scatter = *deviations.select_nth_unstable_by((count - 1) / 2, f32::total_cmp).1;
    let slowest_usual = if count < MANY_FELLOWS { 1.0 } else { (-DEVIATIONS * scatter).exp() };
    let lags = |&index: &usize| {
        results[index].speed < slowest_usual && results[index].spread.differs_from(&typical, tolerance)
    };
    let lag = |result: usize| {
        let (case, median) = (results[result].case, results[result].spread.median);
        Lag { case, median, typical: typical.median, speed: case.speed(median, typical.median), result }
    };
    fellows.iter().copied().filter(lags).map(lag).collect()
}

/// The middle median, with samples that scatter as widely as is usual. One noisy result must not hide all that lag.
fn typical(case: Case, mut spreads: Vec<Spread>) -> Spread {
    let (middle, speed) = (spreads.len() / 2, |spread: &Spread| case.speed(spread.median, 1.0));
    let typical = *spreads.select_nth_unstable_by(middle, |a, b| speed(a).total_cmp(&speed(b))).1;
    if spreads.len() <= 2 {
        return typical;
    }
    spreads.select_nth_unstable_by(middle, |a, b| a.width().total_cmp(&b.width())).1.scaled_to(typical.median)
}

/// Puts lags down to their node if over three quarters of its results in `standard` lag, and else to their device or
/// link. The host's own work is never put down to a device.
fn blame(results: &[Measurement], standard: &[usize], lags: Vec<Lag>, roster: &Roster) -> Vec<(Subject, Lag)> {
    if lags.is_empty() {
        return Vec::new();
    }
    let host_of = |index: usize| roster.host(results[index].process);
    let lagging: HashSet<_> = lags.iter().map(|lag| lag.result).collect();
    let mut tallies = HashMap::<Ustr, (usize, usize)>::new();
    for index in standard {
        let tally = tallies.entry(host_of(*index)).or_default();
        *tally = (tally.0 + usize::from(lagging.contains(index)), tally.1 + 1);
    }
    let subject = |lag: &Lag| {
        let (result, host) = (&results[lag.result], host_of(lag.result));
        let number = |id| roster.device(result.process, id).number;
        let (device, peer) =
            (number(result.device), result.other().filter(|&other| other != result.device).map(number));
        let ((lagging, all), is_host_side) = (tallies.get(&host).copied().unwrap_or_default(), lag.case.is_host_side());
        // A single device gives one result, and a single link two.
        let is_several = all > 1 + usize::from(peer.is_some());
        let (kind, device, peer) = match peer {
            _ if 4 * lagging > 3 * all && (is_several || is_host_side) => (Kind::Node, None, None),
            _ if is_host_side => return None,
            Some(peer) if (peer.len(), peer) < (device.len(), device) => (Kind::Link, Some(peer), Some(device)),
            Some(peer) => (Kind::Link, Some(device), Some(peer)),
            None => (Kind::Device, Some(device), None),
        };
        Some(Subject { kind, run: roster.run(result.process), host, device, peer })
    };
    lags.into_iter().filter_map(|lag| Some((subject(&lag)?, lag))).collect()
}

/// A slow device slows all its links, which would bury it in the list. A link goes to the end that lags more often.
fn fold_links_into_devices(subjects: &mut IndexMap<Subject, Vec<Lag>>) {
    let links: Vec<Subject> = subjects.keys().copied().filter(|subject| subject.kind == Kind::Link).collect();
    for link in links {
        let ends = [link.device, link.peer].map(|device| Subject { kind: Kind::Device, device, peer: None, ..link });
        if let Some(end) = ends.iter().filter(|end| subjects.contains_key(*end)).max_by_key(|end| subjects[*end].len())
        {
            let lags = subjects.swap_remove(&link).unwrap_or_default();
            subjects[end].extend(lags);
        }
    }
}

fn sum_up(subject: Subject, lags: &[Lag], results: &[Measurement], roster: &Roster) -> Outlier {
    let worst = *lags.iter().min_by(|a, b| a.speed.total_cmp(&b.speed)).expect("a subject has a lag");
    // A device's first lag is one of its own, and not a link's.
    let first = &results[lags[0].result];
    let physical = Some(roster.device(first.process, first.device)).filter(|_| subject.kind == Kind::Device);
    let what = match (subject.device, subject.peer) {
        (Some(device), Some(peer)) => format!("link {device}-{peer} of"),
        (Some(device), None) => format!("device {device} of"),
        _ => "node".into(),
    };
    let run = in_run(roster.run_among_several(subject.run));
    Outlier {
        subject,
        uuid: physical.and_then(|device| device.uuid),
        pci_address: physical.and_then(|device| device.pci_address),
        lagging_results: lags.len(),
        worst,
        label: format!("{what} {}{run}", subject.host),
        speeds: lags.iter().map(|lag| lag.speed as f32).collect(),
    }
}
