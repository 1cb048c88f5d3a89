//! Kernels, and their launches: at once, or later with a copy of their arguments.
//!
//! CUDA has neither local-memory arguments nor global offsets, so two conventions stand in for them. A local-memory
//! argument is a 32-bit parameter, which receives a byte offset into the launch's dynamic shared memory. A launch with
//! a global offset runs the kernel's twin `NAME_with_offset`, which has one more parameter of three 32-bit words.

use std::ffi::{CStr, CString};
use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;
use zectx_front::{Argument, Error, KernelInfo, Result};

use crate::gpu::{Current, Gpu};
use crate::module::Module;
use crate::sys::{self, Handle, output};

pub(crate) const OFFSET_SUFFIX: &CStr = c"_with_offset";

/// Enough for any type that a kernel keeps in local memory.
const LOCAL_ALIGNMENT: usize = 16;

/// The local memory of a parameter that has not been given. A value has none.
const UNSET: usize = usize::MAX;
/// The words of the global offset, which come before those of the parameters.
const OFFSET_WORDS: usize = 2;

/// What never changes about a kernel.
struct Function {
    module: Arc<Module>,
    raw: Handle,
    with_offset: Option<Handle>,
    parameters: Vec<Parameter>,
    info: KernelInfo,
}

struct Parameter {
    size: usize,
    /// Where its value lies among the words of all arguments.
    words: Range<usize>,
}

/// A kernel with its current arguments.
///
/// Level Zero leaves it to the caller to keep a change apart from other calls on the kernel, so nothing here is locked.
pub struct Kernel {
    function: Arc<Function>,
    words: Box<[AtomicU64]>,
    /// Where CUDA finds the values among those.
    addresses: Addresses,
    /// For each parameter, its local memory or [`UNSET`].
    local_sizes: Box<[AtomicUsize]>,
    /// The room that those given take together.
    local_memory: AtomicUsize,
    /// Whether all have been given.
    is_complete: AtomicBool,
    group_size: [AtomicU32; 3],
}

type Addresses = SmallVec<[usize; 16]>;

/// All of a launch but its arguments.
#[derive(Clone, Copy)]
struct Grid {
    entry: Handle,
    groups: [u32; 3],
    group_size: [u32; 3],
    local_memory: u32,
    cooperative: bool,
}

/// A word that starts with up to eight bytes.
#[inline(always)]
fn word_of(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d, e, f, g, h] => u64::from_ne_bytes([a, b, c, d, e, f, g, h]),
        [a, b, c, d] => u64::from_ne_bytes([a, b, c, d, 0, 0, 0, 0]),
        _ => u64::from_ne_bytes(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))),
    }
}

