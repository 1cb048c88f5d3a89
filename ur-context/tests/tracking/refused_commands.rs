//! A held command that the driver refuses spoils only what it should have written, and only until that is replaced.

use std::sync::mpsc;

use ur_context::level_zero::sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY as REFUSED;
use ur_context::{Buffer, Place, Result};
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
