//! Bytes that are accepted as an IPC handle are written back unchanged, and name a block inside its allocation.
#![no_main]

use ur_context::IpcHandle;

/// Where a handle holds the size of the driver allocation.
const ALLOCATION_SIZE: usize = 96;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match IpcHandle::from_bytes(bytes) {
        Ok(handle) => {
            assert_eq!(handle.to_bytes(), bytes);
            let whole = usize::from_ne_bytes(*bytes[ALLOCATION_SIZE..].first_chunk().unwrap());
            assert!(handle.size() > 0 && handle.offset() + handle.size() <= whole);
        }
        Err(error) => zectx_fuzz::check_message(&error),
    }
});