impl Function {
    fn new(module: &Arc<Module>, name: &CStr) -> Result<Self> {
        let raw = module.function(name)?.ok_or(Error::INVALID_KERNEL_NAME)?;
        let twin = CString::new([name.to_bytes(), OFFSET_SUFFIX.to_bytes()].concat()).unwrap_or_default();
        let (_current, cu) = (module.gpu.enter()?, module.gpu.cu);
        let parameters = parameters_of(module.gpu, raw);
        let takes_offset = |twin: &Handle| {
            let sizes = parameters_of(module.gpu, *twin).into_iter().map(|parameter| parameter.size);
            sizes.eq(parameters.iter().map(|parameter| parameter.size).chain([size_of::<[u32; 3]>()]))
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

    /// The address of each parameter's value, and then of the offset, among words that start here.
    fn addresses(&self, words: *const u64) -> Addresses {
        let starts = self.parameters.iter().map(|parameter| parameter.words.start).chain([0]);
        starts.map(|start| words.wrapping_add(start).expose_provenance()).collect()
    }
}

/// CUDA has no call for the number of parameters, so this asks for each until one is refused.
fn parameters_of(gpu: &Gpu, function: Handle) -> Vec<Parameter> {
    let mut used = OFFSET_WORDS;
    let parameter = |index| {
        let (mut offset, mut size) = (0, 0usize);
        // SAFETY: The function is loaded, and the outputs are valid.
        unsafe { (gpu.cu.cuFuncGetParamInfo)(function, index, &mut offset, &mut size) }.check().ok()?;
        let words = used..used + size.div_ceil(size_of::<u64>());
        used = words.end;
        Some(Parameter { size, words })
    };
    (0..).map_while(parameter).collect()
}

impl Kernel {
    pub(crate) fn new(module: &Arc<Module>, name: &CStr) -> Result<Self> {
        let function = Arc::new(Function::new(module, name)?);
        let count = function.parameters.last().map_or(OFFSET_WORDS, |last| last.words.end);
        let words: Box<[AtomicU64]> = (0..count).map(|_| 0.into()).collect();
        let kernel = Self {
            addresses: function.addresses(words.as_ptr().cast()),
            local_sizes: function.parameters.iter().map(|_| UNSET.into()).collect(),
            local_memory: 0.into(),
            is_complete: false.into(),
            group_size: [1; 3].map(Into::into),
            words,
            function,
        };
        kernel.place_local_memory();
        Ok(kernel)
    }

    pub(crate) fn info(&self) -> KernelInfo {
        self.function.info
    }

    /// Nothing says whether a parameter of four bytes is meant for local memory.
    pub(crate) fn parameter_size(&self, index: usize) -> Result<usize> {
        self.function.parameters.get(index).map(|it| it.size).ok_or(Error::INVALID_KERNEL_ARGUMENT_INDEX)
    }

    #[inline]
    pub(crate) fn set_argument(&self, index: usize, value: Argument) -> Result {
        let parameter = self.function.parameters.get(index).ok_or(Error::INVALID_KERNEL_ARGUMENT_INDEX)?;
        match value {
            // A pointer or a scalar, in the place of another.
            Argument::Bytes(bytes)
                if bytes.len() == parameter.size
                    && matches!(bytes.len(), 4 | 8)
                    && self.local_sizes[index].load(Relaxed) == 0 =>
            {
                self.words[parameter.words.start].store(word_of(bytes), Relaxed);
                Ok(())
            }
            _ => self.set_any_argument(index, parameter, value),
        }
    }

    #[inline(never)]
    fn set_any_argument(&self, index: usize, parameter: &Parameter, value: Argument) -> Result {
        let (local_size, bytes) = match (value, parameter.size) {
            (Argument::Bytes(bytes), size) if bytes.len() == size => (0, bytes),
            (Argument::Empty(0 | 8), 8) => (0, &[0; 8][..]),
            (Argument::Empty(size), 4) => (size.min(u32::MAX as usize), &[0; 4][..]),
            _ => return Err(Error::INVALID_KERNEL_ARGUMENT_SIZE),
        };
        self.write(parameter.words.start, bytes);
        if self.local_sizes[index].swap(local_size, Relaxed) != 0 || local_size != 0 {
            self.place_local_memory();
        }
        Ok(())
    }

    fn write(&self, first_word: usize, bytes: &[u8]) {
        for (word, bytes) in self.words[first_word..].iter().zip(bytes.chunks(size_of::<u64>())) {
            word.store(word_of(bytes), Relaxed);
        }
    }

    /// Gives each local-memory argument its offset, and adds up their room. A launch refuses too much.
    fn place_local_memory(&self) {
        let (mut used, mut is_complete) = (0usize, true);
        for (size, parameter) in self.local_sizes.iter().zip(&self.function.parameters) {
            match size.load(Relaxed) {
                0 => {}
                UNSET => is_complete = false,
                size => {
                    let start = used.next_multiple_of(LOCAL_ALIGNMENT);
                    self.write(parameter.words.start, &(start as u32).to_ne_bytes());
                    used = start + size;
                }
            }
        }
        self.local_memory.store(used, Relaxed);
        self.is_complete.store(is_complete, Relaxed);
    }

    #[inline(always)]
    fn checked_local_memory(&self) -> Result<u32> {
        let used = self.local_memory.load(Relaxed);
        let room = self.function.module.gpu.info.local_memory.saturating_sub(self.function.info.local_memory);
        u32::try_from(used).ok().filter(|&used| used <= room).ok_or(Error::INVALID_KERNEL_ARGUMENT_SIZE)
    }

    #[inline(always)]
    fn group_size(&self) -> [u32; 3] {
        self.group_size.each_ref().map(|axis| axis.load(Relaxed))
    }

    pub(crate) fn set_group_size(&self, size: [u32; 3]) -> Result {
        let fits = is_within(size, self.function.module.gpu.info.max_group_size);
        if !fits || size.iter().product::<u32>() > self.function.info.max_group_items {
            return Err(Error::INVALID_GROUP_SIZE_DIMENSION);
        }
        self.group_size.iter().zip(size).for_each(|(axis, size)| axis.store(size, Relaxed));
        Ok(())
    }

    pub(crate) fn set_global_offset(&self, offset: [u32; 3]) -> Result {
        if offset != [0; 3] && self.function.with_offset.is_none() {
            return Err(Error::UNSUPPORTED_FEATURE);
        }
        self.write(0, offset.map(u32::to_ne_bytes).as_flattened());
        Ok(())
    }

    pub(crate) fn max_cooperative_groups(&self) -> Result<u32> {
        self.resident_groups(self.group_size(), self.checked_local_memory()?)
    }

    fn resident_groups(&self, group_size: [u32; 3], local_memory: u32) -> Result<u32> {
        let (gpu, items) = (self.function.module.gpu, group_size.iter().product::<u32>());
        let (_current, occupancy) = (gpu.enter()?, gpu.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor);
        // SAFETY: The function is loaded, and the output is valid.
        let groups = output(|groups| unsafe { occupancy(groups, self.function.raw, items as _, local_memory as _) })?;
        Ok(groups as u32 * gpu.info.compute_units)
    }

    /// Checks the kernel's settings for a list on `gpu`.
    #[inline(always)]
    fn grid(&self, gpu: &Gpu, groups: [u32; 3], cooperative: bool) -> Result<Grid> {
        let function = &self.function;
        if gpu.id != function.module.gpu.id || !self.is_complete.load(Relaxed) {
            return Err(Error::INVALID_ARGUMENT);
        }
        if (0..3).any(|axis| groups[axis] > gpu.info.max_group_count[axis]) {
            return Err(Error::INVALID_GLOBAL_WIDTH_DIMENSION);
        }
        let (group_size, local_memory) = (self.group_size(), self.checked_local_memory()?);
        let count = || groups.iter().map(|&count| u64::from(count)).product::<u64>();
        if cooperative && count() > self.resident_groups(group_size, local_memory)?.into() {
            return Err(Error::INVALID_GLOBAL_WIDTH_DIMENSION);
        }
        let has_offset = || self.words[..OFFSET_WORDS].iter().any(|word| word.load(Relaxed) != 0);
        let entry = function.with_offset.filter(|_| has_offset()).unwrap_or(function.raw);
        Ok(Grid { entry, groups, group_size, local_memory, cooperative })
    }

    /// Launches it as it is now, under the contract of [`Launch::issue`]. No other thread may be changing it.
    #[inline(always)]
    pub(crate) unsafe fn issue(
        &self,
        groups: [u32; 3],
        cooperative: bool,
        current: &Current,
        stream: Handle,
    ) -> Result {
        // SAFETY: By this function's contract, and the addresses are of the kernel's own words.
        unsafe { self.grid(current.gpu, groups, cooperative)?.issue(&self.addresses, current, stream) }
    }

    /// Captures the kernel's settings for a list on `gpu`.
    pub(crate) fn launch(&self, gpu: &Gpu, groups: [u32; 3], cooperative: bool) -> Result<Launch> {
        let words = self.words.iter().map(|word| word.load(Relaxed)).collect();
        Ok(Launch { function: self.function.clone(), words, grid: self.grid(gpu, groups, cooperative)? })
    }
}

fn is_within(size: [u32; 3], limit: [u32; 3]) -> bool {
    size.iter().zip(limit).all(|(size, limit)| (1..=limit).contains(size))
}

/// One launch, independent of later changes to its kernel.
#[derive(Clone)]
pub(crate) struct Launch {
    function: Arc<Function>,
    words: SmallVec<[u64; 16]>,
    grid: Grid,
}

impl Launch {
    pub(crate) fn fits_a_graph(&self) -> bool {
        !self.grid.cooperative && !self.grid.groups.contains(&0)
    }

    /// Gives `add` the launch as a graph takes it.
    pub(crate) fn as_node<T>(&self, add: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
        let mut addresses = self.function.addresses(self.words.as_ptr());
        let mut node = sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.grid.entry,
            sharedMemBytes: self.grid.local_memory,
            kernelParams: addresses.as_mut_ptr().cast(),
            ..Default::default()
        };
        [node.gridDimX, node.gridDimY, node.gridDimZ] = self.grid.groups;
        [node.blockDimX, node.blockDimY, node.blockDimZ] = self.grid.group_size;
        add(&node)
    }

    /// # Safety
    ///
    /// `stream` is a live stream of the current GPU, and the kernel's memory stays valid until it has run.
    pub(crate) unsafe fn issue(&self, current: &Current, stream: Handle) -> Result {
        // SAFETY: By this function's contract, and the addresses are of the launch's own words.
        unsafe { self.grid.issue(&self.function.addresses(self.words.as_ptr()), current, stream) }
    }
}

impl Grid {
    /// Has the contract of [`Launch::issue`], and there is a value of the right size at each parameter's address.
    #[inline(always)]
    unsafe fn issue(self, addresses: &[usize], current: &Current, stream: Handle) -> Result {
        let Self { entry, groups: [gx, gy, gz], group_size: [sx, sy, sz], local_memory: local, .. } = self;
        if gx == 0 || gy == 0 || gz == 0 {
            return Ok(());
        }
        let (cu, values) = (current.gpu.cu, addresses.as_ptr().cast_mut().cast());
        // SAFETY: By this function's contract. CUDA only reads the addresses and the values.
        unsafe {
            if self.cooperative {
                (cu.cuLaunchCooperativeKernel)(entry, gx, gy, gz, sx, sy, sz, local, stream, values).check()
            } else {
                (cu.cuLaunchKernel)(entry, gx, gy, gz, sx, sy, sz, local, stream, values, ptr::null_mut()).check()
            }
        }
    }
}
