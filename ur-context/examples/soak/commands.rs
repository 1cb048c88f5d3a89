//! Work on queues of every kind. Each chain of commands ends in a row of host memory that is checked later.

use std::ptr::NonNull;
use std::sync::mpsc;

use fastrand::Rng;
use ur_context::{Arg, Buffer, Command, Context, Event, Launch, Order, Place, Queue, QueueOptions, Result, Submission};

use crate::worker::{Shared, Tally};

const WORDS: usize = 16;
const BYTES: usize = size_of::<Row>();
/// The chains between two checks.
const ROWS: usize = 256;
/// Queue 0 is the context's shared one. Queue `n` is on device `n % DEVICES`.
const QUEUES: usize = 5;
const DEVICES: usize = 2;

type Row = [u32; WORDS];

pub(crate) struct Commands<'a> {
    shared: &'a Shared,
    rng: Rng,
    queues: Vec<Queue>,
    /// The end of each queue that was dropped since the last check.
    ends: Vec<Event>,
    rows: NonNull<Row>,
    /// What each row in use will hold.
    expected: Vec<u32>,
}

// SAFETY: The value owns its rows, which any thread may use and free.
unsafe impl Send for Commands<'_> {}

pub(crate) fn any_queue(context: &Context, device: usize, rng: &mut Rng) -> Result<Queue> {
    let options = QueueOptions::new()
        .with_order(if rng.bool() { Order::InOrder } else { Order::OutOfOrder })
        .with_submission(if rng.bool() { Submission::Immediate } else { Submission::Batched })
        .with_profiling(rng.u8(..8) == 0);
    Queue::new(context, &context.devices()[device], &options)
}

impl<'a> Commands<'a> {
    pub(crate) fn new(shared: &'a Shared, mut rng: Rng) -> Result<Self> {
        let own = (1..QUEUES).map(|index| any_queue(&shared.context, index % DEVICES, &mut rng));
        let queues = [Ok(shared.queue.clone())].into_iter().chain(own).collect::<Result<_>>()?;
        let rows = shared.context.allocate(Place::Host, ROWS * BYTES, 0)?.cast();
        Ok(Self { shared, rng, queues, ends: Vec::new(), rows, expected: Vec::new() })
    }

    pub(crate) fn end(mut self) -> Result<()> {
        self.check(&mut Tally::default())?;
        // SAFETY: The check has waited for every command.
        unsafe { self.shared.context.free(self.rows.as_ptr().cast()) }
    }

    /// Allocates a block in queue order, fills it, may run a kernel on it, copies it to a row, and frees it in queue
    /// order. A block that is reused too early spoils the row.
    pub(crate) fn submit_a_chain(&mut self, tally: &mut Tally) -> Result<()> {
        if self.expected.len() == ROWS {
            self.check(tally)?;
        }
        let index = self.rng.usize(..QUEUES);
        let first = &self.queues[index];
        let last = if self.rng.u8(..16) == 0 { &self.queues[self.rng.usize(..QUEUES)] } else { first };
        let events =
            first.id() != last.id() || !matches!(first.options().order, Order::InOrder) || self.rng.u8(..8) == 0;
        let block = first.allocate(Place::Device(first.device()), BYTES << self.rng.u32(..16), 0)?.as_ptr();
        let row = self.rows.as_ptr().wrapping_add(self.expected.len()).cast();
        let mut value = self.rng.u32(..u32::MAX);

        let mut previous = None;
        let mut submit = |queue: &Queue, command: Command<'_>, wants_event: bool, kinds: [&'static str; 2]| {
            tally.add(kinds[usize::from(wants_event)], 1);
            // SAFETY: Each command stays within the block and the row, and follows the one before by its event or by
            // the order of its queue. The host reads the row only in `check`.
            unsafe {
                if wants_event {
                    queue.submit_with_event(command, previous.as_slice()).map(|event| previous = Some(event))
                } else {
                    queue.submit(command, previous.as_slice())
                }
            }
        };
        let fill = Command::Fill { dst: block, pattern: &value.to_ne_bytes(), size: BYTES };
        submit(first, fill, events, ["fills", "fills with an event"])?;
        if self.rng.u8(..4) == 0 {
            let args = [Arg::Pointer(block)];
            let launch = Launch::new(&self.shared.kernels[index % DEVICES], [WORDS, 1, 1], &args);
            submit(first, Command::Launch(&launch), events, ["launches", "launches with an event"])?;
            value += 1;
        }
        let copy = Command::Copy { dst: row, src: block, size: BYTES };
        submit(last, copy, events && self.rng.bool(), ["copies", "copies with an event"])?;
        self.expected.push(value);

        tally.add("allocations and frees in queue order", 2);
        // SAFETY: The copy is the block's last use, and waits for the others.
        unsafe { last.free(block) }
    }

    /// The shared queue is waited on only through events, so it has to recycle without ever being finished.
    fn check(&mut self, tally: &mut Tally) -> Result<()> {
        tally.add("waits", (QUEUES + self.ends.len()) as u64);
        self.ends.push(self.queues[0].marker(&[])?);
        self.queues[1..].iter().try_for_each(Queue::finish)?;
        self.ends.drain(..).try_for_each(|end| end.wait())?;
        for (index, value) in self.expected.drain(..).enumerate() {
            // SAFETY: The row is in the block, and the copy to it has finished.
            assert_eq!(unsafe { self.rows.add(index).read() }, [value; WORDS], "a chain gave the wrong bytes");
        }
        Ok(())
    }

    /// Drops a queue without waiting for its work.
    pub(crate) fn replace_a_queue(&mut self, tally: &mut Tally) -> Result<()> {
        let index = self.rng.usize(1..QUEUES);
        self.ends.push(self.queues[index].marker(&[])?);
        self.queues[index] = any_queue(&self.shared.context, index % DEVICES, &mut self.rng)?;
        tally.add("queues replaced", 1);
        Ok(())
    }

    pub(crate) fn call_back(&mut self, tally: &mut Tally) -> Result<()> {
        let (sender, receiver) = mpsc::channel();
        let queue = &self.queues[self.rng.usize(..QUEUES)];
        queue.host_callback(&[], move || sender.send(()).expect("the worker waits"))?.wait()?;
        receiver.try_recv().expect("the callback has run");
        tally.add("host callbacks", 1);
        tally.add("waits", 1);
        Ok(())
    }

    /// Moves data between two queues, of one device or of both, with only the waits that buffers insert.
    pub(crate) fn pass_through_buffers(&mut self, tally: &mut Tally) -> Result<()> {
        let [from, to] = [(); 2].map(|()| &self.queues[self.rng.usize(1..QUEUES)]);
        let data: Vec<u32> = (0..self.rng.usize(1..1024)).map(|_| self.rng.u32(..)).collect();
        let mut near = Buffer::for_queue(from, Place::Device(from.device()), data.len())?;
        let mut far = Buffer::new(&self.shared.context, Place::Device(to.device()), data.len())?;
        from.write(&mut near, &data)?;
        to.copy(&mut far, &near)?;
        from.fill(&mut near, 0)?;
        drop(near);
        assert_eq!(to.read_to_vec(&far)?, data);
        tally.add("calls on safe buffers", 6);
        Ok(())
    }
}
