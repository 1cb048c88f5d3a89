//! Checks a command, and decides where it runs and in how many steps. It takes no lock of the queue's, since it may
//! allocate.

use std::sync::Arc;

use level_zero::ListKind;

use super::composite::{Composite, Runner, Scratch};
use super::queue_lanes::QueueLanes;
use super::read_only::is_mishandled_source;
use super::recording::Recording;
use super::region::{End, Region, Transfer};
use crate::lane::{EngineId, Launcher, Op, engine_for_transfers};
use crate::memory::Route;
use crate::{Advice, Device, Engine, Error, MemoryKind, Result};

/// No card's driver does a larger copy inside its append.
pub(crate) const MOST_FOR_THE_CPU: usize = 10 << 20;

pub(crate) enum Plan<'a> {
    /// One append on a home lane.
    Home(Op<'a>),
    /// One append on a copy engine.
    Offload(Op<'a>, EngineId),
    /// A marker after all earlier commands of an out-of-order queue. A barrier also comes before all later ones.
    Join {
        is_barrier: bool,
    },
    Composite(Box<Composite>),
}

impl Plan<'_> {
    /// Only waits and signals.
    pub(crate) const NOTHING: Self = Self::Home(Op::Nothing);
}

impl QueueLanes {
    #[inline]
    pub(crate) fn plan_barrier(&self) -> Plan<'static> {
        if self.is_in_order() { Plan::NOTHING } else { Plan::Join { is_barrier: true } }
    }

    #[inline]
    pub(crate) fn plan_marker(&self, has_waits: bool) -> Plan<'static> {
        if self.is_in_order() || has_waits { Plan::NOTHING } else { Plan::Join { is_barrier: false } }
    }

    /// Advice, or else a prefetch.
    pub(crate) fn plan_hint(&self, start: *const u8, size: usize, advice: Option<Advice>) -> Result<Plan<'static>> {
        if size == 0 {
            return Ok(Plan::NOTHING);
        }
        check_range("start", start, size).map(|()| Plan::Home(Op::Hint { start, size, advice }))
    }

    #[inline]
    pub(crate) fn plan_launch<'a>(&self, launch: &'a dyn Launcher, is_empty: bool) -> Result<Plan<'a>> {
        if !self.engine().computes {
            return Err(Error::invalid("queue", "it is on a copy engine, which runs no kernels"));
        }
        Ok(if is_empty { Plan::NOTHING } else { Plan::Home(Op::Launch(launch)) })
    }

    #[inline]
    pub(super) fn runs_at_home(&self, recording: &Recording) -> bool {
        self.kind() == ListKind::Immediate && self.engine().ordinal == recording.engine().ordinal
    }

    /// The recording is of the queue's device.
    #[inline]
    pub(crate) fn plan_replay<'a>(&self, recording: &'a Arc<Recording>) -> Plan<'a> {
        if self.runs_at_home(recording) {
            Plan::Home(Op::Launch(recording))
        } else {
            Plan::Composite(Composite::replay(recording, Runner::Immediate(recording.engine())))
        }
    }

    /// The caller vouches for the source, which may be read at once.
    #[inline]
    pub(crate) unsafe fn plan_copy(&self, dst: *mut u8, src: *const u8, size: usize) -> Result<Plan<'static>> {
        if size == 0 {
            return Ok(Plan::NOTHING);
        }
        check_range("destination", dst, size)?;
        check_range("source", src, size)?;
        // SAFETY: The caller vouches for the source.
        unsafe { self.plan_transfer(Transfer::linear(dst, src, size)) }
    }

    /// The caller vouches for the source, which may be read at once.
    pub(crate) unsafe fn plan_region(&self, dst: *mut u8, src: *const u8, region: &Region) -> Result<Plan<'static>> {
        let Some(transfer) = region.between(dst, src)? else { return Ok(Plan::NOTHING) };
        check_range("destination", dst, 0)?;
        check_range("source", src, 0)?;
        // SAFETY: The caller vouches for the source.
        unsafe { self.plan_transfer(self.kept_off_the_cpu(transfer)) }
    }

    /// The same transfer in a form for which an append does not wait: the driver's CPU copies take no regions.
    fn kept_off_the_cpu(&self, transfer: Transfer) -> Transfer {
        let is_cpus = self.device().card().copies_inside_appends() && transfer.size() <= MOST_FOR_THE_CPU;
        if !(is_cpus && transfer.is_linear()) {
            return transfer;
        }
        let region = Transfer { stays_a_region: true, ..transfer };
        if region.op().is_some() && !self.is_far_into_an_allocation(&region) { region } else { transfer }
    }

    #[inline]
    unsafe fn plan_transfer(&self, transfer: Transfer) -> Result<Plan<'static>> {
        let (dst, src) = (transfer.dst.first, transfer.src.first);
        let route =
            if self.copies().needs_routes { self.memory().route(self.device(), dst, src)? } else { Route::default() };
        let (uploader, span) =
            (route.dst_owner.as_ref().unwrap_or(self.device()), transfer.src.past(transfer.extent) - src.addr());
        if is_mishandled_source(self.memory(), uploader, src, span) {
            // SAFETY: The caller vouches for the source, which the host can read.
            return unsafe { self.plan_from_pinned_copy(transfer) }.map(Plan::Composite);
        }
        if !route.is_direct() {
            return self.plan_routed(transfer, route).map(Plan::Composite);
        }
        if self.is_beyond_copy_engines(self.device(), &transfer) {
            return Ok(Plan::Composite(Composite::copy(transfer, self.runner_for_awkward(&transfer)?)));
        }
        Ok(match (transfer.op(), self.copy_engine_for(&transfer)) {
            (Some(op), None) => Plan::Home(op),
            // A composite starts and ends on the home lane, where a caller who has its handle expects all work.
            (Some(_), Some(engine)) if self.is_exposed() => {
                Plan::Composite(Composite::copy(transfer, Runner::Side(self.device().clone(), engine)))
            }
            (Some(op), Some(engine)) => Plan::Offload(op, engine),
            (None, _) => Plan::Composite(Composite::copy(transfer, Runner::Home)),
        })
    }

    /// Reads the source now, as Intel's driver does with read-only memory. The caller vouches that the host can.
    #[cold]
    unsafe fn plan_from_pinned_copy(&self, transfer: Transfer) -> Result<Box<Composite>> {
        // SAFETY: The caller vouches for the source.
        let (pinned, upload) = unsafe { Scratch::with_source_of(self.memory(), transfer) }?;
        let upload = self.kept_off_the_cpu(upload);
        let offloaded = || Some(Runner::Side(self.device().clone(), self.copy_engine_for(&upload)?));
        let runner = self.required_runner(&upload)?.or_else(offloaded).unwrap_or(Runner::Home);
        Ok(Composite::upload(pinned, upload, runner))
    }

    /// The lane for a copy from pinned memory, unless any of the queue's own can do it.
    fn required_runner(&self, upload: &Transfer) -> Result<Option<Runner>> {
        match self.memory().route(self.device(), upload.dst.first, upload.dst.first)?.dst_owner {
            Some(owner) => self.runner_on(&owner, upload).map(Some),
            None => {
                self.is_beyond_copy_engines(self.device(), upload).then(|| self.runner_for_awkward(upload)).transpose()
            }
        }
    }

    /// The lane for a region that is beyond copy engines: one whose copies none does. Pageable memory that needs one has the
    /// region cut into pieces instead, if that helps.
    fn runner_for_awkward(&self, transfer: &Transfer) -> Result<Runner> {
        if let Some(engine) = self.engine_for_pageable(transfer).filter(|_| !self.is_far_into_an_allocation(transfer)) {
            return Ok(Runner::Side(self.device().clone(), engine));
        }
        if self.engine().computes && !self.copies().driver_offloads {
            return Ok(Runner::Home);
        }
        Ok(Runner::Side(self.device().clone(), EngineId::home(self.device(), Engine::Compute(0), self.settings(), 0)?))
    }

    /// A copy with an end that the queue's device cannot reach.
    fn plan_routed(&self, transfer: Transfer, route: Route) -> Result<Box<Composite>> {
        for owner in route.src_owner.iter().chain(&route.dst_owner) {
            if self.memory().route(owner, transfer.dst.first, transfer.src.first)?.is_direct() {
                return Ok(Composite::copy(transfer, self.runner_on(owner, &transfer)?));
            }
        }
        let runner = |owner: Option<Device>| match owner {
            None if !self.is_beyond_copy_engines(self.device(), &transfer) => Ok(Runner::Home),
            owner => self.runner_on(owner.as_ref().unwrap_or(self.device()), &transfer),
        };
        let (reader, writer) = (runner(route.src_owner)?, runner(route.dst_owner)?);
        Ok(Composite::staged_copy(transfer, reader, writer, self.staging().for_transfer(self.memory(), &transfer)?))
    }

    /// A side lane on this device: its engine for transfers, if that can do this one.
    fn runner_on(&self, device: &Device, transfer: &Transfer) -> Result<Runner> {
        let needs_compute = self.is_beyond_copy_engines(device, transfer);
        let engine = if needs_compute { Engine::Compute(0) } else { engine_for_transfers(device, self.settings()) };
        Ok(Runner::Side(device.clone(), EngineId::home(device, engine, self.settings(), 0)?))
    }

    /// Whether a device's copy engine would put some of a region in the wrong place, or cannot take it in one append.
    #[inline]
    fn is_beyond_copy_engines(&self, device: &Device, transfer: &Transfer) -> bool {
        let card = device.card();
        !transfer.is_linear()
            && (card.misplaces_rows_of(transfer.extent[0])
                || transfer.size() > transfer.most_for_a_copy_engine(card)
                || self.is_far_into_an_allocation(transfer))
    }

    /// Whether an end lies further into its driver allocation than a copy engine can take a region.
    fn is_far_into_an_allocation(&self, transfer: &Transfer) -> bool {
        let is_far_in = |end: End| {
            let allocation = self.memory().scope().native().address_range(end.first);
            allocation.is_ok_and(|(base, _)| end.past(transfer.extent) - base.addr() > u32::MAX as usize)
        };
        self.device().card().cuts_region_offsets() && (is_far_in(transfer.dst) || is_far_in(transfer.src))
    }

    /// The copy engine that we send a transfer to, if we do.
    #[inline]
    fn copy_engine_for(&self, transfer: &Transfer) -> Option<EngineId> {
        let ends = [transfer.dst.first, transfer.src.first];
        let is_on_device = |end: &*mut u8| self.memory().find(*end).is_some_and(|it| it.kind == MemoryKind::Device);
        if let Some(engine) = self.engine_for_pageable(transfer) {
            return Some(engine);
        }
        let is_allowed = || self.settings().copy_engine_for_device_copy || !ends.iter().all(is_on_device);
        (transfer.size() >= self.copies().offload_threshold && is_allowed()).then(|| self.next_copy_engine())?
    }

    /// The copy engine that a transfer must go to because an end is pageable, if it must.
    #[inline]
    fn engine_for_pageable(&self, transfer: &Transfer) -> Option<EngineId> {
        // If the driver will not say, it may be, and the copy engine is right for any memory.
        let is_pageable = |end: End| self.memory().type_at(end.first).is_none();
        let must = self.copies().offloads_pageable && (is_pageable(transfer.dst) || is_pageable(transfer.src));
        must.then(|| EngineId::home(self.device(), Engine::Copy(0), self.settings(), 0).ok())?
    }

    #[inline]
    pub(crate) fn plan_fill<'a>(&self, dst: *mut u8, pattern: &'a [u8], size: usize) -> Result<Plan<'a>> {
        if size == 0 {
            return Ok(Plan::NOTHING);
        }
        check_range("destination", dst, size)?;
        if pattern.is_empty() || !size.is_multiple_of(pattern.len()) {
            let reason = format!("its {} bytes do not divide the {size} bytes to fill", pattern.len());
            return Err(Error::invalid("pattern", reason));
        }
        let by_copies = || {
            let seed = Scratch::repeating(self.memory(), pattern, size)?;
            let upload = self.kept_off_the_cpu(seed.copied_to(dst));
            let runner = self.required_runner(&upload)?.unwrap_or(Runner::Home);
            Ok(Plan::Composite(Composite::fill(seed, upload, size, runner)))
        };
        if self.copies().needs_routes && !self.memory().route(self.device(), dst, dst)?.is_direct() {
            return by_copies();
        }
        let native = |engine| native_pattern(dst, pattern, engine).map(|pattern| Op::Fill { dst, pattern, size });
        if size >= self.copies().offload_threshold
            && self.settings().copy_engine_for_fill
            && let Some(engine) = self.next_copy_engine()
            && let Some(op) = native(engine)
        {
            return Ok(Plan::Offload(op, engine));
        }
        native(self.engine()).map_or_else(by_copies, |op| Ok(Plan::Home(op)))
    }

    /// An in-order queue runs one transfer at a time, so it keeps to one engine.
    fn next_copy_engine(&self) -> Option<EngineId> {
        // A caller who has the queue's handle expects all of its work there.
        if self.is_exposed() {
            return None;
        }
        let turn = if self.is_in_order() { 0 } else { self.registry().next_turn() };
        EngineId::for_copies(self.device(), self.settings(), self.kind() == ListKind::Immediate, turn)
    }
}

/// Whether these bytes could be memory.
#[inline(always)]
pub(super) fn is_range(start: *const u8, size: usize) -> bool {
    !start.is_null() && start.addr().checked_add(size).is_some()
}

#[inline]
fn check_range(argument: &'static str, start: *const u8, size: usize) -> Result<()> {
    if is_range(start, size) {
        Ok(())
    } else if start.is_null() {
        Err(Error::invalid(argument, "the pointer is null"))
    } else {
        Err(Error::invalid(argument, format!("{size} bytes from {start:?} reach past the end of the address space")))
    }
}

/// The longest start of `pattern` that the engine can repeat at `dst`, and that repeats to the whole pattern.
#[inline]
pub(super) fn native_pattern(dst: *mut u8, pattern: &[u8], engine: EngineId) -> Option<&[u8]> {
    let longest = (pattern.len() | dst.addr()).trailing_zeros().min(engine.max_fill_pattern.checked_ilog2()?);
    let (start, rest) = pattern.split_at(1 << longest);
    (*rest == pattern[..rest.len()]).then_some(start)
}
