//! Checks a command, and decides where it runs and in how many steps.

use std::sync::atomic::Ordering;

use super::command::Op;
use super::composite::{Composite, Runner};
use super::engine::Unit;
use super::lanes::Lanes;
use super::region::Transfer;
use super::{Command, Shared};
use crate::{Context, Error, MemoryKind, Result, sharing};

pub(super) enum Plan<'a> {
    /// One append on a home lane.
    Home(Op<'a>),
    /// One append on a copy engine.
    Offload(Op<'a>, Unit),
    /// A marker after all earlier commands of an out-of-order queue. A barrier also comes before all later ones.
    Join {
        is_barrier: bool,
    },
    Composite(Box<Composite>),
}

impl Lanes {
    /// It takes no lock, since it may allocate.
    #[inline]
    pub(super) fn plan<'a>(&self, context: &Context, command: &Command<'a>, has_waits: bool) -> Result<Plan<'a>> {
        const NOTHING: Plan<'static> = Plan::Home(Op::Nothing);
        let hint = |start: *const u8, size, advice| {
            check_range("start", start, size).map(|()| Plan::Home(Op::Hint { start, size, advice }))
        };
        match *command {
            Command::Copy { size: 0, .. } | Command::Fill { size: 0, .. } => Ok(NOTHING),
            Command::Prefetch { size: 0, .. } | Command::Advise { size: 0, .. } => Ok(NOTHING),
            Command::Copy { dst, src, size } => {
                check_range("destination", dst, size)?;
                check_range("source", src, size)?;
                self.plan_copy(context, Transfer::linear(dst, src, size))
            }
            Command::CopyRegion { dst, src, region } => {
                let Some(transfer) = region.between(dst, src)? else { return Ok(NOTHING) };
                check_range("destination", dst, 0)?;
                check_range("source", src, 0)?;
                self.plan_copy(context, transfer)
            }
            Command::Fill { dst, pattern, size } => self.plan_fill(context, dst, pattern, size),
            Command::Prefetch { start, size } => hint(start, size, None),
            Command::Advise { start, size, advice } => hint(start, size, Some(advice)),
            Command::Barrier | Command::Marker | Command::Timestamp if self.is_in_order() => Ok(NOTHING),
            Command::Marker | Command::Timestamp if has_waits => Ok(NOTHING),
            Command::Marker | Command::Timestamp => Ok(Plan::Join { is_barrier: false }),
            Command::Barrier => Ok(Plan::Join { is_barrier: true }),
            Command::Launch(launch) => {
                launch.check(context.inner(), &self.device)?;
                if !self.unit().computes {
                    return Err(Error::invalid("queue", "it is on a copy engine, which runs no kernels"));
                }
                Ok(if launch.is_empty() { NOTHING } else { Plan::Home(Op::Launch(launch)) })
            }
        }
    }

    #[inline]
    fn plan_copy(&self, context: &Context, transfer: Transfer) -> Result<Plan<'static>> {
        let (dst, src) = (transfer.dst.first, transfer.src.first);
        if self.needs_routes {
            let route = sharing::route(context.inner(), &self.device, dst, src);
            if !route.is_direct() {
                return Ok(Plan::Composite(Composite::routed_copy(context, transfer, route)?));
            }
        }
        let Some(op) = transfer.op() else { return Ok(Plan::Composite(Composite::copy(transfer, Runner::Home))) };
        let on_device = |pointer| context.block_info(pointer).is_some_and(|block| block.kind == MemoryKind::Device);
        let allowed = || context.config().queues.copy_engine_for_device_copy || !(on_device(dst) && on_device(src));
        let unit = (transfer.size() >= self.offload_threshold && allowed()).then(|| self.copy_engine(context));
        Ok(unit.flatten().map_or(Plan::Home(op), |unit| Plan::Offload(op, unit)))
    }

    fn plan_fill<'a>(&self, context: &Context, dst: *mut u8, pattern: &'a [u8], size: usize) -> Result<Plan<'a>> {
        check_range("destination", dst, size)?;
        if pattern.is_empty() || !size.is_multiple_of(pattern.len()) {
            let reason = format!("its {} bytes do not divide the {size} bytes to fill", pattern.len());
            return Err(Error::invalid("pattern", reason));
        }
        if self.needs_routes
            && let Some(owner) = sharing::route(context.inner(), &self.device, dst, dst).dst_owner
        {
            return Ok(Plan::Composite(Composite::fill(context, dst, pattern, size, Runner::Owner(owner))?));
        }
        let native = |unit: Unit| native_pattern(dst, pattern, unit).map(|pattern| Op::Fill { dst, pattern, size });
        if size >= self.offload_threshold
            && context.config().queues.copy_engine_for_fill
            && let Some(unit) = self.copy_engine(context)
            && let Some(op) = native(unit)
        {
            return Ok(Plan::Offload(op, unit));
        }
        match native(self.unit()) {
            Some(op) => Ok(Plan::Home(op)),
            None => Ok(Plan::Composite(Composite::fill(context, dst, pattern, size, Runner::Home)?)),
        }
    }

    /// The copy engine for the next transfer. An in-order queue runs one at a time, so it keeps to one engine.
    fn copy_engine(&self, context: &Context) -> Option<Unit> {
        // A caller who has the queue's handle expects all of its work there.
        if self.exposed.load(Ordering::Relaxed) {
            return None;
        }
        let turn = if self.is_in_order() { 0 } else { Shared::of(context.inner()).next_turn() };
        Unit::for_copies(&self.device, &context.config().queues, self.kind == level_zero::ListKind::Immediate, turn)
    }
}

#[inline]
fn check_range(argument: &'static str, start: *const u8, size: usize) -> Result<()> {
    if start.is_null() {
        Err(Error::invalid(argument, "the pointer is null"))
    } else if start.addr().checked_add(size).is_none() {
        Err(Error::invalid(argument, format!("{size} bytes from {start:?} reach past the end of the address space")))
    } else {
        Ok(())
    }
}

/// The longest start of `pattern` that the engine can repeat at `dst`, and that repeats to the whole pattern.
fn native_pattern(dst: *mut u8, pattern: &[u8], unit: Unit) -> Option<&[u8]> {
    let longest = (pattern.len() | dst.addr()).trailing_zeros().min(unit.max_fill_pattern.checked_ilog2()?);
    let (start, rest) = pattern.split_at(1 << longest);
    (*rest == pattern[..rest.len()]).then_some(start)
}
