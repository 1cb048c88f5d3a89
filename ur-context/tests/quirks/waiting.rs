//! Calls that block on Intel's driver where the specification does not say so, and what it shows only to some waits.

use std::sync::mpsc;
use std::time::Duration;
use std::{slice, thread};

use ur_context::level_zero::{AllocationRequest, FreePolicy, MemoryType};
use ur_context::{Arg, Command, ErrorKind, EventStatus, Launch, Place, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Card, SoftDriver};

use crate::{fill, in_each_mode, kernel, on, on_device, queue, read};

#[test]
fn asking_about_a_finished_command_does_not_wait_for_later_ones() {
    in_each_mode(&[Card::A770, Card::Mtl, Card::Lnl], |card, options| {
        for profiling in [false, true] {
            let bed = TestBed::soft(on(card));
            let (first, second) = (queue(&bed, options.with_profiling(profiling))?, queue(&bed, options)?);
            let finished = fill(&first, on_device(&bed, 8)?, 1, &[])?;
            first.flush()?;
            bed.monitor().wait_until_idle();
            let _hold = bed.monitor().hold();
            let held = fill(&second, on_device(&bed, 8)?, 2, &[])?;
            second.flush()?;

            assert_eq!(finished.status()?, EventStatus::Complete);
            assert!(finished.wait_timeout(Duration::ZERO)?);
            assert_ne!(held.status()?, EventStatus::Complete);
        }
        Ok(())
    });
}

#[test]
fn a_wait_for_a_graph_ends_on_a_queue_whose_list_the_caller_has() {
    in_each_mode(&[Card::B580], |card, options| {
        for is_taken_first in [true, false] {
            let bed = TestBed::soft(on(card));
            let (queue, dst) = (queue(&bed, options)?, on_device(&bed, 8)?);
            // SAFETY: The memory lasts as long as the context.
            let fill = |queue: &Queue| unsafe { queue.submit(Command::Fill { dst, pattern: &[1], size: 8 }, &[]) };
            let mut graph = queue.capture(fill)?;

            is_taken_first.then(|| queue.native()).transpose()?;
            graph.replay(&queue)?;
            queue.native()?;

            assert!(graph.wait_timeout(Duration::MAX)?);
            assert_eq!(read(&bed, bed.device(), dst)?, [1; 8]);
        }
        Ok(())
    });
}

#[test]
fn a_host_task_runs_between_two_commands() {
    in_each_mode(Card::ALL, |card, options| {
        let bed = TestBed::soft(on(card));
        let (queue, memory, (ran, has_run)) = (queue(&bed, options)?, on_device(&bed, 8)?, mpsc::channel());

        let task = queue.host_callback(&[fill(&queue, memory, 1, &[])?], move || ran.send(()).unwrap())?;
        fill(&queue, memory, 2, &[task])?.wait()?;

        assert_eq!((has_run.try_recv(), read(&bed, bed.device(), memory)?), (Ok(()), [2; 8]));
        Ok(())
    });
}

#[test]
fn a_host_task_holds_up_no_other_queue_of_its_engine() {
    in_each_mode(&[Card::A770, Card::B580, Card::Max1550], |card, options| {
        let bed = TestBed::soft(on(card));
        let (first, second, memory) = (queue(&bed, options)?, queue(&bed, options)?, on_device(&bed, 16)?);
        let (resume, resumed) = mpsc::channel();
        let task = first.host_callback(&[], move || resumed.recv().unwrap())?;
        let behind = fill(&first, memory, 1, &[task])?;
        first.flush()?;

        fill(&second, memory.wrapping_add(8), 2, &[])?.wait()?;

        assert_ne!(behind.status()?, EventStatus::Complete);
        resume.send(()).unwrap();
        behind.wait()
    });
}

