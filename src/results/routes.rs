//! Tells the links that have fallen back to the host from those that a partly linked machine never had.

use foldhash::{HashMap, HashSet};
use ustr::Ustr;

use super::report::{Measurement, group_by};
use super::roster::{Model, Reach, Roster};

/// How one pair of devices is linked on all the nodes that have it.
#[derive(Default)]
struct Tally {
    direct: usize,
    staged: usize,
    host: Option<Ustr>,
    has_several_hosts: bool,
}

/// The indices of the results that go through the host where a direct link is to be expected.
///
/// The same pair on like nodes decides, if there are any. Otherwise the node's other links do.
pub(super) fn fallen_back(results: &[Measurement], roster: &Roster) -> HashSet<usize> {
    let mut fallen = HashSet::default();
    if !results.iter().any(Measurement::is_staged) {
        return fallen;
    }
    let links = results.iter().enumerate().filter(|(_, result)| result.is_link());
    // A node with fewer devices has other pairs under the same numbers.
    let pair = |link: &Measurement| {
        let ends = link.ends().map(|id| roster.device(link.process, id)).map(|device| (device.number, device.model));
        (roster.run(link.process), roster.devices_on_node(link.process), ends)
    };
    let mut tallies = HashMap::<_, Tally>::default();
    for (_, link) in links.clone() {
        let (tally, host) = (tallies.entry(pair(link)).or_default(), roster.host(link.process));
        *(if link.is_staged() { &mut tally.staged } else { &mut tally.direct }) += 1;
        tally.has_several_hosts |= *tally.host.get_or_insert(host) != host;
    }
    let mut unmatched = Vec::new();
    for (index, link) in links.clone().filter(|(_, link)| link.is_staged()) {
        match &tallies[&pair(link)] {
            tally if tally.has_several_hosts => fallen.extend((tally.direct >= tally.staged).then_some(index)),
            _ => unmatched.push(index),
        }
    }
    let processes: HashSet<_> = unmatched.iter().map(|&index| results[index].process).collect();
    let nearby = links.map(|(_, link)| link).filter(|link| processes.contains(&link.process));
    let mut meshes = group_by(nearby, |link| fabric(link, roster));
    meshes.retain(|fabric, links| fabric.is_some() && is_full_mesh(links));
    fallen.extend(unmatched.into_iter().filter(|&index| meshes.contains_key(&fabric(&results[index], roster))));
    fallen
}

/// What the links of one process that should be alike have in common. `None` for a link between two models.
fn fabric(link: &Measurement, roster: &Roster) -> Option<(usize, Model, Reach)> {
    let [model, other] = link.ends().map(|id| roster.device(link.process, id).model);
    Some((link.process, model, roster.reach(link)?)).filter(|_| model == other)
}

/// Whether at least half of the devices have only direct links, which is not so in a ring, a chain or islands.
fn is_full_mesh(links: &[&Measurement]) -> bool {
    let all: HashSet<_> = links.iter().flat_map(|link| link.ends()).collect();
    let partly_linked: HashSet<_> = links.iter().filter(|link| link.is_staged()).flat_map(|link| link.ends()).collect();
    2 * partly_linked.len() <= all.len()
}
