//! CUDA graphs, which stand for the launches of a regular list that is run again.
//!
//! Only launches go in, and only those without events. All else stays a step between two graphs, and so keeps the rules
//! of a stream, such as those for ordinary host memory.

use std::ptr;
use std::sync::Arc;

use zectx_front::Result;

use crate::gpu::{Current, Gpu};
use crate::kernel::Launch;
use crate::stream::Step;
use crate::sys::{Handle, output};
use crate::work::Work;

/// Fewer launches are issued as quickly one by one.
const FEWEST_LAUNCHES: usize = 3;

/// Launches that run one after another.
pub(crate) struct Graph {
    gpu: &'static Gpu,
    executable: Handle,
    /// They keep their modules loaded.
    _launches: Vec<Launch>,
}

/// The same steps, with a graph for each run of launches that CUDA accepts as one.
pub(crate) fn with_graphs(gpu: &'static Gpu, steps: &[Step]) -> Vec<Step> {
    let as_graph = |run: &[Step]| {
        let launches: Vec<_> = run.iter().filter_map(|step| step.work.launch()).cloned().collect();
        let graph = (launches.len() >= FEWEST_LAUNCHES).then(|| Graph::new(gpu, launches))?.ok()?;
        Some(vec![Step { waits: Default::default(), work: Work::Graph(Arc::new(graph)), signal: None }])
    };
    let runs = steps.chunk_by(|first, second| fits_a_graph(first) && fits_a_graph(second));
    runs.flat_map(|run| as_graph(run).unwrap_or_else(|| run.to_vec())).collect()
}

fn fits_a_graph(step: &Step) -> bool {
    let is_suitable = matches!(step.work, Work::Nothing) || step.work.launch().is_some_and(Launch::fits_a_graph);
    is_suitable && step.waits.is_empty() && step.signal.is_none()
}

impl Graph {
    fn new(gpu: &'static Gpu, launches: Vec<Launch>) -> Result<Self> {
        let (_current, cu) = (gpu.enter()?, gpu.cu);
        // SAFETY: The launches' GPU is current. Each handle comes from a call before, each node follows at most one
        // other, and an executable graph does not need the one that it was made from.
        let executable = unsafe {
            let graph = output(|graph| (cu.cuGraphCreate)(graph, 0))?;
            let add = |last: Option<Handle>, launch: &Launch| {
                let (after, count) = last.as_ref().map_or((ptr::null(), 0), |last| (ptr::from_ref(last), 1));
                launch
                    .as_node(|it| output(|node| (cu.cuGraphAddKernelNode_v2)(node, graph, after, count, it)))
                    .map(Some)
            };
            let instantiate = |_| output(|executable| (cu.cuGraphInstantiateWithFlags)(executable, graph, 0));
            let executable = launches.iter().try_fold(None, add).and_then(instantiate);
            let _ = (cu.cuGraphDestroy)(graph);
            executable
        }?;
        Ok(Self { gpu, executable, _launches: launches })
    }

    /// Has the contract of [`Work::issue`].
    pub(crate) unsafe fn issue(&self, current: &Current, stream: Handle) -> Result {
        // SAFETY: By this function's contract.
        unsafe { (current.gpu.cu.cuGraphLaunch)(self.executable, stream) }.check()
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: The graph is ours, and CUDA lets a run of it finish.
            let _ = unsafe { (self.gpu.cu.cuGraphExecDestroy)(self.executable) };
        }
    }
}
