//! The modes that a queue can be in, and memory that tests need not free.

use std::slice;

use ur_context::{
    Command, Config, Context, Device, Event, EventStatus, Order, Place, Queue, QueueOptions, Result, Submission,
};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Profile, SoftOptions, TestDriver};

/// In order and out of order, each immediate and batched.
pub(crate) fn queue_kinds() -> [QueueOptions; 4] {
    let [immediate, batched] =
        [Submission::Immediate, Submission::Batched].map(|mode| QueueOptions::new().with_submission(mode));
    [immediate, batched, immediate.with_order(Order::OutOfOrder), batched.with_order(Order::OutOfOrder)]
}

pub(crate) fn batched() -> QueueOptions {
    queue_kinds()[1]
}

pub(crate) fn out_of_order() -> QueueOptions {
    queue_kinds()[2]
}

/// With counter-based events, with plain events on in-order lists, and on a driver that has neither.
pub(crate) fn soft_beds(shape: &SoftOptions) -> impl Iterator<Item = TestBed> + use<> {
    let (shape, variants) =
        (shape.clone(), [(Profile::Current, true), (Profile::Current, false), (Profile::Old, true)]);
    variants.into_iter().map(move |(profile, counters)| {
        println!("{profile:?} driver, counter-based events allowed: {counters}");
        TestBed::soft(shape.clone().profile(profile)).configure(|config| config.with_counter_based_events(counters))
    })
}

/// Runs `test` for each kind of queue on each of [`soft_beds`], on a driver of its own.
pub(crate) fn in_each_soft_mode(shape: SoftOptions, test: impl Fn(&TestBed, QueueOptions)) {
    for options in queue_kinds() {
        println!("{options:?}");
        soft_beds(&shape).for_each(|bed| test(&bed, options));
    }
}

/// The test driver with its defaults, with plain events, and without in-order lists too.
pub(crate) fn test_beds() -> impl Iterator<Item = TestBed> {
    ["the defaults", "plain events", "no in-order lists"].into_iter().enumerate().map(|(step, name)| {
        println!("With {name}");
        TestBed::new().configure(|config| match step {
            0 => config,
            1 => config.with_counter_based_events(false),
            _ => config.with_counter_based_events(false).with_in_order_lists(false),
        })
    })
}

/// Beds whose work can be held: on Intel's driver if the stand-in GPU is under it, on the software driver's card if
/// one is named, and otherwise [`soft_beds`].
pub(crate) fn controlled_beds() -> Box<dyn Iterator<Item = TestBed>> {
    let has_card = TestDriver::is_stand_in() || zectx_drivers::soft_card_from_env().unwrap() != SoftOptions::new();
    if has_card { Box::new(test_beds()) } else { Box::new(soft_beds(&SoftOptions::new())) }
}

/// Runs `test` for each kind of queue on each of [`controlled_beds`].
pub(crate) fn in_each_controlled_mode(test: impl Fn(&TestBed, QueueOptions)) {
    for options in queue_kinds() {
        println!("{options:?}");
        controlled_beds().for_each(|bed| test(&bed, options));
    }
}

/// Runs `test` on the test driver for each kind of queue, with and without the driver's newer features.
pub(crate) fn in_each_mode(test: impl Fn(&TestBed, &Queue)) {
    for bed in test_beds() {
        for options in queue_kinds() {
            println!("{options:?}");
            test(&bed, &queue(&bed, options));
        }
    }
}

pub(crate) fn with_vars(shape: SoftOptions, variables: &[(&str, &str)]) -> TestBed {
    TestBed::soft(shape).configure(|config: Config| config.with_vars(variables.iter().copied()).unwrap())
}

pub(crate) fn queue(bed: &TestBed, options: QueueOptions) -> Queue {
    queue_on(bed, 0, options)
}

pub(crate) fn queue_on(bed: &TestBed, device: usize, options: QueueOptions) -> Queue {
    Queue::new(bed.context(), &bed.devices()[device], &options).unwrap()
}

pub(crate) fn is_complete(event: &Event) -> bool {
    event.status().unwrap() == EventStatus::Complete
}

/// Bytes that stay allocated until their context ends. Each test orders its own accesses, and the checker sees to it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bytes {
    pub(crate) start: *mut u8,
    pub(crate) size: usize,
}

// SAFETY: It is only an address and a size.
unsafe impl Send for Bytes {}
// SAFETY: A shared reference only copies those two.
unsafe impl Sync for Bytes {}

impl Bytes {
    pub(crate) fn at(context: &Context, place: Place<'_>, size: usize) -> Result<Self> {
        Ok(Self { start: context.allocate(place, size, 0)?.as_ptr(), size })
    }

    /// Zeroed host memory.
    pub(crate) fn host(context: &Context, size: usize) -> Self {
        Self::holding(context, &vec![0; size])
    }

    pub(crate) fn holding(context: &Context, contents: &[u8]) -> Self {
        let bytes = Self::at(context, Place::Host, contents.len()).unwrap();
        bytes.write(contents);
        bytes
    }

    pub(crate) fn device(context: &Context, device: &Device, size: usize) -> Self {
        Self::at(context, Place::Device(device), size).unwrap()
    }

    pub(crate) fn part(self, offset: usize, size: usize) -> Self {
        assert!(offset + size <= self.size);
        Self { start: self.start.wrapping_add(offset), size }
    }

    /// The contents of host memory.
    pub(crate) fn read(self) -> Vec<u8> {
        // SAFETY: The memory is the host's, and has been written.
        unsafe { slice::from_raw_parts(self.start, self.size) }.to_vec()
    }

    pub(crate) fn write(self, contents: &[u8]) {
        // SAFETY: The memory is the host's.
        unsafe { slice::from_raw_parts_mut(self.start, self.size) }.copy_from_slice(contents);
    }

    pub(crate) fn fill(self, pattern: &[u8]) -> Command<'_> {
        Command::Fill { dst: self.start, pattern, size: self.size }
    }

    pub(crate) fn copy_from(self, source: Self) -> Command<'static> {
        assert_eq!(self.size, source.size);
        Command::Copy { dst: self.start, src: source.start, size: self.size }
    }
}

/// Submission of commands on [`Bytes`].
pub(crate) trait Run {
    fn try_run(&self, command: Command<'_>, waits: &[Event]) -> Result<()>;
    fn try_track(&self, command: Command<'_>, waits: &[Event]) -> Result<Event>;

    #[track_caller]
    fn run(&self, command: Command<'_>) {
        self.try_run(command, &[]).unwrap();
    }

    #[track_caller]
    fn track(&self, command: Command<'_>, waits: &[Event]) -> Event {
        self.try_track(command, waits).unwrap()
    }
}

impl Run for Queue {
    fn try_run(&self, command: Command<'_>, waits: &[Event]) -> Result<()> {
        // SAFETY: The memory outlives the queue's work.
        unsafe { self.submit(command, waits) }
    }

    fn try_track(&self, command: Command<'_>, waits: &[Event]) -> Result<Event> {
        // SAFETY: The tests keep a command's memory until they have waited for it.
        unsafe { self.submit_with_event(command, waits) }
    }
}

/// Bytes with no short period.
pub(crate) fn noise(size: usize) -> Vec<u8> {
    let block: Vec<u8> = (0..65_521u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let mut bytes = block.repeat(size.div_ceil(block.len()));
    bytes.truncate(size);
    bytes
}
