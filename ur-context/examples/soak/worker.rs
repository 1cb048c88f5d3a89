//! One thread's state, and the mix of operations that it draws from.

use std::collections::BTreeMap;
use std::{iter, thread};

use crossbeam::queue::ArrayQueue;
use fastrand::Rng;
use ur_context::{
    Buffer, Config, Context, Device, Kernel, Module, ModuleSource, Place, PoolOptions, Queue, QueueOptions, Result,
};

use crate::blocks::{self, Block};
use crate::commands::{self, Commands};

/// The most blocks that one worker holds.
const SLOTS: usize = 512;

/// What the workers of one context have in common.
pub(crate) struct Shared {
    pub(crate) context: Context,
    /// `add_one`, for each device.
    pub(crate) kernels: Vec<Kernel>,
    /// A queue that all submit to, and that is never replaced.
    pub(crate) queue: Queue,
    /// Blocks on their way to whichever thread frees them.
    mailbox: ArrayQueue<Block>,
    is_trimmed: bool,
}

impl Shared {
    pub(crate) fn new(devices: &[Device], config: Config, module: &[u8], is_trimmed: bool) -> Result<Self> {
        let context = Context::with_config(devices, config)?;
        let kernel = |device| {
            // SAFETY: The driver's own test module.
            Kernel::new(&unsafe { Module::new(&context, device, &ModuleSource::native(module)) }?, "add_one")
        };
        let kernels = devices.iter().map(kernel).collect::<Result<_>>()?;
        let queue = Queue::new(&context, &devices[0], &QueueOptions::new())?;
        Ok(Self { context, kernels, queue, mailbox: ArrayQueue::new(256), is_trimmed })
    }

    pub(crate) fn empty_mailbox(&self) -> Result<()> {
        iter::from_fn(|| self.mailbox.pop()).try_for_each(|block| block.free(&self.context))
    }

    /// Checks that every byte comes back once every block has.
    pub(crate) fn end(self) -> Result<()> {
        self.empty_mailbox()?;
        self.queue.finish()?;
        drop((self.queue, self.kernels));
        self.context.trim(0)?;
        let left = self.context.memory_stats().total();
        assert_eq!((left.blocks, left.current.reserved), (0, 0), "blocks and bytes are left after the last trim");
        self.context.release()
    }
}

/// Counts operations by kind.
#[derive(Default)]
pub(crate) struct Tally {
    kinds: BTreeMap<&'static str, u64>,
    total: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, kind: &'static str, count: u64) {
        *self.kinds.entry(kind).or_default() += count;
        self.total += count;
    }

    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    pub(crate) fn print_sum(tallies: &[Self]) {
        let mut sum = Self::default();
        tallies.iter().flat_map(|tally| &tally.kinds).for_each(|(kind, &count)| sum.add(kind, count));
        sum.kinds.iter().for_each(|(kind, count)| println!("{count:>11} {kind}"));
        println!("{:>11} operations in all", sum.total);
    }
}

pub(crate) struct Worker<'a> {
    shared: &'a Shared,
    rng: Rng,
    blocks: Vec<Option<Block>>,
    commands: Commands<'a>,
    pub(crate) tally: Tally,
}

impl<'a> Worker<'a> {
    pub(crate) fn new(shared: &'a Shared, seed: u64) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        let commands = Commands::new(shared, rng.fork())?;
        Ok(Self { shared, rng, blocks: (0..SLOTS).map(|_| None).collect(), commands, tally: Tally::default() })
    }

    pub(crate) fn run_to(&mut self, operations: u64) -> Result<()> {
        while self.tally.total() < operations {
            match self.rng.u32(..100_000) {
                0..2 => self.use_a_context_briefly(),
                2..6 => self.use_a_pool_briefly(),
                6..12 => self.use_a_thread_briefly(),
                12..16 if self.shared.is_trimmed => self.trim(),
                16..30 => self.commands.replace_a_queue(&mut self.tally),
                30..40 => self.commands.call_back(&mut self.tally),
                40..80 => self.commands.pass_through_buffers(&mut self.tally),
                80..2_500 => self.commands.submit_a_chain(&mut self.tally),
                _ => self.allocate_or_free(),
            }?;
        }
        Ok(())
    }

    pub(crate) fn end(self) -> Result<Tally> {
        self.commands.end()?;
        self.blocks.into_iter().flatten().try_for_each(|block| block.free(&self.shared.context))?;
        Ok(self.tally)
    }

    fn allocate_or_free(&mut self) -> Result<()> {
        let Shared { context, mailbox, .. } = self.shared;
        let slot = &mut self.blocks[self.rng.usize(..SLOTS)];
        let Some(block) = slot.take() else {
            *slot = Some(Block::allocate(context, &mut self.rng)?);
            self.tally.add("allocations", 1);
            return Ok(());
        };
        let block = if self.rng.u8(..4) == 0 { mailbox.force_push(block) } else { Some(block) };
        block.map_or(Ok(()), |block| self.free(block))
    }

    fn free(&mut self, block: Block) -> Result<()> {
        self.tally.add(if block.is_this_threads() { "frees" } else { "frees on another thread" }, 1);
        block.free(&self.shared.context)
    }

    fn trim(&mut self) -> Result<()> {
        self.tally.add("trims", 1);
        self.shared.context.trim(self.rng.usize(..4) << 28).map(drop)
    }

    /// The thread ends with blocks in its cache, and others outlive it.
    fn use_a_thread_briefly(&mut self) -> Result<()> {
        self.tally.add("short-lived threads", 1);
        let churn = || (0..64).try_for_each(|_| self.allocate_or_free());
        thread::scope(|scope| scope.spawn(churn).join().expect("a check failed"))
    }

    fn use_a_pool_briefly(&mut self) -> Result<()> {
        let context = &self.shared.context;
        let pool = context.create_pool(&PoolOptions::new())?;
        let block = pool.allocate(blocks::any_place(context, &mut self.rng), self.rng.usize(1..4 << 20), 0)?;
        self.tally.add("short-lived pools", 1);
        self.tally.add("allocations", 1);
        self.tally.add("frees", 1);
        // SAFETY: Nothing uses the block.
        unsafe { context.free(block.as_ptr()) }
    }

    /// The context's handle goes first, and its last command may be unfinished.
    fn use_a_context_briefly(&mut self) -> Result<()> {
        let devices = self.shared.context.devices();
        let context = Context::with_config(devices, Config::default())?;
        let queue = commands::any_queue(&context, 0, &mut self.rng)?;
        let mut buffer = Buffer::new(&context, Place::Device(&devices[0]), 16)?;
        drop(context);
        let mark = self.rng.u32(..);
        queue.fill(&mut buffer, mark)?;
        assert_eq!(queue.read_to_vec(&buffer)?, [mark; 16]);
        self.tally.add("short-lived contexts", 1);
        self.tally.add("calls on safe buffers", 4);
        queue.fill(&mut buffer, 0)
    }
}
