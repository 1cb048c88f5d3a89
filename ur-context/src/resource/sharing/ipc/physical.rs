//! Physical memory shared between processes. Its handle names the exporter's descriptor, which the opener takes.

use std::os::fd::AsFd;

use bytemuck::{pod_read_unaligned, try_pod_read_unaligned};

use super::handle::{FileId, Process};
use super::open::{Descriptor, export_has_ended};
use crate::{Context, Device, Error, PhysicalMemory, Result};

/// Ends with the version of the layout.
const TAG: [u8; 8] = *b"zecphys1";

impl Context {
    /// Whether the driver can share physical memory with other processes. It takes a page to find out.
    pub fn supports_physical_ipc(&self) -> bool {
        let device = &self.devices()[0];
        let page = self.page_size(device, 1).and_then(|size| PhysicalMemory::exportable(self, device, size));
        page.is_ok_and(|page| page.ipc_handle().is_ok())
    }
}

impl PhysicalMemory {
    /// The bytes by which a process of this machine can [`open_ipc`](Self::open_ipc) it, for as long as it lives.
    ///
    /// # Errors
    ///
    /// It was not made [`exportable`](Self::exportable), or the driver cannot export it.
    pub fn ipc_handle(&self) -> Result<Vec<u8>> {
        self.context().scope().check_process()?;
        if !self.is_exportable() {
            return Err(Error::invalid("physical memory", "it was not made exportable"));
        }
        let (process, descriptor) = (Process::current(), self.native().descriptor()?);
        let FileId(file_device, inode) = FileId::of(descriptor);
        let (tag, size) = (pod_read_unaligned(&TAG), self.size() as u64);
        let words = [tag, process.id as u64, process.token, descriptor as u64, file_device, inode, size];
        Ok(bytemuck::bytes_of(&words).to_vec())
    }

    /// Opens the memory behind an [`ipc_handle`](Self::ipc_handle). That of another process needs Linux 5.6 and
    /// permission to trace it. The memory counts against the exporter's budget only.
    ///
    /// # Errors
    ///
    /// The device is not this context's, the bytes are no such handle, its memory has ended, the descriptor cannot be
    /// had, or the driver refuses.
    pub fn open_ipc(context: &Context, device: &Device, handle: &[u8]) -> Result<Self> {
        context.scope().check_device(device)?;
        let invalid = |reason| Error::invalid("IPC handle", reason);
        let words = try_pod_read_unaligned::<[u64; 7]>(handle).ok().filter(|_| handle.starts_with(&TAG));
        let [_, id, token, descriptor, file_device, inode, size] =
            words.ok_or_else(|| invalid("it is not one of zectx's for physical memory"))?;
        let (Ok(id @ 1..), Ok(descriptor @ 0..)) = (i32::try_from(id), i32::try_from(descriptor)) else {
            return Err(invalid("its process id or its descriptor is out of range"));
        };
        let ours = Descriptor::new(Process { id, token }, descriptor, None)?;
        if FileId::of(ours.number()) != FileId(file_device, inode) {
            return Err(export_has_ended());
        }
        let native =
            level_zero::PhysicalMemory::import(context.native(), device.native(), size as usize, ours.0.as_fd())?;
        Ok(Self::opened(context, device, size as usize, native))
    }
}
