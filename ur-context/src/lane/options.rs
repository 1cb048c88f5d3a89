//! What a caller chooses about a queue.

use level_zero::Priority;

/// Whether a queue's commands wait for one another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Order {
    /// Each command starts when the one before has finished.
    #[default]
    InOrder,
    /// Commands may overlap. Only wait lists and barriers order them.
    OutOfOrder,
}

/// When a queue's commands reach the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Submission {
    /// As the configuration says, or else as suits the card: immediate on all but a few integrated ones.
    #[default]
    Default,
    /// Each as it is submitted.
    Immediate,
    /// Several at a time: when a batch is full, when the queue is flushed, or when anyone asks about one of them.
    Batched,
}

/// Which of the device's engines runs a queue's commands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// A compute engine, and copy engines for the transfers that the configuration sends there.
    #[default]
    Default,
    /// This compute engine alone.
    Compute(u32),
    /// This copy engine alone, counted over all copy groups, so that 0 is the main one. It runs no kernels.
    Copy(u32),
}

/// How a [`Queue`](crate::Queue) orders, submits and times its commands. The default is in order and immediate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct QueueOptions {
    /// Whether commands wait for one another.
    pub order: Order,
    /// When commands reach the device.
    pub submission: Submission,
    /// How urgent they are beside those of other queues.
    pub priority: Priority,
    /// Where they run.
    pub engine: Engine,
    /// Whether events have an [`Event::profile`](crate::Event::profile).
    pub profiling: bool,
    /// Whether host waits sleep until an interrupt instead of spinning, where the driver can do that.
    pub low_power_waits: bool,
}

impl QueueOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`order`](Self::order).
    pub fn with_order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Sets [`submission`](Self::submission).
    pub fn with_submission(self, submission: Submission) -> Self {
        Self { submission, ..self }
    }

    /// Sets [`priority`](Self::priority).
    pub fn with_priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Sets [`engine`](Self::engine).
    pub fn with_engine(self, engine: Engine) -> Self {
        Self { engine, ..self }
    }

    /// Sets [`profiling`](Self::profiling).
    pub fn with_profiling(self, profiling: bool) -> Self {
        Self { profiling, ..self }
    }

    /// Sets [`low_power_waits`](Self::low_power_waits).
    pub fn with_low_power_waits(self, low_power_waits: bool) -> Self {
        Self { low_power_waits, ..self }
    }
}
