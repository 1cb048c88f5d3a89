//! Events that order less on Intel's cards than the specification promises.

use ur_context::{Command, Engine, EventStatus, Order, Place, Queue};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Card, Peers};

use crate::{MIB, fill, in_each_mode, on, on_device, queue, read};

#[test]
fn a_copy_engine_sees_what_a_compute_engine_wrote() {
    in_each_mode(&[Card::A770, Card::Mtl], |card, options| {
        let bed = TestBed::soft(on(card));
        let (compute, copy) = (queue(&bed, options)?, queue(&bed, options.with_engine(Engine::Copy(0)))?);
        let (src, dst) = (on_device(&bed, 2 * MIB)?, bed.context().allocate(Place::Host, 2 * MIB, 0)?.as_ptr());

        // The second copy is large enough for the compute queue to hand it to a copy engine.
        for (byte, queue) in [(1, &copy), (2, &compute)] {
            let hold = bed.monitor().hold();
            let filled = fill(&compute, src, byte, &[])?;
            // SAFETY: Both have that size, and last as long as the context.
            let copied = unsafe { queue.submit_with_event(Command::Copy { dst, src, size: 2 * MIB }, &[filled]) }?;
            drop(hold);
            copied.wait()?;
            assert_eq!(read(&bed, bed.device(), dst)?, [byte; 8]);
        }

        assert_eq!(bed.monitor().take_breaches(), []);
        Ok(())
    });
}

#[test]
fn a_profiled_event_is_not_reused_while_another_engine_has_yet_to_wait_for_it() {
    in_each_mode(&[Card::B580, Card::Max1100], |card, options| {
        let bed = TestBed::soft(on(card));
        let profiled = queue(&bed, options.with_profiling(true))?;
        let (lagging, memory) = (queue(&bed, options.with_engine(Engine::Copy(0)))?, on_device(&bed, 16)?);
        let hold = bed.monitor().hold();
        fill(&lagging, memory, 1, &[])?;
        lagging.flush()?;
        hold.seal();

        fill(&lagging, memory.wrapping_add(8), 2, &[fill(&profiled, memory.wrapping_add(8), 1, &[])?])?;
        lagging.flush()?;
        let spare = on_device(&bed, 8)?;
        (0..100).try_for_each(|_| fill(&profiled, spare, 3, &[])?.wait())?;

        hold.release();
        lagging.finish()?;
        assert_eq!(bed.monitor().take_breaches(), []);
        Ok(())
    });
}

#[test]
fn a_peer_card_waits_for_a_profiled_event() {
    in_each_mode(&[Card::B580, Card::Max1100], |card, options| {
        let bed = TestBed::soft(on(card).devices(2).peers(Peers::All));
        let (profiled, memory) = (queue(&bed, options.with_profiling(true))?, on_device(&bed, 8)?);
        let peer = Queue::new(bed.context(), &bed.devices()[1], &options)?;

        let hold = bed.monitor().hold();
        let second = fill(&peer, memory, 2, &[fill(&profiled, memory, 1, &[])?])?;
        hold.release();
        second.wait()?;

        assert_eq!((read(&bed, bed.device(), memory)?, bed.monitor().take_breaches()), ([2; 8], vec![]));
        Ok(())
    });
}

#[test]
fn a_command_that_does_no_work_does_not_complete_before_what_it_follows() {
    in_each_mode(&[Card::B580, Card::Max1100, Card::Max1550], |card, options| {
        let bed = TestBed::soft(on(card));
        let (queue, memory) = (queue(&bed, options)?, on_device(&bed, 8)?);
        let start = bed.context().allocate(Place::Shared(bed.device()), 8, 0)?.as_ptr();
        let prefetch = (options.order == Order::InOrder).then_some(Command::Prefetch { start, size: 8 });

        for command in [Command::Marker, Command::Barrier].into_iter().chain(prefetch) {
            let hold = bed.monitor().hold();
            fill(&queue, memory, 1, &[])?;
            queue.flush()?;
            // SAFETY: The only memory that is named lasts as long as the context.
            let event = unsafe { queue.submit_with_event(command, &[]) }?;

            assert_ne!(event.status()?, EventStatus::Complete, "{command:?}");
            hold.release();
            queue.finish()?;
        }
        Ok(())
    });
}

#[test]
fn the_tiles_of_one_device_run_batches_in_order() {
    in_each_mode(&[Card::Max1550], |card, options| {
        let bed = TestBed::soft(on(card));
        let (queue, memory) = (queue(&bed, options.with_order(Order::InOrder))?, on_device(&bed, 8)?);

        let hold = bed.monitor().hold();
        for byte in 1..=3 {
            // SAFETY: The memory lasts as long as the context.
            unsafe { queue.submit(Command::Fill { dst: memory, pattern: &[byte], size: 8 }, &[]) }?;
            queue.flush()?;
        }
        hold.release();
        queue.finish()?;

        assert_eq!(read(&bed, bed.device(), memory)?, [3; 8]);
        Ok(())
    });
}
