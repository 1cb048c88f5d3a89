//! The step that writes most of a device's free memory and reads it back.

use anyhow::{Context as _, Result, ensure};
use ur_context::Error;
use zectx_testkit::MemoryType::{Device, RegHost};
use zectx_testkit::{BufferOptions, TestBuffer};

use super::bed::{Bed, CannotRun, compare, library_error};
use crate::driver;
use crate::output::bytes;

const PERCENT_OF_FREE: usize = 90;
const LARGEST_BLOCK: usize = 64 << 20;
const PAGE: usize = 64 << 10;
/// Each block gets the same data, shifted by this much more than the block before.
const SHIFT: usize = 256;

/// All blocks are written before any is read, so two that share memory are found too. A second pass inverts every bit.
pub(super) fn most_of_it(bed: &mut Bed<'_>, devices: usize) -> Result<()> {
    let free = bed.device.free_memory();
    let mut wanted = free.free / 100 * PERCENT_OF_FREE;
    if bed.device.properties().integrated || driver::is_software(&bed.device) {
        // The memory is the host's, and running out of that ends some process instead of failing a call.
        let host = rustix::system::sysinfo();
        wanted = wanted.min(host.freeram as usize * host.mem_unit as usize / 2 / devices);
    }
    let size = (wanted / 16).min(LARGEST_BLOCK).min(bed.device.properties().max_allocation as usize);
    ensure!(size >= PAGE, CannotRun("the device has next to no free memory"));
    // A pool rounds other sizes up, which would use up more than is tested.
    let size = 1 << size.ilog2();

    let (blocks, limit) = allocate(bed, wanted / size, size)?;
    let (count, seed) = (blocks.len(), bed.seed());
    let staging = |size| TestBuffer::new(&bed.context, &bed.device, RegHost, size);
    let (mut written, mut read) = (staging(size + count * SHIFT)?, staging(size)?);
    for inversion in [0, u64::MAX] {
        stamp(written.host_mut(), seed, inversion);
        for (index, block) in blocks.iter().enumerate() {
            bed.doing(format_args!("writing block {} of {count}", index + 1))?;
            // SAFETY: Both ranges lie in buffers of ours, and the call waits for the copy.
            unsafe { bed.context.copy_now(&bed.device, block.as_ptr(), written.as_ptr().add(index * SHIFT), size) }?;
        }
        for (index, block) in blocks.iter().enumerate() {
            bed.doing(format_args!("reading block {} of {count}", index + 1))?;
            read.copy_from(block)?;
            let expected = &written.host()[index * SHIFT..][..size];
            compare(read.host(), expected).with_context(|| format!("the block at {:?}", block.as_ptr()))?;
        }
    }
    let [tested, all] = [count * size, free.free].map(|size| bytes(size as u64));
    bed.covered = Some(format!("{tested} of {all} free ({}){limit}", free.source));
    Ok(())
}

/// Gives fewer blocks, and the words that say why, if a budget ends them or the free memory was only estimated.
fn allocate(bed: &Bed<'_>, count: usize, size: usize) -> Result<(Vec<TestBuffer>, &'static str)> {
    let (mut blocks, options) = (Vec::new(), BufferOptions::new().with_host_view(false));
    for index in 0..count {
        bed.doing(format_args!("allocating block {} of {count}, each of {}", index + 1, bytes(size as u64)))?;
        let error = match TestBuffer::with_options(&bed.context, &bed.device, Device, size, &options) {
            Ok(block) => {
                blocks.push(block);
                continue;
            }
            Err(error) => error.into(),
        };
        let limit = match library_error(&error) {
            Some(Error::OutOfMemory(shortage)) if shortage.budget.is_some() => ", within ZECTX_BUDGET",
            Some(Error::OutOfMemory(shortage)) if shortage.free_is_estimate => ", as the driver refused more",
            _ => return Err(error),
        };
        // The driver needs some room for the copies.
        blocks.truncate(index * PERCENT_OF_FREE / 100);
        ensure!(!blocks.is_empty(), CannotRun("this process can have next to none of the device's memory"));
        bed.context.trim(0)?;
        return Ok((blocks, limit));
    }
    Ok((blocks, ""))
}

/// Gives each word a value that no other has, with about half of its bits set.
fn stamp(data: &mut [u8], seed: u64, inversion: u64) {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    for (word, index) in data.as_chunks_mut().0.iter_mut().zip(0..) {
        *word = (seed.wrapping_add(index).wrapping_mul(ODD) ^ inversion).to_ne_bytes();
    }
}
