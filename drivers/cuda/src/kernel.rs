//! Kernels, and launches that carry a copy of their arguments.
//!
//! CUDA has neither local-memory arguments nor global offsets, so two conventions stand in for them. A local-memory
//! argument is a 32-bit parameter, which receives a byte offset into the launch's dynamic shared memory. A launch with
//! a global offset runs the kernel's twin `NAME_with_offset`, which has one more parameter of three 32-bit words.

use std::ffi::{CStr, CString};
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use process_sync::{BriefMutex, Rank};
use smallvec::SmallVec;
use zectx_front::{Argument, Error, KernelInfo, Result};

use crate::gpu::{Current, Gpu};
use crate::module::Module;
use crate::sys::{self, Handle, output};

pub(crate) const OFFSET_SUFFIX: &CStr = c"_with_offset";

/// Enough for any type that a kernel keeps in local memory.
const LOCAL_ALIGNMENT: usize = 16;

/// After every lock that a caller may hold.
const SETTINGS: Rank = Rank::LEAVES.plus(15);

/// What never changes about a kernel.
struct Function {
    module: Arc<Module>,
    raw: Handle,
    with_offset: Option<Handle>,
    /// Where each parameter lies among the argument bytes.
    parameters: Vec<Range<usize>>,
    info: KernelInfo,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    Unset,
    Value,
    Local(usize),
}

struct Settings {
    bytes: Vec<u8>,
    slots: Vec<Slot>,
    group_size: [u32; 3],
    offset: [u32; 3],
}

/// A kernel with its current arguments.
pub struct Kernel {
    function: Arc<Function>,
    /// A launch takes it for each argument, so it is of the cheapest kind.
    settings: BriefMutex<Settings>,
}

