//! A held command that the driver refuses spoils only what it should have written, and only until that is replaced.

use std::sync::mpsc;

use ur_context::level_zero::sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY as REFUSED;
use ur_context::{Access, Buffer, Command, MigratingBuffer, Place, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{modes, queue_on};

#[test]
fn the_source_of_a_refused_copy_can_be_viewed_and_so_can_its_target_once_it_is_written() -> Result<()> {
    for was_in_a_graph in [false, true] {
        let bed = TestBed::soft(SoftOptions::new());
        let (queue, other) = (queue_on(&bed, 0, modes()[0])?, queue_on(&bed, 0, modes()[0])?);
        let new = || Buffer::<u32>::new(bed.context(), Place::Host, 2);
        let (mut source, mut target, (go_on, until)) = (new()?, new()?, mpsc::channel::<()>());
        source.host_view()?.fill(5);
        if was_in_a_graph {
            queue.capture(|queue| queue.fill(&mut target, 1))?;
        }
        queue.host_callback(&[], move || _ = until.recv())?;
        queue.copy(&mut target, &source)?;
        bed.monitor().fail_call("zeCommandListAppendMemoryCopy", 1, REFUSED);
        drop(go_on);
        queue.finish().unwrap_err();

        assert_eq!(source.host_view()?, [5, 5]);
        target.host_view().unwrap_err();
        other.fill(&mut target, 2)?;
        assert_eq!(target.host_view()?, [2, 2]);
    }
    Ok(())
}

#[test]
fn a_reader_learns_of_it_although_idle_memory_would_allow_a_second_attempt() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, reader) = (queue_on(&bed, 0, modes()[0])?, queue_on(&bed, 0, modes()[0])?);
    let (mut data, (go_on, until)) = (Buffer::<u32>::new(bed.context(), Place::Host, 1)?, mpsc::channel::<()>());
    drop(Buffer::<u8>::new(bed.context(), Place::Device(bed.device()), 10 << 20)?);
    queue.host_callback(&[], move || _ = until.recv())?;
    queue.fill(&mut data, 9)?;
    queue.marker(&[])?;
    let barriers = bed.monitor().calls_to("zeCommandListAppendBarrier");
    bed.monitor().fail_call("zeCommandListAppendMemoryFill", 1, REFUSED);
    drop(go_on);
    // The task's end, the fill's stand-in and the marker. Any wait would report the failure.
    while bed.monitor().calls_to("zeCommandListAppendBarrier") < barriers + 3 {
        std::thread::yield_now();
    }

    reader.read_to_vec(&data).unwrap_err();
    Ok(())
}

#[test]
fn a_refused_migration_leaves_the_bytes_where_they_were() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let (buffer, (go_on, until)) = (MigratingBuffer::from_bytes(bed.context(), &[1; 64])?, mpsc::channel::<()>());
    let (address, queue) = (buffer.move_to(bed.device())?, queue_on(&bed, 1, modes()[0])?);
    queue.host_callback(&[], move || _ = until.recv())?;
    // SAFETY: A marker touches no memory.
    unsafe { queue.submit_using(Command::Marker, &[buffer.using(0..64, Access::Read)?], &[]) }?;
    bed.monitor().fail_call("zeCommandListAppendMemoryCopy", 1, REFUSED);
    drop(go_on);
    queue.finish().unwrap_err();

    assert_eq!(buffer.move_to(bed.device())?, address);
    Ok(())
}
