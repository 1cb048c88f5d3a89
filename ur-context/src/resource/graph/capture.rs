//! A queue handle whose commands become the nodes of a graph.

use process_sync::Mutex;

use super::builder::GraphBuilder;
use super::replay::Graph;
use crate::resource::buffer::BlockUse;
use crate::submit::Request;
use crate::{Command, Context, Error, Event, Order, Queue, Result, ranks};

pub(crate) struct Capture {
    /// `None` once the capture has ended.
    builder: Mutex<Option<GraphBuilder>>,
    context: Context,
}

impl Capture {
    #[inline(always)]
    pub(crate) fn of(queue: &Queue) -> Option<&Self> {
        queue.capture_target().and_then(|target| target.downcast_ref())
    }

    /// Takes a command that touches these bytes of blocks, and memory that the caller vouches for.
    #[cold]
    pub(crate) unsafe fn take(
        &self,
        command: &Command<'_>,
        uses: &[BlockUse<'_>],
        request: &Request<'_>,
    ) -> Result<Option<Event>> {
        self.context.scope().check_process()?;
        if request.wants_event || !request.waits.is_empty() {
            return Err(Error::cannot_be_captured());
        }
        let mut builder = self.builder.lock();
        let builder =
            builder.as_mut().ok_or_else(|| Error::invalid("queue", "it stood for a capture that has ended"))?;
        // SAFETY: The caller vouches for the command.
        unsafe { builder.add_node(command, uses, &[], &[]) }.map(|_| None)
    }
}

impl Queue {
    /// Records what `commands` submits to the queue that it is given, instead of running it. Code that is written for a
    /// queue thus makes a graph as it is, and the graph keeps the buffers that it makes and drops on the way.
    ///
    /// That queue takes copies, fills, hints and launches, and the graph runs them in that order. Anything else, such
    /// as a wait or an event, is an error that leaves the capture usable. This queue goes on running its own commands.
    /// What an `unsafe` submission vouches for must hold for every replay.
    ///
    /// ```
    /// # let bed = zectx_testkit::TestBed::soft(Default::default());
    /// # let queue = ur_context::Queue::new(bed.context(), bed.device(), &Default::default())?;
    /// # use ur_context::{Buffer, Place};
    /// let mut input = Buffer::<u8>::new(queue.context(), Place::Host, 1)?;
    /// let mut output = Buffer::<u8>::new(queue.context(), Place::Host, 1)?;
    /// let mut graph = queue.capture(|queue| queue.copy(&mut output, &input))?;
    /// for step in 1..4 {
    ///     queue.write(&mut input, &[step])?;
    ///     graph.replay(&queue)?;
    ///     assert_eq!(queue.read_to_vec(&output)?, [step]);
    /// }
    /// # Ok::<(), ur_context::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`GraphBuilder::new`] and [`GraphBuilder::finish`], or `commands` fails.
    pub fn capture(&self, commands: impl FnOnce(&Self) -> Result<()>) -> Result<Graph> {
        let (context, lanes) = (self.context(), self.lanes()?);
        let builder = Mutex::new(ranks::CAPTURE, Some(GraphBuilder::new(context, self.device(), Order::InOrder)?));
        let capture = Box::new(Capture { builder, context: context.clone() });
        let queue =
            Self::capturing(context, context.work()?.new_lanes(self.device(), *lanes.options())?, Some(capture));
        let outcome = commands(&queue);
        let builder = Capture::of(&queue).and_then(|capture| capture.builder.lock().take());
        outcome.and_then(|()| builder.expect("only this call ends the capture").finish())
    }
}
