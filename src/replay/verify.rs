//! Checks a replay twice over: by the blocks' addresses, and by stamps that queues write into their ends and read back.
//!
//! Consecutive frees share one wait. All of them are carried out before the next allocation, so the pools see exactly
//! the trace's sequence of calls.

use std::collections::{BTreeMap, HashMap};
use std::ptr::NonNull;

use anyhow::{Context as _, Result, bail, ensure};
use serde::Serialize;
use ur_context::{Command, Context, Event, Queue, QueueOptions};
use zectx_testkit::{MemoryType, TestBuffer};

use super::arena::{Blocks, device_index};
use super::script::Script;
use crate::driver;
use crate::trace::{Place, Step};

/// The bytes that mark a block: the first half goes to its start, and the second to its end.
type Stamp = [u8; 16];
const STAMP_BYTES: usize = size_of::<Stamp>();
const STAMPS_IN_FLIGHT: usize = 1024;

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Verification {
    pub(super) blocks: u64,
    /// False on a driver that moves no data.
    pub(super) stamps_checked: bool,
}

#[derive(Clone, Copy)]
struct Block {
    start: NonNull<u8>,
    size: usize,
    line: u64,
    device: usize,
}

impl Block {
    /// Differs for every block of a trace.
    fn stamp(&self) -> Stamp {
        u128::from(self.line).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835).to_le_bytes()
    }

    /// Each end's address, its offset in the stamp, and its length. A tiny block has only a start.
    fn ends(&self) -> impl Iterator<Item = (*mut u8, usize, usize)> {
        let head = self.size.min(STAMP_BYTES / 2);
        let tail = (self.size - head).min(STAMP_BYTES / 2);
        let start = self.start.as_ptr();
        [(start, 0, head), (start.wrapping_add(self.size - tail), head, tail)].into_iter().filter(|end| end.2 > 0)
    }
}

pub(super) fn run(script: &mut Script, blocks: &mut impl Blocks) -> Result<Verification> {
    let stamper = Stamper::new(blocks.context())?;
    let mut verifier =
        Verifier { blocks, stamper, live: HashMap::new(), by_address: BTreeMap::new(), leaving: Vec::new() };
    script.play("verifying", |steps| {
        steps.iter().try_for_each(|step| match step.place {
            Some(place) => verifier.allocate(step, place),
            None => verifier.leave(step.slot),
        })
    })?;
    let never_freed: Vec<u32> = verifier.live.keys().copied().collect();
    never_freed.into_iter().try_for_each(|slot| verifier.leave(slot))?;
    verifier.settle()?;
    Ok(Verification { blocks: script.totals.allocations, stamps_checked: verifier.stamper.is_some() })
}

struct Verifier<'a, B> {
    blocks: &'a mut B,
    stamper: Option<Stamper>,
    live: HashMap<u32, Block>,
    by_address: BTreeMap<usize, Block>,
    /// Blocks that the trace has freed, whose stamps are yet to be read.
    leaving: Vec<(u32, Block)>,
}

impl<B: Blocks> Verifier<'_, B> {
    fn allocate(&mut self, step: &Step, place: Place) -> Result<()> {
        self.settle()?;
        let start = self.blocks.allocate(step, place).with_context(|| format!("line {}", step.line))?;
        let device = device_index(self.blocks.context(), place);
        let block = Block { start, size: step.size as usize, line: step.line, device };
        let address = start.addr().get();
        // Live blocks are disjoint, so only the last that starts before this one's end can reach into it.
        if let Some((&other_address, other)) = self.by_address.range(..address.saturating_add(block.size)).next_back()
            && other_address + other.size > address
        {
            bail!(
                "the block of line {} ({} bytes at {address:#x}) overlaps the live block of line {} ({} bytes at \
                 {other_address:#x})",
                block.line,
                block.size,
                other.line,
                other.size
            );
        }
        self.by_address.insert(address, block);
        self.live.insert(step.slot, block);
        self.stamper.as_mut().map_or(Ok(()), |stamper| stamper.write(&block))
    }

    fn leave(&mut self, slot: u32) -> Result<()> {
        self.leaving.extend(self.live.remove_entry(&slot));
        if self.leaving.len() == STAMPS_IN_FLIGHT { self.settle() } else { Ok(()) }
    }

    /// Checks the stamps of the leaving blocks, and frees them.
    fn settle(&mut self) -> Result<()> {
        if let Some(stamper) = &mut self.stamper {
            stamper.check(self.leaving.iter().map(|(_, block)| block))?;
        }
        for (slot, block) in self.leaving.drain(..) {
            self.by_address.remove(&block.start.addr().get());
            self.blocks.free(slot).with_context(|| format!("freeing the block of line {}", block.line))?;
        }
        Ok(())
    }
}

/// Moves stamps between pinned host memory and blocks, on one in-order queue for each device.
struct Stamper {
    queues: Vec<Queue>,
    /// Room for the stamps on their way to blocks, then for those on their way back.
    staging: TestBuffer,
    /// How much of the first half unfinished copies may still read.
    written: usize,
}

impl Stamper {
    /// `None` if the driver moves no data.
    fn new(context: &Context) -> Result<Option<Self>> {
        let devices = context.devices();
        for device in devices {
            if !driver::moves_data(context, device)? {
                return Ok(None);
            }
        }
        let queues = devices.iter().map(|device| Queue::new(context, device, &QueueOptions::default()));
        let staging = TestBuffer::new(context, &devices[0], MemoryType::RegHost, 2 * STAMPS_IN_FLIGHT * STAMP_BYTES)?;
        Ok(Some(Self { queues: queues.collect::<Result<_, _>>()?, staging, written: 0 }))
    }

