//! Two sibling processes, joined by a Unix socket.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ur_context::IpcHandle;

use crate::restart::{is_restarted_as, restart, run_to_success};

/// One process's end of the socket.
pub(crate) struct Link(pub(crate) UnixStream);

/// Runs each closure in a new process, and fails if either does. Both are written in the test's own body.
pub(crate) fn run(exporter: impl FnOnce(Link), importer: impl FnOnce(Link)) {
    if is_restarted_as("exporter") {
        exporter(Link::from_standard_input());
    } else if is_restarted_as("importer") {
        importer(Link::from_standard_input());
    } else {
        let (one, other) = UnixStream::pair().unwrap();
        let start = |(role, end)| restart(&exporter, role).stdin(OwnedFd::from(end)).spawn().unwrap();
        run_to_success([("exporter", one), ("importer", other)].map(start));
    }
}

impl Link {
    fn from_standard_input() -> Self {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
        socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        Self(socket)
    }

    /// Lets the other process return from [`wait`](Self::wait).
    pub(crate) fn signal(&self) {
        (&self.0).write_all(&[0]).unwrap();
    }

    pub(crate) fn wait(&self) {
        (&self.0).read_exact(&mut [0]).unwrap();
    }

    /// Sends a handle's bytes, without its descriptor.
    pub(crate) fn write_handle(&self, handle: &IpcHandle) {
        (&self.0).write_all(&handle.to_bytes()).unwrap();
    }

    pub(crate) fn read_handle(&self) -> IpcHandle {
        let mut bytes = [0; IpcHandle::SIZE];
        (&self.0).read_exact(&mut bytes).unwrap();
        IpcHandle::from_bytes(&bytes).unwrap()
    }
}
