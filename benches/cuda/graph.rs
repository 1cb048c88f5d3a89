//! A graph of small kernels, beside the CUDA graph of the same launches.

use std::ptr;

use anyhow::{Result, ensure};
use ur_context::{Arg, GraphBuilder, Kernel, Launch, Module, ModuleSource, Order, Place};

use crate::Rig;
use crate::table::{Goal, compare, time};

const LAUNCHES: usize = 100;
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
    pub(crate) fn graph(&self) -> Result<()> {
        let Self { cuda, context, device, queue, stream, .. } = self;
        let block =
            || context.allocate_zeroed(Place::Device(device), 4 * ITEMS as usize, 0).map(|block| block.as_ptr());
        let (ours, theirs) = (block()?, block()?);
        // SAFETY: The kernel touches one word of its block for each work-item. The blocks and CUDA's handles live as long
        // as the process, and each replay is waited for.
        unsafe {
            let kernel = Kernel::new(&Module::new(context, device, &ModuleSource::native(PTX.as_bytes()))?, "count")?;
            let (args, mut builder) = ([Arg::Pointer(ours)], GraphBuilder::new(context, device, Order::InOrder)?);
            for _ in 0..LAUNCHES {
                builder.launch(&Launch::of_groups(&kernel, [1; 3], [ITEMS, 1, 1], &args), &[])?;
            }
            let (mut graph, direct) = (builder.finish()?, self.direct_graph(theirs)?);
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
            ensure!(counts[0] == counts[1] && counts[0] > 0, "the two graphs ran {counts:?} kernels");
        }
        Ok(())
    }

    fn direct_graph(&self, words: *mut u8) -> Result<usize> {
        let (cuda, [mut module, mut function, mut graph, mut executable]) = (&self.cuda, [0; 4]);
        // SAFETY: The text ends in a zero, the outputs are valid, and a capture runs nothing.
        unsafe {
            cuda.load_module(&mut module, PTX.as_ptr())?;
            cuda.function(&mut function, module, c"count".as_ptr())?;
            cuda.begin_capture(self.stream, 0)?;
            for _ in 0..LAUNCHES {
                cuda.launch(function, 1, 1, 1, ITEMS, 1, 1, 0, self.stream, &ptr::from_ref(&words).cast(), 0)?;
            }
            cuda.end_capture(self.stream, &mut graph)?;
            cuda.instantiate(&mut executable, graph, 0)?;
        }
        Ok(executable)
    }
}
