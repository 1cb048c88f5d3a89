//! The rules about creating lists and queues, and about what may be appended.

use level_zero_sys::*;
use zectx_front::{
    Address, Argument, Command, DeviceId, ListDesc, MemoryKind, QueueDesc, QueueGroup, Region, api_version,
};

use super::events::Defect;
use super::graph::Access;
use super::submit::{QueueState, Submission};
use super::{Id, Ledger, NodeId, Verdict, refusal, require};
use crate::{ListInfo, ObjectKind};

pub(crate) struct ListState {
    pub(super) desc: ListDesc,
    pub(super) closed: bool,
    pub(super) recorded: Vec<Append>,
    /// Its own queue, or the last that ran it.
    pub(super) queue: Option<QueueDesc>,
    commands: u64,
}

/// For each argument: whether it is set, and its value if that could be a pointer.
pub(super) struct KernelState(Vec<Option<Option<Address>>>);

impl KernelState {
    pub(super) fn pointers(&self) -> impl Iterator<Item = Address> {
        self.0.iter().flatten().flatten().copied()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Shape {
    /// It ends as soon as it starts.
    #[default]
    Instant,
    /// The same, but it starts only after all earlier commands of its queue have ended.
    FullBarrier,
    /// Later commands may overtake it.
    Job,
}

/// An event as a list names it. A counter-based one is bound to its node at the append, and may then go away.
#[derive(Clone, Copy)]
pub(super) enum Binding {
    Plain(Id),
    Counter(NodeId),
}

#[derive(Clone, Default)]
pub(super) struct Append {
    pub(super) shape: Shape,
    /// Its memory and its kernel.
    pub(super) uses: Vec<Id>,
    pub(super) accesses: Vec<Access>,
    pub(super) writes_host_memory: bool,
    pub(super) waits: Vec<Binding>,
    pub(super) signal: Option<Binding>,
    pub(super) reset: Option<Id>,
}

impl Append {
    /// The objects that must still exist when it is submitted.
    pub(super) fn needs(&self) -> impl Iterator<Item = Id> {
        let plain = |binding: &Binding| if let Binding::Plain(event) = binding { Some(*event) } else { None };
        self.uses.iter().copied().chain(self.waits.iter().chain(&self.signal).filter_map(plain)).chain(self.reset)
    }
}

impl Ledger {
    fn group(&self, device: DeviceId, ordinal: u32) -> Verdict<QueueGroup> {
        let group = self.info.devices[device].queue_groups.get(ordinal as usize);
        group.copied().ok_or_else(|| refusal!(Argument, INVALID_ARGUMENT, "the device has no queue group {ordinal}"))
    }

    fn check_engine(&self, context: Id, &QueueDesc { device, ordinal, index, .. }: &QueueDesc) -> Verdict {
        let exists = index < self.group(device, ordinal)?.queues;
        require!(exists, Argument, INVALID_ARGUMENT, "queue group {ordinal} has no engine {index}");
        self.check_device(context, device)
    }

    pub(crate) fn check_queue(&self, context: Id, desc: &QueueDesc) -> Verdict {
        let in_order = desc.flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER != 0;
        require!(!in_order, Lists, INVALID_ARGUMENT, "the in-order queue flag is only for immediate lists");
        self.check_engine(context, desc)
    }

    pub(crate) fn add_queue(&mut self, context: Id, desc: &QueueDesc) -> Id {
        let id = self.create(ObjectKind::Queue, Some(context));
        self.queues.insert(id, QueueState::new(*desc));
        id
    }

    pub(crate) fn check_list(&self, context: Id, desc: &ListDesc) -> Verdict {
        if desc.in_order {
            let known = self.info.api_version >= api_version(1, 7);
            require!(known, Version, INVALID_ENUMERATION, "the driver is too old for in-order lists");
            let relaxed = desc.flags & ZE_COMMAND_LIST_FLAG_RELAXED_ORDERING != 0;
            require!(!relaxed, Lists, INVALID_ARGUMENT, "the in-order flag excludes relaxed ordering");
        }
        match &desc.immediate {
            Some(queue) => self.check_engine(context, queue),
            None => self.group(desc.device, desc.ordinal).and_then(|_| self.check_device(context, desc.device)),
        }
    }

    pub(crate) fn add_list(&mut self, context: Id, desc: &ListDesc) -> Id {
        let kind = if desc.immediate.is_some() { ObjectKind::ImmediateList } else { ObjectKind::RegularList };
        let id = self.create(kind, Some(context));
        let list = ListState { desc: *desc, closed: false, recorded: Vec::new(), queue: desc.immediate, commands: 0 };
        self.lists.insert(id, list);
        self.queues.extend(desc.immediate.map(|queue| (id, QueueState::new(queue))));
        id
    }

    pub(super) fn list_mut(&mut self, id: Id) -> &mut ListState {
        self.lists.get_mut(&id).expect("the front lends only live lists")
    }

    pub(crate) fn list_info(&self, id: Id) -> Option<ListInfo> {
        let ListState { desc, queue, commands, .. } = *self.lists.get(&id)?;
        Some(ListInfo {
            handle: self.handle(id),
            device: self.device_handle(desc.device),
            ordinal: desc.ordinal,
            index: queue.map_or(0, |queue| queue.index),
            priority: queue.map_or(ZE_COMMAND_QUEUE_PRIORITY_NORMAL, |queue| queue.priority),
            immediate: desc.immediate.is_some(),
            in_order: desc.in_order,
            copy_offload: desc.hints_copy_offload(),
            synchronous: desc.immediate.is_some_and(|queue| queue.synchronous),
            commands,
        })
    }

    pub(crate) fn close_list(&mut self, id: Id) -> Verdict {
        let list = self.list_mut(id);
        require!(!list.closed, Lists, INVALID_ARGUMENT, "the list is closed already");
        list.closed = list.desc.immediate.is_none();
        Ok(())
    }

    pub(crate) fn reset_list(&mut self, id: Id) -> Verdict {
        self.check_idle(id)?;
        self.clear_list(id);
        Ok(())
    }

    pub(super) fn forget_list(&mut self, id: Id) {
        self.clear_list(id);
        self.lists.remove(&id);
        self.queues.remove(&id);
    }

    fn clear_list(&mut self, id: Id) {
        let list = self.list_mut(id);
        list.closed = false;
        for append in std::mem::take(&mut list.recorded) {
            if let Some(Binding::Counter(node)) = append.signal {
                self.graph.promised.remove(&node);
            }
        }
    }

    pub(crate) fn add_kernel(&mut self, module: Id, arguments: u32) -> Id {
        let id = self.create(ObjectKind::Kernel, Some(module));
        self.kernels.insert(id, KernelState(vec![None; arguments as usize]));
        id
    }

    pub(crate) fn set_argument(&mut self, kernel: Id, index: u32, value: Argument<'_>) {
        if let Some(slot) = self.kernels.get_mut(&kernel).and_then(|kernel| kernel.0.get_mut(index as usize)) {
            *slot = Some(match value {
                Argument::Bytes(bytes) => bytes.try_into().ok().map(Address::from_ne_bytes),
                Argument::Empty(_) => None,
            });
        }
    }

    /// Checks an append and enters it. On an immediate list that submits it.
    pub(crate) fn append(
        &mut self,
        list: Id,
        command: Command<'_, Id, Id>,
        signal: Option<Id>,
        waits: &[Id],
    ) -> Verdict<Submission> {
        require!(!self.lists[&list].closed, Lists, INVALID_ARGUMENT, "the list is closed");
        let mut append = self.describe(list, command)?;
        if matches!(command, Command::Barrier) && waits.is_empty() {
            append.shape = Shape::FullBarrier;
        }
        self.check_events(list, signal, waits)?;
        self.note_append_during_wait(list);
        if let Command::Launch { kernel, .. } = command {
            self.note_narrow_addresses(*kernel);
        }
        if append.shape == Shape::Job && !matches!(command, Command::Timestamp { .. }) {
            self.list_mut(list).commands += 1;
            self.last_used_list = Some(list);
        }
        let mut submission = Submission::default();
        self.bind(list, &mut append, signal, waits, &mut submission);
        if self.lists[&list].desc.immediate.is_some() {
            self.submit_immediate(list, append, &mut submission);
        } else {
            self.list_mut(list).recorded.push(append);
            submission.recorded_in = Some(list);
        }
        Ok(submission)
    }

    pub(super) fn check_events(&self, list: Id, signal: Option<Id>, waits: &[Id]) -> Verdict {
        let desc = &self.lists[&list].desc;
        waits.iter().chain(&signal).try_for_each(|&event| self.check_same_context(list, event))?;
        waits.iter().try_for_each(|&event| self.check_counter_reach(desc.device, event))?;
        signal.map_or(Ok(()), |event| self.check_signaller(desc, event))
    }

    /// Gives an append its events. The waits come first, since one may be the last use of the event that it signals.
    pub(super) fn bind(
        &mut self,
        list: Id,
        append: &mut Append,
        signal: Option<Id>,
        waits: &[Id],
        undo: &mut Submission,
    ) {
        let desc = self.lists[&list].desc;
        for &event in waits.iter().chain(&signal).chain(&append.reset) {
            self.note_if_invisible(desc.device, event);
        }
        for &id in waits {
            let event = self.events[&id];
            if event.counter_based {
                self.note_wait(list, id);
                self.note_counter_wait(list, append, id);
            }
            append.waits.push(if event.counter_based { Binding::Counter(event.node) } else { Binding::Plain(id) });
        }
        let Some(id) = signal else { return };
        let mut event = self.events[&id];
        undo.events.push((id, event));
        event.tied_to = desc.immediate.map(|_| list).or(event.tied_to);
        if event.counter_based {
            self.note_counter_reuse(id);
            event.leaves_data_cached = self.leaves_data_cached(list, append);
            event.node = self.graph.new_id();
            event.source = Some((list, desc.device));
            event.writes_host_memory = append.writes_host_memory;
            self.graph.promised.insert(event.node);
            append.signal = Some(Binding::Counter(event.node));
        } else {
            let affected = self.has_reset_defect && desc.in_order && desc.immediate.is_some();
            event.defect = if affected { Defect::WouldIgnoreReset } else { Defect::Unaffected };
            append.signal = Some(Binding::Plain(id));
        }
        self.events.insert(id, event);
    }

    /// Checks a command's own arguments, and finds what it uses.
    fn describe(&self, list: Id, command: Command<'_, Id, Id>) -> Verdict<Append> {
        let desc = self.lists[&list].desc;
        let mut append = Append { shape: Shape::Job, ..Append::default() };
        match command {
            Command::Copy { destination, source, size } => {
                self.access(list, &mut append, destination, size, true)?;
                self.access(list, &mut append, source, size, false)?;
            }
            Command::CopyRegion { destination, source } => {
                require!(destination.extent == source.extent, Argument, INVALID_ARGUMENT, "the regions differ in size");
                self.access_region(list, &mut append, &destination, true)?;
                self.access_region(list, &mut append, &source, false)?;
            }
            Command::Fill { destination, pattern, size } => {
                check_fill(destination, pattern.len(), size, self.group(desc.device, desc.ordinal)?)?;
                self.access(list, &mut append, destination, size, true)?;
                let known = size == 0 || !append.uses.is_empty();
                require!(known, Fills, INVALID_ARGUMENT, "{destination:#x} is not memory that the driver knows");
            }
            Command::Timestamp { destination } => self.access(list, &mut append, destination, 8, true)?,
            Command::Launch { kernel, .. } => self.use_kernel(list, &mut append, *kernel)?,
            Command::Prefetch { address, size } | Command::Advise { address, size, .. } => {
                append.shape = Shape::Instant;
                self.use_memory(list, &mut append, address, size)?;
            }
            Command::Reset(&event) => {
                self.check_same_context(list, event)?;
                let plain = !self.events[&event].counter_based;
                require!(plain, Events, INVALID_ARGUMENT, "a counter-based event is never reset");
                append = Append { reset: Some(event), ..Append::default() };
            }
            _ => append.shape = Shape::Instant,
        }
        Ok(append)
    }

    /// Adds the blocks that hold these bytes, and says whether the host can read them.
    fn use_memory(&self, list: Id, append: &mut Append, address: Address, size: usize) -> Verdict<bool> {
        let mut host_readable = size > 0;
        for base in self.blocks_for(self.lists[&list].desc.device, address, size)? {
            let block = &self.blocks[&base];
            self.check_same_context(list, block.id)?;
            append.uses.push(block.id);
            host_readable = block.kind != MemoryKind::Device;
        }
        Ok(host_readable)
    }

    fn access(&self, list: Id, append: &mut Append, address: Address, size: usize, writes: bool) -> Verdict {
        append.writes_host_memory |= self.use_memory(list, append, address, size)? && writes;
        if self.detects_races {
            append.accesses.push(Access { bytes: address..address.saturating_add(size), writes });
        }
        Ok(())
    }

    fn access_region(&self, list: Id, append: &mut Append, region: &Region, writes: bool) -> Verdict {
        let [width, height, depth] = region.extent;
        let apart = height < 2 || width <= region.row_pitch;
        require!(apart, Argument, INVALID_ARGUMENT, "the region is wider than its pitch");
        append.writes_host_memory |= self.use_memory(list, append, region.row(0, 0), region.span())? && writes;
        if self.detects_races {
            let rows = (0..depth).flat_map(|z| (0..height).map(move |y| region.row(y, z)));
            append.accesses.extend(rows.map(|row| Access { bytes: row..row.saturating_add(width), writes }));
        }
        Ok(())
    }

    fn use_kernel(&self, list: Id, append: &mut Append, kernel: Id) -> Verdict {
        let desc = self.lists[&list].desc;
        let computes = self.group(desc.device, desc.ordinal)?.compute;
        require!(computes, Kernels, INVALID_COMMAND_LIST_TYPE, "the list's engines only copy");
        self.check_same_context(list, kernel)?;
        append.uses.push(kernel);
        for (index, argument) in self.kernels[&kernel].0.iter().enumerate() {
            let value = argument.ok_or_else(|| refusal!(Kernels, INVALID_ARGUMENT, "argument {index} is not set"))?;
            if let Some(pointer) = value.filter(|&value| self.block_at(value).is_some()) {
                self.use_memory(list, append, pointer, 1)?;
            }
        }
        Ok(())
    }
}

fn check_fill(address: Address, pattern: usize, size: usize, group: QueueGroup) -> Verdict {
    let limit = group.max_fill_pattern;
    let fits = pattern.is_power_of_two() && pattern <= limit;
    require!(fits, Fills, INVALID_SIZE, "the pattern has {pattern} bytes, not a power of two up to {limit}");
    let whole = (address | size).is_multiple_of(pattern);
    require!(whole, Fills, INVALID_SIZE, "{size} bytes at {address:#x} are not whole patterns of {pattern}");
    Ok(())
}
