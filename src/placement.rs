//! Binds this process to the cores and the memory nearest a device, among those that it may use already.

use std::ffi::{c_int, c_ulong};
use std::{fmt, io};

use anyhow::{Context as _, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::Serialize;
use ur_context::Device;

use crate::output;
use crate::sysfs::{self, Slot};

/// The most NUMA nodes that Linux can be built for.
const MAX_NODES: usize = 1024;
const WORD_BITS: usize = c_ulong::BITS as usize;
/// Asks `get_mempolicy` for the nodes of the process's cpuset.
const MPOL_F_MEMS_ALLOWED: c_ulong = 4;
/// The bits of a policy that are its mode, without its flags.
const MODE_BITS: c_int = 0xff;

type NodeSet = [c_ulong; MAX_NODES / WORD_BITS];

#[derive(Serialize)]
pub(crate) struct Placement {
    /// The device's own node.
    numa_node: usize,
    cores: Vec<usize>,
    /// `None` where the system lets no process choose, as in many containers.
    memory_node: Option<usize>,
}

impl Placement {
    /// `None`, with a remark, if no part of the machine is known to be nearer than another.
    pub(crate) fn near(device: &Device) -> Result<Option<Self>> {
        let Some(numa_node) = Slot::of(device).and_then(|slot| slot.numa_node()) else {
            output::remark("the system gives no NUMA node for the device, so cores and memory are left as they are");
            return Ok(None);
        };
        let nodes = sysfs::nodes_by_distance(numa_node);
        let allowed = sched_getaffinity(None).context("cannot read which cores the job was given")?;
        let allowed_cores = |&node: &usize| {
            let mut cores = sysfs::cores_of(node);
            cores.retain(|&core| core < CpuSet::MAX_CPU && allowed.is_set(core));
            (!cores.is_empty()).then_some((node, cores))
        };
        let (node, cores) = nodes.iter().find_map(allowed_cores).context("no NUMA node lists a core of this job")?;
        if node != numa_node {
            output::remark(format_args!("the job has no core on the device's node {numa_node}, so taking node {node}"));
        }
        let memory_node = match allowed_memory() {
            Ok(allowed) => nodes.into_iter().find(|&node| contains(&allowed, node)),
            Err(error) => {
                output::remark(format_args!("memory is left unbound, since get_mempolicy failed: {error}"));
                None
            }
        };
        Ok(Some(Self { numa_node, cores, memory_node }))
    }

    /// Binds the calling thread, and so the program that it becomes.
    pub(crate) fn apply(&self) -> Result<()> {
        let mut cores = CpuSet::new();
        self.cores.iter().for_each(|&core| cores.set(core));
        sched_setaffinity(None, &cores).context("cannot bind to cores")?;
        let Some(node) = self.memory_node else { return Ok(()) };
        let mut nodes = NodeSet::default();
        nodes[node / WORD_BITS] = 1 << (node % WORD_BITS);
        // SAFETY: Linux reads one bit less than it is told, which is the size of the set.
        match unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, nodes.as_ptr(), MAX_NODES + 1) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()).with_context(|| format!("cannot bind to the memory of node {node}")),
        }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cores {}", sysfs::format_list(&self.cores))?;
        self.memory_node.iter().try_for_each(|node| write!(f, ", memory of NUMA node {node}"))
    }
}

/// The nodes of the job's cpuset, or those that its launcher has bound it to within that.
fn allowed_memory() -> io::Result<NodeSet> {
    match memory_policy(0)? {
        (mode, bound) if mode & MODE_BITS == libc::MPOL_BIND => Ok(bound),
        _ => Ok(memory_policy(MPOL_F_MEMS_ALLOWED)?.1),
    }
}

fn memory_policy(flags: c_ulong) -> io::Result<(c_int, NodeSet)> {
    let (mut mode, mut nodes): (c_int, _) = (0, NodeSet::default());
    // SAFETY: Both outputs are writable, and the set has as many bits as the call is told.
    match unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, nodes.as_mut_ptr(), MAX_NODES, 0_usize, flags)
    } {
        0 => Ok((mode, nodes)),
        _ => Err(io::Error::last_os_error()),
    }
}

fn contains(nodes: &NodeSet, node: usize) -> bool {
    nodes.get(node / WORD_BITS).is_some_and(|word| word >> (node % WORD_BITS) & 1 == 1)
}
