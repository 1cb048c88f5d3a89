//! Sends a handle together with its descriptor over a Unix socket, which needs no permission over the exporter.
//!
//! One message is the handle's bytes, with the descriptor attached to the first of them. Memory on two tiles has two.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};

use super::{IpcExport, IpcHandle, IpcMemory};
use crate::{Context, Device, Error, Result};

/// How long a sender waits for room. Other processes may be using it up, and might never give it back.
const PATIENCE: Duration = Duration::from_secs(60);

impl IpcExport {
    /// Sends the handle and its descriptor over a blocking socket, for [`Context::receive_ipc`].
    ///
    /// Linux lets a user have only as many descriptors in transit as may be open. At that limit this waits, for up to
    /// a minute, until some have been received.
    ///
    /// # Errors
    ///
    /// The socket fails, or its other end is closed.
    pub fn send(&self, socket: &UnixStream) -> Result<()> {
        let (bytes, descriptors) = (self.handle().to_bytes(), self.descriptors());
        let (mut sent, start) = (0, Instant::now());
        while sent < bytes.len() {
            match send_part(socket, &bytes[sent..], if sent == 0 { &descriptors } else { &[] }) {
                Ok(count) => sent += count,
                // No event tells of a descriptor's arrival, so this has to look again.
                Err(Errno::TOOMANYREFS) if start.elapsed() < PATIENCE => thread::sleep(Duration::from_micros(200)),
                Err(errno) => return Err(Error::system("sending an IPC handle", errno)),
            }
        }
        Ok(())
    }
}

fn send_part(socket: &UnixStream, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<usize, Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    retry_on_intr(|| sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL))
}

impl Context {
    /// Waits for what [`IpcExport::send`] sent over a blocking socket, and opens the block for a device.
    ///
    /// # Errors
    ///
    /// The socket fails or is closed, the message is not an export, or [`open_ipc_with`](Self::open_ipc_with) fails.
    pub fn receive_ipc(&self, device: &Device, socket: &UnixStream) -> Result<IpcMemory> {
        // Before the message is consumed, so that a wrong argument does not lose it.
        self.scope().check_device(device)?;
        let (bytes, descriptors) = receive(socket).map_err(|errno| Error::system("receiving an IPC handle", errno))?;
        let handle = IpcHandle::from_bytes(&bytes)?;
        let first = descriptors.first().ok_or_else(|| Error::invalid("IPC handle", "it came without a descriptor"))?;
        self.open(device, &handle, [Some(first.as_fd()), descriptors.get(1).map(AsFd::as_fd)])
    }
}

fn receive(socket: &UnixStream) -> Result<([u8; IpcHandle::SIZE], Vec<OwnedFd>), Errno> {
    let (mut bytes, mut received, mut descriptors, mut dropped) = ([0; IpcHandle::SIZE], 0, Vec::new(), false);
    while received < bytes.len() {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2), ScmCredentials(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut rest = [IoSliceMut::new(&mut bytes[received..])];
        let message = retry_on_intr(|| recvmsg(socket, &mut rest, &mut control, RecvFlags::CMSG_CLOEXEC))?;
        if message.bytes == 0 {
            return Err(Errno::CONNRESET);
        }
        received += message.bytes;
        dropped |= message.flags.contains(ReturnFlags::CTRUNC);
        for attachment in control.drain() {
            if let RecvAncillaryMessage::ScmRights(attached) = attachment {
                descriptors.extend(attached);
            }
        }
    }
    // The kernel drops a descriptor for which this process has no room.
    if dropped && descriptors.is_empty() { Err(Errno::MFILE) } else { Ok((bytes, descriptors)) }
}
