//! Blocks of over 4 GiB, on cards whose kernels use 32-bit offsets unless they are built not to.
//!
//! The flag for that slows every kernel, so it is added only on request, as by Intel's adapters. A launch that would
//! need it is refused, since the kernel would run and give wrong results.

use crate::{Context, Device, Error, Result};

const FLAG: &str = "-ze-opt-greater-than-4GB-buffer-required";

/// The options to build with.
pub(super) fn build_options(context: &Context, device: &Device, given: &str) -> String {
    let is_wanted = device.card().needs_flag_for_large_buffers() && context.config().relaxed_allocation_limits();
    if is_wanted && !given.contains(FLAG) { format!("{given} {FLAG}") } else { given.to_owned() }
}

/// Whether kernels that were built with these options address any block. The setting vouches for those of unknown make.
pub(super) fn are_addressed(context: &Context, device: &Device, options: &[&str]) -> bool {
    !device.card().needs_flag_for_large_buffers()
        || context.config().relaxed_allocation_limits()
        || (!options.is_empty() && options.iter().all(|options| options.contains(FLAG)))
}

/// Refuses an argument, of a kernel that cannot address them, which points into such a block.
#[cold]
pub(super) fn check_argument(context: &Context, index: usize, address: *const u8) -> Result<()> {
    if !context.memory().is_in_oversized_block(address) {
        return Ok(());
    }
    let remedy = format!("set UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS=1, or build the kernel with {FLAG}");
    Err(Error::invalid(
        "large buffer",
        format!("argument {index} is in a block that the kernel cannot address; {remedy}"),
    ))
}
