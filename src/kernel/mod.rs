//! The one kernel that `check` and `bench` launch: `target[i] = target[i] * 31 + source[i] + salt`, on `u32`.
//!
//! Its result shows how often, in which order and with which arguments it ran.

use anyhow::{Result, ensure};
use ur_context::{Arg, Command, Context, Device, Kernel, Launch, Module, ModuleSource, Queue};

use crate::driver::{NVIDIA, SOFT_DEVICE};

const SPIRV: &[u8] = include_bytes!("mix.spv");
const PTX: &[u8] = include_bytes!("mix.ptx");
const FACTOR: u32 = 31;

pub(crate) struct Mix {
    kernel: Kernel,
    /// How much of each array one work-item takes.
    item_bytes: usize,
}

impl Mix {
    /// The bytes that a launch reads and writes for each byte of its target.
    pub(crate) const TRAFFIC: usize = 3;
    /// Sizes and addresses are multiples of this. With one word for each work-item, a GPU falls short of its bandwidth.
    pub(crate) const GRAIN: usize = 16;

    pub(crate) fn build(context: &Context, device: &Device) -> Result<Self> {
        if device.properties().vendor_id == NVIDIA {
            Self::load(context, device, &ModuleSource::native(PTX), Self::GRAIN)
        } else if device.name().starts_with(SOFT_DEVICE) {
            // That driver runs SPIR-V too, but more slowly than its own module.
            Self::load(context, device, &ModuleSource::native(zectx_soft::TEST_KERNELS), size_of::<u32>())
        } else {
            Self::load(context, device, &ModuleSource::spirv(SPIRV), Self::GRAIN)
        }
    }

    fn load(context: &Context, device: &Device, source: &ModuleSource<'_>, item_bytes: usize) -> Result<Self> {
        // SAFETY: Each module is a valid one of ours, in a format of the driver that gets it.
        let module = unsafe { Module::new(context, device, source) }?;
        Ok(Self { kernel: Kernel::new(&module, "mix")?, item_bytes })
    }

    /// Submits one launch over `size` bytes.
    ///
    /// # Safety
    ///
    /// Both arrays have that size and are aligned, and nothing else touches them until the launch has finished.
    pub(crate) unsafe fn submit(
        &self,
        queue: &Queue,
        [target, source]: [*mut u8; 2],
        size: usize,
        salt: u32,
    ) -> Result<()> {
        let args = [Arg::Pointer(target), Arg::Pointer(source), Arg::value(&salt)];
        let launch = Launch::new(&self.kernel, [size / self.item_bytes, 1, 1], &args);
        // SAFETY: Together, the work-items touch no more than `size` bytes of each array.
        Ok(unsafe { queue.submit(Command::Launch(&launch), &[]) }?)
    }

    /// Checks a target that was all zeros before launches with these salts, in this order.
    pub(crate) fn check(target: &[u8], source: &[u8], salts: &[u32]) -> Result<()> {
        // The result is linear in the source.
        let step = |old: u32, term: u32| old.wrapping_mul(FACTOR).wrapping_add(term);
        let (slope, offset) = salts.iter().fold((0, 0), |(slope, offset), &salt| (step(slope, 1), step(offset, salt)));
        for (index, (found, source)) in target.as_chunks().0.iter().zip(source.as_chunks().0).enumerate() {
            let (found, source) = (u32::from_ne_bytes(*found), u32::from_ne_bytes(*source));
            let expected = source.wrapping_mul(slope).wrapping_add(offset);
            ensure!(
                found == expected,
                "wrong data: the kernel left {found:#010x} in element {index}, not {expected:#010x}"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ur_context::QueueOptions;
    use zectx_testkit::{MemoryType, SoftOptions, TestBed};

    use super::*;
    use crate::pattern::Pattern;

    #[test]
    #[ignore = "needs Intel's OpenCL CPU runtime: tools/test-wheel"]
    fn the_spirv_kernel_passes_the_check_and_a_wrong_order_does_not() -> Result<()> {
        let bed = TestBed::soft(SoftOptions::new().spirv(true));
        let kernel = Mix::load(bed.context(), bed.device(), &ModuleSource::spirv(SPIRV), Mix::GRAIN)?;
        let queue = Queue::new(bed.context(), bed.device(), &QueueOptions::new())?;
        let [target, mut source] = [(); 2].map(|()| bed.buffer(MemoryType::Shared, 0, 4096));
        Pattern::new(1).write(source.host_mut());
        for salt in [5, u32::MAX] {
            // SAFETY: The buffers have this size, and are left alone until the queue is finished.
            unsafe { kernel.submit(&queue, [target.as_ptr(), source.as_ptr()], 4096, salt) }?;
        }
        queue.finish()?;

        assert!(Mix::check(target.host(), source.host(), &[u32::MAX, 5]).is_err());
        Mix::check(target.host(), source.host(), &[5, u32::MAX])
    }
}