    /// One stamp's staging memory. Devices use other parts meanwhile, so there is no reference to the whole.
    fn stage(&self, index: usize) -> *mut Stamp {
        assert!(index < 2 * STAMPS_IN_FLIGHT);
        self.staging.as_ptr().cast::<Stamp>().wrapping_add(index)
    }

    fn write(&mut self, block: &Block) -> Result<()> {
        if self.written == STAMPS_IN_FLIGHT {
            self.queues.iter().try_for_each(Queue::finish)?;
            self.written = 0;
        }
        let stage = self.stage(self.written);
        self.written += 1;
        // SAFETY: The stage is in our host memory, and no copy has used it since the queues last finished.
        unsafe { stage.write(block.stamp()) };
        for (dst, offset, size) in block.ends() {
            let src = stage.cast::<u8>().wrapping_add(offset);
            // SAFETY: Both ranges lie in live blocks, and neither is freed or reused before a wait for this queue.
            unsafe { self.queues[block.device].submit(Command::Copy { dst, src, size }, &[]) }?;
        }
        Ok(())
    }

    fn check<'a>(&mut self, blocks: impl Iterator<Item = &'a Block>) -> Result<()> {
        let readings = (STAMPS_IN_FLIGHT..).zip(blocks).map(|(index, block)| {
            let stage = self.stage(index);
            Ok((block, stage, self.read(block, stage)?))
        });
        let readings: Vec<_> = readings.collect::<Result<_>>()?;
        // Waiting for the newest first leaves nothing to wait for in the others on its queue.
        for (block, stage, events) in readings.into_iter().rev() {
            events.iter().rev().try_for_each(Event::wait)?;
            // SAFETY: The stage is in our host memory, and the copies into it have finished.
            let found = unsafe { stage.read() };
            let (expected, length) = (block.stamp(), block.size.min(STAMP_BYTES));
            ensure!(
                found[..length] == expected[..length],
                "the block of line {} ({} bytes at {:p}) lost its stamp: its ends hold {:02x?}, not {:02x?}",
                block.line,
                block.size,
                block.start,
                &found[..length],
                &expected[..length]
            );
        }
        Ok(())
    }

    /// Starts to copy a block's ends into `stage`.
    fn read(&self, block: &Block, stage: *mut Stamp) -> Result<Vec<Event>> {
        // SAFETY: The stage is in our host memory, and the last check waited for its copies or ended the run.
        unsafe { stage.write(block.stamp().map(|byte| !byte)) };
        let copy = |(src, offset, size): (*mut u8, usize, usize)| {
            let dst = stage.cast::<u8>().wrapping_add(offset);
            // SAFETY: Both ranges lie in live blocks, and neither is freed or reused before a wait for this copy.
            unsafe { self.queues[block.device].submit_with_event(Command::Copy { dst, src, size }, &[]) }
        };
        Ok(block.ends().map(copy).collect::<Result<_, _>>()?)
    }
}

impl Drop for Stamper {
    /// After a failure copies may be unfinished, and their memory is about to be freed.
    fn drop(&mut self) {
        for queue in &self.queues {
            // The failure that ended the run is the one to report.
            let _ = queue.finish();
        }
    }
}

#[cfg(test)]
mod tests {
    use zectx_testkit::TestBed;

    use super::*;

    /// A faulty allocator, which puts the blocks at given offsets in one buffer and may write there on a free.
    struct Planted {
        context: Context,
        buffer: TestBuffer,
        offsets: std::vec::IntoIter<usize>,
        scribble_at: Option<usize>,
    }

    impl Blocks for Planted {
        fn context(&self) -> &Context {
            &self.context
        }

        fn allocate(&mut self, _: &Step, _: Place) -> Result<NonNull<u8>> {
            Ok(NonNull::new(self.buffer.as_ptr().wrapping_add(self.offsets.next().unwrap())).unwrap())
        }

        fn free(&mut self, _: u32) -> Result<()> {
            if let Some(offset) = self.scribble_at.take() {
                self.buffer.to_host()?;
                self.buffer.host_mut()[offset] ^= 1;
                self.buffer.to_device()?;
            }
            Ok(())
        }
    }

    /// Verifies blocks of 100, 50 and 3 bytes, of which the second is freed before the third is allocated.
    fn verify(offsets: [usize; 3], scribble_at: Option<usize>) -> Result<Verification, String> {
        let bed = TestBed::new();
        let context = bed.context().clone();
        let buffer = TestBuffer::new(&context, &context.devices()[0], MemoryType::Device, 1024).unwrap();
        let mut planted = Planted { context, buffer, offsets: Vec::from(offsets).into_iter(), scribble_at };
        let trace = "Action,Pointer,Size\nallocate,a,100\nallocate,b,50\nfree,b,50\nallocate,c,3\n";
        run(&mut Script::read(trace.as_bytes(), crate::trace::OtherLines::Refuse).unwrap(), &mut planted)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn blocks_that_touch_or_reuse_freed_memory_pass() {
        for offsets in [[200, 300, 300], [200, 150, 197]] {
            assert!(verify(offsets, None).unwrap().stamps_checked);
        }
    }

    #[test]
    fn a_planted_overlap_is_caught_with_both_lines() {
        for second in [151, 200, 220, 299] {
            let message = verify([200, second, 600], None).unwrap_err();
            assert!(message.contains("line 3") && message.contains("overlaps the live block of line 2"), "{message}");
        }
    }

    #[test]
    fn one_changed_bit_at_either_end_of_a_live_block_is_caught() {
        for offset in [200, 207, 292, 299] {
            let message = verify([200, 400, 600], Some(offset)).unwrap_err();
            assert!(message.contains("line 2") && message.contains("lost its stamp"), "{message}");
        }
    }
}
