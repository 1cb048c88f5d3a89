//! Tells host memory that the process can only read, such as a literal's.

use rustix::io::Errno;
use rustix::mm::{Advice, madvise};

/// Whether a byte's page can be read but not written. Before Linux 5.14, which refuses both questions, none counts as that.
pub(super) fn is_read_only(byte: *const u8) -> bool {
    let page = byte.cast_mut().map_addr(|address| address & !(rustix::param::page_size() - 1));
    // SAFETY: Populating a page changes no byte of it, and fails if there is none.
    let populate = |advice| unsafe { madvise(page.cast(), 1, advice) };
    populate(Advice::LinuxPopulateWrite) == Err(Errno::INVAL) && populate(Advice::LinuxPopulateRead).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_is_read_only_unlike_the_heap_the_stack_and_no_memory_at_all() {
        let (heap, stack) = (Box::new(1_u8), std::hint::black_box([1_u8; 4]));

        assert!(is_read_only(b"literal"[1..].as_ptr()));
        assert_eq!([&raw const *heap, stack.as_ptr(), std::ptr::null()].map(is_read_only), [false; 3]);
    }
}
