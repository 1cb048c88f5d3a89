//! Small kernels, one by one and as a graph, beside the same launches in CUDA.

use std::ptr;

use anyhow::{Result, ensure};
use ur_context::{Arg, Command, GraphBuilder, Kernel, Launch, Module, ModuleSource, Order, Place};

use crate::Rig;
use crate::table::{Goal, compare, time};

const LAUNCHES: u32 = 100;
const ITEMS: u32 = 64;
/// Adds 1 to one word for each work-item.
const PTX: &str = "
.version 6.0
.target sm_50
.address_size 64
.visible .entry count(.param .u64 words) {
    .reg .u32 %item;
    .reg .u64 %at;
    mov.u32 %item, %tid.x;
    ld.param.u64 %at, [words];
    mad.wide.u32 %at, %item, 4, %at;
    red.add.u32 [%at], 1;
    ret;
}\0";

impl Rig {
    pub(crate) fn kernels(&self) -> Result<()> {
        let Self { cuda, context, device, queue, stream, .. } = self;
        let block =
            || context.allocate_zeroed(Place::Device(device), 4 * ITEMS as usize, 0).map(|block| block.as_ptr());
        let (ours, theirs) = (block()?, block()?);
        // SAFETY: The kernel touches one word of its block for each work-item. The blocks and CUDA's handles live as long
        // as the process, and each replay is waited for.
        unsafe {
            let kernel = Kernel::new(&Module::new(context, device, &ModuleSource::native(PTX.as_bytes()))?, "count")?;
            let (args, mut builder) = ([Arg::Pointer(ours)], GraphBuilder::new(context, device, Order::InOrder)?);
            let (launch, function) = (Launch::of_groups(&kernel, [1; 3], [ITEMS, 1, 1], &args), self.direct_kernel()?);
            let direct_launch =
                || cuda.launch(function, 1, 1, 1, ITEMS, 1, 1, 0, *stream, &ptr::from_ref(&theirs).cast(), 0);
            let submit = || Ok(queue.submit(Command::Launch(&launch), &[])?);
            compare(
                "submit a kernel",
                Goal::Within(1.15),
                || time(LAUNCHES, direct_launch).and_then(|time| self.direct_wait().map(|()| time)),
                || time(LAUNCHES, submit).and_then(|time| Ok(queue.finish().map(|()| time)?)),
            )?;
            compare(
                "round trip of a kernel",
                Goal::Within(1.15),
                || time(LAUNCHES, || direct_launch().and_then(|()| self.direct_wait())),
                || time(LAUNCHES, || submit().and_then(|()| Ok(queue.finish()?))),
            )?;

            (0..LAUNCHES).try_for_each(|_| builder.launch(&launch, &[]).map(drop))?;
            let (mut graph, direct) = (builder.finish()?, self.direct_graph(direct_launch)?);
            compare(
                &format!("replay {LAUNCHES} kernels, and wait"),
                Goal::Within(1.15),
                || time(20, || cuda.launch_graph(direct, *stream).and_then(|()| self.direct_wait())),
                || time(20, || Ok(graph.replay(queue).and_then(|()| queue.finish())?)),
            )?;
            let mut counts = [0_u32; 2];
            for (count, block) in counts.iter_mut().zip([ours, theirs]) {
                cuda.copy(ptr::from_mut(count).cast(), block, 4, *stream).and_then(|()| self.direct_wait())?;
            }
            ensure!(counts[0] == counts[1] && counts[0] > 0, "the two sides ran {counts:?} kernels");
        }
        Ok(())
    }

    fn direct_kernel(&self) -> Result<usize> {
        let (mut module, mut function) = (0, 0);
        // SAFETY: The text ends in a zero, and the outputs are valid.
        unsafe {
            self.cuda.load_module(&mut module, PTX.as_ptr())?;
            self.cuda.function(&mut function, module, c"count".as_ptr())?;
        }
        Ok(function)
    }

    fn direct_graph(&self, launch: impl Fn() -> Result<()>) -> Result<usize> {
        let (cuda, [mut graph, mut executable]) = (&self.cuda, [0; 2]);
        // SAFETY: The outputs are valid, and a capture runs nothing.
        unsafe {
            cuda.begin_capture(self.stream, 0)?;
            (0..LAUNCHES).try_for_each(|_| launch())?;
            cuda.end_capture(self.stream, &mut graph)?;
            cuda.instantiate(&mut executable, graph, 0)?;
        }
        Ok(executable)
    }
}
