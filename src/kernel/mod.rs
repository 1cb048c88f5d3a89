//! The one kernel that `check` and `bench` launch: `target[i] = target[i] * 31 + source[i] + salt`, on `u32`.
//!
//! Its result shows how often, in which order and with which arguments it ran.

use anyhow::{Result, ensure};
use ur_context::{Arg, Command, Context, Device, Kernel, Launch, Module, ModuleSource, Queue};

use crate::driver::{NVIDIA, SOFT_DEVICE};

const SPIRV: &[u8] = include_bytes!("mix.spv");
const FACTOR: u32 = 31;

pub(crate) struct Mix(Kernel);

impl Mix {
    /// The bytes that a launch reads and writes for each byte of its target.
    pub(crate) const TRAFFIC: usize = 3;

    pub(crate) fn build(context: &Context, device: &Device) -> Result<Self> {
        let source = if device.properties().vendor_id == NVIDIA {
            ModuleSource::native(zectx_cuda::TEST_KERNELS)
        } else if device.name().starts_with(SOFT_DEVICE) {
            ModuleSource::native(zectx_soft::TEST_KERNELS)
        } else {
            ModuleSource::spirv(SPIRV)
        };
        // SAFETY: Each module is a valid one of ours, in the format of the driver that gets it.
        let module = unsafe { Module::new(context, device, &source) }?;
        Ok(Self(Kernel::new(&module, "mix")?))
    }

    /// Submits one launch over `count` elements.
    ///
    /// # Safety
    ///
    /// Both arrays have that many, and nothing else touches them until it has finished.
    pub(crate) unsafe fn submit(
        &self,
        queue: &Queue,
        [target, source]: [*mut u8; 2],
        count: usize,
        salt: u32,
    ) -> Result<()> {
        let args = [Arg::Pointer(target), Arg::Pointer(source), Arg::value(&salt)];
        // SAFETY: The kernel touches one element of each array for each work-item.
        Ok(unsafe { queue.submit(Command::Launch(&Launch::new(&self.0, [count, 1, 1], &args)), &[]) }?)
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
