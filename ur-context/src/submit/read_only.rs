//! Tells host memory that the process can only read, such as a literal's.
//!
//! Every Linux can say so without a signal: a futex call fails if it may not access its word. `madvise` can only from 5.14.

use std::io;

use libc::{FUTEX_CMP_REQUEUE, FUTEX_OP, FUTEX_OP_CMP_LT, FUTEX_OP_OR, FUTEX_PRIVATE_FLAG, FUTEX_WAKE_OP, c_int};

use super::plan::is_range;
use crate::Device;
use crate::memory::Memory;

/// Whether a source that spans so many bytes must not reach the device's driver. The host can then read it.
#[inline]
pub(crate) fn is_mishandled_source(memory: &Memory, device: &Device, src: *const u8, span: usize) -> bool {
    device.card().mishandles_if_read_only(src)
        && is_range(src, span)
        && memory.type_at(src).is_none()
        && has_a_read_only_end(src, span)
}

/// Whether the first or the last of some bytes can be read but not written.
pub(crate) fn has_a_read_only_end(start: *const u8, size: usize) -> bool {
    let last = start.wrapping_add(size.saturating_sub(1));
    let ends_in_another_page = start.addr() ^ last.addr() >= rustix::param::page_size();
    is_read_only(start) || (ends_in_another_page && is_read_only(last))
}

/// Whether a byte can be read but not written.
fn is_read_only(byte: *const u8) -> bool {
    let (word, unwatched) = (byte.map_addr(|address| address & !(size_of::<u32>() - 1)).cast::<u32>(), 0_u32);
    let succeeds = |call: c_int, first: *const u32, second: *const u32, argument: c_int| {
        // SAFETY: The kernel checks both addresses, and neither call below changes a word. At most it wakes a futex's
        // waiter for no reason, which those must allow for.
        let status =
            unsafe { libc::syscall(libc::SYS_futex, first, call | FUTEX_PRIVATE_FLAG, 0, 0_usize, second, argument) };
        status >= 0 || io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
    };
    // The first ORs the word with 0, atomically. The second compares it.
    !succeeds(FUTEX_WAKE_OP, &unwatched, word, FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_LT, 0))
        && succeeds(FUTEX_CMP_REQUEUE, word, &unwatched, 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_is_read_only_unlike_the_heap_the_stack_and_no_memory_at_all() {
        static ZEROS: [u8; 8] = [0; 8];
        let (heap, stack) = (Box::new([9_u8; 8]), std::hint::black_box([9_u8; 4]));
        let others = [&raw const heap[5], stack.as_ptr(), std::ptr::null(), std::ptr::without_provenance(0xff << 56)];

        assert_eq!([&raw const b"literal"[1], &raw const ZEROS[4]].map(is_read_only), [true; 2]);
        assert_eq!(others.map(is_read_only), [false; 4]);
        assert_eq!((*heap, stack), ([9; 8], [9; 4]));
    }
}
