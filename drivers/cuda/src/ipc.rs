//! Device memory shared between processes.
//!
//! Level Zero programs expect an IPC handle to start with a file descriptor, which they pass over a socket. CUDA's
//! handle is 64 opaque bytes. So ours is the descriptor of a small memory file that holds CUDA's.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::LazyLock;

use rustix::fs::{MemfdFlags, memfd_create};
use zectx_front::{Address, AllocationInfo, Error, IpcHandle, MemoryKind, Result};

use crate::allocation::{Allocation, Block, describe};
use crate::gpu::Gpu;
use crate::sys::{self, CUipcMemHandle, output};

const MAGIC: u64 = u64::from_le_bytes(*b"zectxcu1");
/// The file holds CUDA's handle, and then these words: magic, process, base, padding before the base, and size.
const WORDS: usize = 5;
const FILE_SIZE: usize = size_of::<CUipcMemHandle>() + 8 * WORDS;

/// Tells this process from any other, also across namespaces in which their ids are the same.
fn this_process() -> u64 {
    static RANDOM: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    RANDOM.hash_one(std::process::id())
}

pub(crate) fn handle_of(fd: RawFd) -> IpcHandle {
    let mut handle = [0; 64];
    handle[..4].copy_from_slice(&fd.to_ne_bytes());
    handle
}

pub(crate) fn fd_of(handle: &IpcHandle) -> RawFd {
    RawFd::from_ne_bytes([handle[0], handle[1], handle[2], handle[3]])
}

/// The file of an exported allocation, and how many handles to it are out.
pub(crate) struct Export {
    file: File,
    handles: usize,
}

impl Allocation {
    pub(crate) fn get_ipc_handle(&mut self) -> Result<IpcHandle> {
        let mut export = match self.export.take() {
            Some(export) => export,
            None => Export { file: self.write_ipc_file()?, handles: 0 },
        };
        export.handles += 1;
        Ok(handle_of(self.export.insert(export).file.as_raw_fd()))
    }

    /// Takes back `handle` if it is this allocation's.
    pub(crate) fn put_ipc_handle(&mut self, handle: &IpcHandle) -> Option<()> {
        self.export.as_mut().filter(|export| export.file.as_raw_fd() == fd_of(handle))?.handles -= 1;
        self.export.take_if(|export| export.handles == 0);
        Some(())
    }

    fn write_ipc_file(&self) -> Result<File> {
        if self.info.kind != MemoryKind::Device {
            return Err(Error::UNSUPPORTED_FEATURE);
        }
        let (gpu, mut handle) = (self.block.gpu, CUipcMemHandle::default());
        let _current = gpu.enter()?;
        // SAFETY: The block is live device memory, and the output is valid.
        unsafe { (gpu.cu.cuIpcGetMemHandle)(&mut handle, self.block.address) }.check()?;
        let AllocationInfo { base, size, .. } = self.info;
        let words: [u64; WORDS] = [MAGIC, this_process(), base as u64, (base - self.block.address) as u64, size as u64];
        let contents =
            [&handle.reserved.map(|byte| byte as u8)[..], words.map(u64::to_le_bytes).as_flattened()].concat();
        let mut file =
            File::from(memfd_create(c"zectx-cuda-ipc", MemfdFlags::CLOEXEC).map_err(|_| Error::OUT_OF_HOST_MEMORY)?);
        file.write_all(&contents).map_err(|_| Error::OUT_OF_HOST_MEMORY)?;
        Ok(file)
    }
}

/// One open of a handle. CUDA counts the opens of one handle, and gives them all the same address.
pub(crate) struct Opened {
    pub(crate) info: AllocationInfo,
    /// `None` for this process's own memory, which CUDA refuses to open, and which needs no mapping.
    block: Option<Block>,
}

impl Opened {
    pub(crate) fn new(gpu: &'static Gpu, handle: &IpcHandle) -> Result<Self> {
        let (theirs, [_, process, base, padding, size]) =
            read_ipc_file(fd_of(handle)).ok_or(Error::INVALID_ARGUMENT)?;
        let describe = |base| describe(MemoryKind::Device, Some(gpu.id), base, size as usize);
        if process == this_process() {
            return Ok(Self { info: describe(base as Address), block: None });
        }
        let (_current, cu) = (gpu.enter()?, gpu.cu);
        // SAFETY: A context is current, CUDA checks its handle, and the mapping is paired with its own release.
        let block = unsafe {
            let address =
                output(|address| (cu.cuIpcOpenMemHandle_v2)(address, theirs, sys::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))?;
            Block::new(gpu, address, |cu, address| (cu.cuIpcCloseMemHandle)(address))
        };
        Ok(Self { info: describe(block.address.wrapping_add(padding as usize)), block: Some(block) })
    }

    pub(crate) fn close(self) -> Result {
        self.block.map_or(Ok(()), Block::release)
    }
}

fn read_ipc_file(fd: RawFd) -> Option<(CUipcMemHandle, [u64; WORDS])> {
    let mut contents = [0; FILE_SIZE];
    // SAFETY: The descriptor is not -1, and the caller keeps it open for this call. A closed one only fails the read.
    let fd = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })?;
    let length = rustix::io::pread(fd, &mut contents, 0).ok()?;
    let (handle, words) = contents.split_first_chunk()?;
    let words: [u64; WORDS] = std::array::from_fn(|index| u64::from_le_bytes(words.as_chunks().0[index]));
    (length == FILE_SIZE && words[0] == MAGIC)
        .then_some((CUipcMemHandle { reserved: (*handle).map(|byte| byte as _) }, words))
}