#[test]
fn a_small_copy_behind_a_host_task_returns_before_the_task_does() {
    in_each_mode(&[Card::A770, Card::B580, Card::Max1100], |card, options| {
        let bed = TestBed::soft(on(card));
        let (queue, memory, (resume, resumed)) = (queue(&bed, options)?, on_device(&bed, 8)?, mpsc::channel());
        let (source, mut target) = ([7u8; 8], [0u8; 8]);
        let task = queue.host_callback(&[], move || resumed.recv().unwrap())?;

        // SAFETY: All three have eight bytes, and stay until the queue has finished.
        unsafe {
            let up = queue.submit_with_event(Command::Copy { dst: memory, src: source.as_ptr(), size: 8 }, &[task])?;
            queue.submit(Command::Copy { dst: target.as_mut_ptr(), src: memory, size: 8 }, &[up])?;
        }
        resume.send(()).unwrap();
        queue.finish()?;

        assert_eq!(target, source);
        Ok(())
    });
}

#[test]
fn a_small_pinned_upload_does_not_wait_for_an_event_of_its_own_queue() {
    in_each_mode(&[Card::A770, Card::Max1100], |card, options| {
        let bed = TestBed::soft(on(card));
        upload_behind_own_event(&bed, options, bed.context().allocate(Place::Host, 8, 0)?.as_ptr())
    });
}

#[test]
fn nor_does_one_from_memory_that_the_embedder_took_from_the_driver() {
    in_each_mode(&[Card::A770, Card::Max1100], |card, options| {
        let bed = TestBed::soft(on(card));
        let native = bed.context().native();
        let src = native.allocate(&AllocationRequest::new(MemoryType::Host, None, 8, 0))?;
        upload_behind_own_event(&bed, options, src.as_ptr())?;
        // SAFETY: The upload has finished.
        Ok(unsafe { native.free(src, FreePolicy::Default) }?)
    });
}

#[test]
fn nor_does_one_from_imported_memory() {
    in_each_mode(&[Card::A770, Card::Max1100], |card, options| {
        let (bed, mut heap) = (TestBed::soft(on(card)), vec![0_u8; 3 * 4096]);
        let page = heap.as_mut_ptr().wrapping_add(heap.as_ptr().align_offset(4096));
        // SAFETY: The page lies in the vector, which outlives the import, and the upload is waited for.
        let _imported = unsafe { bed.context().import_host(page, 4096) }?;
        upload_behind_own_event(&bed, options, page)
    });
}

/// `src` has eight pinned bytes.
fn upload_behind_own_event(bed: &TestBed, options: QueueOptions, src: *const u8) -> Result<()> {
    let (other, queue) = (queue(bed, options)?, queue(bed, options)?);
    let (dst, elsewhere) = (on_device(bed, 8)?, on_device(bed, 8)?);
    // A hold adds a wait to the list, after which the driver leaves pinned copies to the device. So another queue is
    // held, and this one's work stands behind it on their engine.
    let hold = bed.monitor().hold();
    fill(&other, elsewhere, 1, &[])?;
    other.flush()?;
    hold.seal();
    let filled = fill(&queue, dst, 2, &[])?;

    // SAFETY: Both have eight bytes, and the copy is waited for.
    let uploaded = unsafe { queue.submit_with_event(Command::Copy { dst, src, size: 8 }, slice::from_ref(&filled)) }?;

    assert_ne!(filled.status()?, EventStatus::Complete);
    hold.release();
    uploaded.wait()
}

#[test]
fn a_long_run_of_copies_on_the_cpu_has_no_marker_to_wait_for() -> Result<()> {
    let bed = TestBed::soft(on(Card::A770));
    let (queue, dst, source) = (queue(&bed, QueueOptions::new())?, on_device(&bed, 8)?, [7_u8; 8]);

    for _ in 0..1000 {
        // SAFETY: Both have eight bytes, and stay until the queue has finished.
        unsafe { queue.submit(Command::Copy { dst, src: source.as_ptr(), size: 8 }, &[]) }?;
    }
    queue.finish()?;

    let markers = ["zeCommandListAppendSignalEvent", "zeCommandListAppendBarrier"];
    assert_eq!((markers.map(|call| bed.monitor().calls_to(call)), read(&bed, bed.device(), dst)?), ([0, 0], source));
    Ok(())
}

