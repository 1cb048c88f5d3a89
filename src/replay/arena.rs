//! The blocks of one pass over a script, in a context of their own.

use std::ptr::NonNull;

use anyhow::{Context as _, Result};
use ur_context::{Config, Context, Device, MemoryKind};

use crate::trace::{Kind, Place, Step};

/// Gives a script's slots their memory.
pub(super) trait Blocks {
    fn context(&self) -> &Context;

    /// Allocates the step's slot. The block stays valid until its free, or until `self` is dropped.
    fn allocate(&mut self, step: &Step, place: Place) -> Result<NonNull<u8>>;

    /// Frees a slot that no unfinished command uses.
    fn free(&mut self, slot: u32) -> Result<()>;

    fn apply(&mut self, step: &Step) -> Result<()> {
        match step.place {
            Some(place) => self.allocate(step, place).map(drop),
            None => self.free(step.slot),
        }
        .with_context(|| format!("line {}", step.line))
    }
}

/// The position, among the context's devices, of the one that stands in for a recorded device.
pub(super) fn device_index(context: &Context, place: Place) -> usize {
    usize::from(place.device) % context.devices().len()
}

/// Where a context allocates for a place of the script.
pub(super) fn stand_in_for(context: &Context, place: Place) -> ur_context::Place<'_> {
    let kind = match place.kind {
        Kind::Device => MemoryKind::Device,
        Kind::Host => MemoryKind::Host,
        Kind::Shared => MemoryKind::Shared,
        Kind::SharedReadOnly => MemoryKind::SharedReadOnly,
    };
    ur_context::Place::new(kind, &context.devices()[device_index(context, place)])
}

pub(super) struct Arena {
    context: Context,
    slots: Vec<Option<NonNull<u8>>>,
}

impl Arena {
    /// Runs `pass`, and then frees what the trace left live and releases the context.
    pub(super) fn run<T>(devices: &[Device], config: &Config, pass: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut arena = Self { context: Context::with_config(devices, config.clone())?, slots: Vec::new() };
        let outcome = pass(&mut arena);
        let freed = (0..arena.slots.len() as u32).map(|slot| arena.free(slot)).fold(Ok(()), Result::and);
        let released = arena.context.release();
        let value = outcome?;
        freed?;
        released?;
        Ok(value)
    }

    pub(super) fn allocate_and_free(&self, place: Place, size: u64) -> ur_context::Result<()> {
        let block = self.context.allocate(stand_in_for(&self.context, place), size as usize, 0)?;
        // SAFETY: Nothing else knows the block.
        unsafe { self.context.free(block.as_ptr()) }
    }
}

impl Blocks for Arena {
    fn context(&self) -> &Context {
        &self.context
    }

    fn allocate(&mut self, step: &Step, place: Place) -> Result<NonNull<u8>> {
        let block = self.context.allocate(stand_in_for(&self.context, place), step.size as usize, 0)?;
        let slot = step.slot as usize;
        if slot >= self.slots.len() {
            self.slots.resize(slot + 1, None);
        }
        self.slots[slot] = Some(block);
        Ok(block)
    }

    fn free(&mut self, slot: u32) -> Result<()> {
        let Some(block) = self.slots[slot as usize].take() else { return Ok(()) };
        // SAFETY: The block came from this context and has just left its only slot. The verifier, which alone submits
        // commands, waits for them before it frees and before it ends.
        Ok(unsafe { self.context.free(block.as_ptr()) }?)
    }
}
