//! IPC handles and dma-bufs, where Intel's driver has pools of its own or takes descriptors itself.

use ur_context::Result;
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Card, Release};

use crate::{MIB, on, read, siblings};

fn filled(bed: &TestBed, block: *mut u8, byte: u8) -> Result<*mut u8> {
    // SAFETY: Every block here has eight bytes, and the call waits.
    unsafe { bed.context().fill_now(bed.device(), block, &[byte], 8) }.map(|()| block)
}

#[test]
fn a_block_that_came_over_a_socket_opens_on_a_release_that_fetches_descriptors_itself() {
    let bed = || TestBed::soft(on(Card::B580).release(Release::V26_09));
    siblings::run(
        |link| {
            let bed = bed();
            let block = filled(&bed, crate::on_device(&bed, 4 * MIB).unwrap(), 7).unwrap();
            // The importer's number for the descriptor then names another file here.
            let _others: Vec<_> = (0..16).map(|_| tempfile::tempfile().unwrap()).collect();
            // SAFETY: The test takes no reference to a block's bytes.
            let export = unsafe { bed.context().export_ipc(block) }.unwrap();
            export.send(&link.0).unwrap();
            link.wait();
        },
        |link| {
            let bed = bed();
            let opened = bed.context().receive_ipc(bed.device(), &link.0).unwrap();
            assert_eq!(read(&bed, bed.device(), opened.as_ptr()).unwrap(), [7; 8]);
            link.signal();
        },
    );
}