impl Function {
    fn new(module: &Arc<Module>, name: &CStr) -> Result<Self> {
        let raw = module.function(name)?.ok_or(Error::INVALID_KERNEL_NAME)?;
        let twin = CString::new([name.to_bytes(), OFFSET_SUFFIX.to_bytes()].concat()).unwrap_or_default();
        let (_current, cu) = (module.gpu.enter()?, module.gpu.cu);
        let parameters = parameters_of(module.gpu, raw);
        let takes_offset = |twin: &Handle| {
            let sizes = parameters_of(module.gpu, *twin).into_iter().map(|parameter| parameter.len());
            sizes.eq(parameters.iter().map(Range::len).chain([size_of::<[u32; 3]>()]))
        };
        let with_offset = module.function(&twin)?.filter(takes_offset);

        // SAFETY: The function is loaded, and the output is valid.
        let get =
            |attribute| output(|value| unsafe { (cu.cuFuncGetAttribute)(value, attribute, raw) }).map(|v| v as u32);
        let mut info = KernelInfo::default();
        info.arguments = parameters.len() as u32;
        info.max_group_items = get(sys::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        info.sub_group_size = module.gpu.info.sub_group_sizes[0];
        info.local_memory = get(sys::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        info.private_memory = get(sys::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?;
        Ok(Self { module: module.clone(), raw, with_offset, parameters, info })
    }
}

/// CUDA has no call for the number of parameters, so this asks for each until one is refused.
fn parameters_of(gpu: &Gpu, function: Handle) -> Vec<Range<usize>> {
    let parameter = |index| {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: The function is loaded, and the outputs are valid.
        unsafe { (gpu.cu.cuFuncGetParamInfo)(function, index, &mut offset, &mut size) }.check().ok()?;
        Some(offset..offset + size)
    };
    (0..).map_while(parameter).collect()
}

impl Kernel {
    pub(crate) fn new(module: &Arc<Module>, name: &CStr) -> Result<Self> {
        let function = Arc::new(Function::new(module, name)?);
        let settings = Settings {
            bytes: vec![0; function.parameters.last().map_or(0, |last| last.end)],
            slots: vec![Slot::Unset; function.parameters.len()],
            group_size: [1; 3],
            offset: [0; 3],
        };
        Ok(Self { function, settings: BriefMutex::new(SETTINGS, settings) })
    }

    pub(crate) fn info(&self) -> KernelInfo {
        self.function.info
    }

    pub(crate) fn set_argument(&self, index: usize, value: Argument) -> Result {
        let place = self.function.parameters.get(index).ok_or(Error::INVALID_KERNEL_ARGUMENT_INDEX)?.clone();
        let settings = &mut *self.settings.lock();
        let (slot, bytes) = match (value, place.len()) {
            (Argument::Bytes(bytes), size) if bytes.len() == size => (Slot::Value, bytes),
            (Argument::Empty(0 | 8), 8) => (Slot::Value, &[0; 8][..]),
            (Argument::Empty(size), 4) => (Slot::Local(size), &[0; 4][..]),
            _ => return Err(Error::INVALID_KERNEL_ARGUMENT_SIZE),
        };
        settings.bytes[place].copy_from_slice(bytes);
        settings.slots[index] = slot;
        Ok(())
    }

    pub(crate) fn set_group_size(&self, size: [u32; 3]) -> Result {
        let fits = is_within(size, self.function.module.gpu.info.max_group_size);
        if !fits || size.iter().product::<u32>() > self.function.info.max_group_items {
            return Err(Error::INVALID_GROUP_SIZE_DIMENSION);
        }
        self.settings.lock().group_size = size;
        Ok(())
    }

    pub(crate) fn set_global_offset(&self, offset: [u32; 3]) -> Result {
        if offset != [0; 3] && self.function.with_offset.is_none() {
            return Err(Error::UNSUPPORTED_FEATURE);
        }
        self.settings.lock().offset = offset;
        Ok(())
    }

    pub(crate) fn max_cooperative_groups(&self) -> Result<u32> {
        let settings = self.settings.lock();
        let local_memory = self.place_local_memory(&settings.slots, &mut settings.bytes.clone())?;
        self.resident_groups(settings.group_size, local_memory)
    }

    fn resident_groups(&self, group_size: [u32; 3], local_memory: u32) -> Result<u32> {
        let (gpu, items) = (self.function.module.gpu, group_size.iter().product::<u32>());
        let (_current, occupancy) = (gpu.enter()?, gpu.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor);
        // SAFETY: The function is loaded, and the output is valid.
        let groups = output(|groups| unsafe { occupancy(groups, self.function.raw, items as _, local_memory as _) })?;
        Ok(groups as u32 * gpu.info.compute_units)
    }

    /// Writes each local-memory argument's offset into `bytes`, and gives the size of them all.
    fn place_local_memory(&self, slots: &[Slot], bytes: &mut [u8]) -> Result<u32> {
        let function = &self.function;
        let room = function.module.gpu.info.local_memory.saturating_sub(function.info.local_memory) as usize;
        let mut used = 0usize;
        for (slot, place) in slots.iter().zip(&function.parameters) {
            if let Slot::Local(size) = *slot {
                let start = used.next_multiple_of(LOCAL_ALIGNMENT);
                bytes[place.clone()].copy_from_slice(&(start as u32).to_ne_bytes());
                used = start.checked_add(size).filter(|&end| end <= room).ok_or(Error::INVALID_KERNEL_ARGUMENT_SIZE)?;
            }
        }
        Ok(used as u32)
    }

    /// Captures the kernel's settings for a list on `gpu`.
    #[inline(always)]
    pub(crate) fn launch(&self, gpu: &Gpu, groups: [u32; 3], cooperative: bool) -> Result<Launch> {
        let settings = self.settings.lock();
        if gpu.id != self.function.module.gpu.id || settings.slots.contains(&Slot::Unset) {
            return Err(Error::INVALID_ARGUMENT);
        }
        if !is_within(groups.map(|count| count.max(1)), gpu.info.max_group_count) {
            return Err(Error::INVALID_GLOBAL_WIDTH_DIMENSION);
        }
        let Settings { group_size, offset, .. } = *settings;
        let mut bytes = SmallVec::from_slice(&settings.bytes);
        let local_memory = self.place_local_memory(&settings.slots, &mut bytes)?;
        let count = groups.iter().map(|&count| u64::from(count)).product::<u64>();
        if cooperative && count > self.resident_groups(group_size, local_memory)?.into() {
            return Err(Error::INVALID_GLOBAL_WIDTH_DIMENSION);
        }
        Ok(Launch { function: self.function.clone(), bytes, groups, group_size, offset, local_memory, cooperative })
    }
}

fn is_within(size: [u32; 3], limit: [u32; 3]) -> bool {
    size.iter().zip(limit).all(|(size, limit)| (1..=limit).contains(size))
}

/// One launch, independent of later changes to its kernel.
#[derive(Clone)]
pub(crate) struct Launch {
    function: Arc<Function>,
    bytes: SmallVec<[u8; 128]>,
    groups: [u32; 3],
    group_size: [u32; 3],
    offset: [u32; 3],
    local_memory: u32,
    cooperative: bool,
}

impl Launch {
    fn entry(&self) -> Handle {
        self.function.with_offset.filter(|_| self.offset != [0; 3]).unwrap_or(self.function.raw)
    }

    /// The address of each parameter's value, and of the offset.
    #[inline(always)]
    fn values(&self) -> SmallVec<[*const u8; 16]> {
        let mut values = SmallVec::new();
        for place in &self.function.parameters {
            values.push(self.bytes[place.clone()].as_ptr());
        }
        values.push(self.offset.as_ptr().cast());
        values
    }

    pub(crate) fn fits_a_graph(&self) -> bool {
        !self.cooperative && !self.groups.contains(&0)
    }

    /// Gives `add` the launch as a graph takes it.
    pub(crate) fn as_node<T>(&self, add: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
        let mut values = self.values();
        let mut node = sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.entry(),
            sharedMemBytes: self.local_memory,
            kernelParams: values.as_mut_ptr().cast(),
            ..Default::default()
        };
        [node.gridDimX, node.gridDimY, node.gridDimZ] = self.groups;
        [node.blockDimX, node.blockDimY, node.blockDimZ] = self.group_size;
        add(&node)
    }

    /// # Safety
    ///
    /// `stream` is a live stream of the current GPU, and the kernel's memory stays valid until it has run.
    pub(crate) unsafe fn issue(&self, current: &Current, stream: Handle) -> Result {
        if self.groups.contains(&0) {
            return Ok(());
        }
        let (function, mut values) = (self.entry(), self.values());
        let ([gx, gy, gz], [sx, sy, sz]) = (self.groups, self.group_size);
        let (cu, local, values) = (current.gpu.cu, self.local_memory, values.as_mut_ptr().cast());
        // SAFETY: There is a value of the right size for each parameter, and the caller vouches for the rest.
        unsafe {
            if self.cooperative {
                (cu.cuLaunchCooperativeKernel)(function, gx, gy, gz, sx, sy, sz, local, stream, values).check()
            } else {
                (cu.cuLaunchKernel)(function, gx, gy, gz, sx, sy, sz, local, stream, values, ptr::null_mut()).check()
            }
        }
    }
}