#[test]
fn one_thread_fills_while_another_finishes_the_queue() {
    in_each_mode(&[Card::A770, Card::B580], |card, options| {
        let bed = TestBed::soft(on(card));
        let (queue, memory) = (queue(&bed, options)?, on_device(&bed, 64)?);
        // SAFETY: The memory has eight parts of eight bytes, and lasts as long as the context.
        let fill_part = |part: usize| unsafe {
            queue.submit(Command::Fill { dst: memory.add(8 * part), pattern: b"patterns", size: 8 }, &[])
        };
        let hold = bed.monitor().hold();
        fill_part(0)?;

        thread::scope(|scope| {
            scope.spawn(|| queue.finish().unwrap());
            bed.monitor().wait_until_blocked(1);
            (1..8).try_for_each(fill_part).unwrap();
            hold.release();
        });
        queue.finish()?;

        assert_eq!(bed.monitor().take_breaches(), []);
        Ok(())
    });
}

#[test]
fn a_hang_reaches_polls_and_short_waits() {
    in_each_mode(&[Card::B580], |card, options| {
        let polls: [fn(&ur_context::Event) -> Result<()>; 2] =
            [|event| event.status().map(drop), |event| event.wait_timeout(Duration::from_millis(1)).map(drop)];
        for poll in polls {
            let bed = TestBed::soft(on(card));
            let (queue, memory) = (queue(&bed, options)?, on_device(&bed, 8)?);
            bed.monitor().hang_device();
            let event = fill(&queue, memory, 1, &[])?;

            let polled = || poll(&event).map(|()| thread::sleep(Duration::from_millis(1))).err();
            let error = std::iter::repeat_with(polled).flatten().next().unwrap();

            assert_eq!(error.kind(), ErrorKind::DeviceLost);
        }
        Ok(())
    });
}

#[test]
fn a_hang_reaches_a_callback() {
    in_each_mode(&[Card::B580], |card, options| {
        let bed = TestBed::soft(on(card));
        let (queue, memory, (tell, told)) = (queue(&bed, options)?, on_device(&bed, 8)?, mpsc::channel());
        bed.monitor().hang_device();

        fill(&queue, memory, 1, &[])?.on_complete(move |result| tell.send(result).unwrap())?;

        assert_eq!(told.recv().unwrap().unwrap_err().kind(), ErrorKind::DeviceLost);
        Ok(())
    });
}

#[test]
fn teardown_ends_on_a_hung_device() {
    in_each_mode(&[Card::B580], |card, options| {
        let bed = TestBed::soft(on(card));
        let (queue, memory, monitor) = (queue(&bed, options)?, on_device(&bed, 8)?, bed.monitor().clone());
        monitor.hang_device();
        queue.host_callback(&[fill(&queue, memory, 1, &[])?], || ())?;
        fill(&queue, memory, 2, &[])?;

        drop((queue, bed));

        assert!(monitor.live_objects().is_empty());
        Ok(())
    });
}

#[test]
fn a_kernels_text_has_appeared_when_its_queue_has_finished() {
    in_each_mode(&[Card::A770, Card::B580], |card, options| {
        let driver = SoftDriver::new(on(card));
        let output = driver.capture_kernel_output();
        let bed = TestBed::on(driver);
        let (queue, say, letter) = (queue(&bed, options)?, kernel(&bed, "say")?, u32::from(b'a'));

        // SAFETY: The kernel touches no memory.
        unsafe { queue.launch(&Launch::new(&say, [1; 3], &[Arg::value(&letter)])) }?;
        queue.marker(&[])?.wait()?;
        queue.finish()?;

        assert_eq!(output.take(), "a\n");
        Ok(())
    });
}

#[test]
fn a_kernels_text_has_appeared_when_its_event_has_been_waited_for() {
    in_each_mode(&[Card::A770, Card::B580], |card, options| {
        let driver = SoftDriver::new(on(card));
        let output = driver.capture_kernel_output();
        let bed = TestBed::on(driver);
        let (queue, say, letter) = (queue(&bed, options)?, kernel(&bed, "say")?, u32::from(b'a'));
        let arguments = [Arg::value(&letter)];

        // SAFETY: The kernel touches no memory.
        let said = unsafe { queue.submit_with_event(Command::Launch(&Launch::new(&say, [1; 3], &arguments)), &[]) }?;
        queue.marker(&[])?.wait()?;
        said.wait()?;

        assert_eq!(output.take(), "a\n");
        Ok(())
    });
}
