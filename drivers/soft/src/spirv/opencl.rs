//! Intel's OpenCL CPU runtime, loaded at run time: the few calls that build and run a kernel.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use process_sync::unranked::Mutex;
use process_sync::with_signals_blocked;
use zectx_front::Address;

const LIBRARY: &str = "libintelocl.so";

const DEVICE_TYPE_CPU: u64 = 2;
const DEVICE_NAME: u32 = 0x102b;
const DRIVER_VERSION: u32 = 0x102d;
const PROGRAM_BINARY_SIZES: u32 = 0x1165;
const PROGRAM_BINARIES: u32 = 0x1166;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
const KERNEL_LOCAL_MEM_SIZE: u32 = 0x11b2;
const KERNEL_PRIVATE_MEM_SIZE: u32 = 0x11b4;
const KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE: u32 = 0x2033;

/// What went wrong, in words for a build log or for standard error.
pub(super) type Result<T = ()> = std::result::Result<T, String>;

/// Any OpenCL object.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
struct Handle(*mut c_void);

// SAFETY: OpenCL's calls may be made from any thread. The exception, setting a kernel's arguments, is under a lock.
unsafe impl Send for Handle {}
// SAFETY: A shared reference only copies the handle.
unsafe impl Sync for Handle {}

const NONE: Handle = Handle(null_mut());

type Status = i32;
type Unused = *const c_void;
type Text = *const c_char;
type GlobalPointer = unsafe extern "C" fn(Handle, Handle, Text, *mut usize, *mut *mut c_void) -> Status;

macro_rules! api {
    ($(fn $name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct Api {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Api {
            fn resolve(library: &Library) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: Each type is the one that OpenCL's headers give the symbol.
                Ok(Self { $($name: *unsafe { library.get(stringify!($name)) }?,)* })
            }
        }
    };
}

api! {
    fn clGetPlatformIDs(u32, *mut Handle, *mut u32) -> Status;
    fn clGetDeviceIDs(Handle, u64, u32, *mut Handle, *mut u32) -> Status;
    fn clGetDeviceInfo(Handle, u32, usize, *mut c_void, *mut usize) -> Status;
    fn clGetExtensionFunctionAddressForPlatform(Handle, Text) -> Option<GlobalPointer>;
    fn clCreateContext(Unused, u32, *const Handle, Unused, Unused, *mut Status) -> Handle;
    fn clCreateCommandQueueWithProperties(Handle, Handle, Unused, *mut Status) -> Handle;
    fn clCreateProgramWithIL(Handle, *const u8, usize, *mut Status) -> Handle;
    fn clCreateProgramWithBinary(
        Handle, u32, *const Handle, *const usize, *const *const u8, *mut Status, *mut Status
    ) -> Handle;
    fn clBuildProgram(Handle, u32, Unused, Text, Unused, Unused) -> Status;
    fn clCompileProgram(Handle, u32, Unused, Text, u32, Unused, Unused, Unused, Unused) -> Status;
    fn clLinkProgram(Handle, u32, Unused, Text, u32, *const Handle, Unused, Unused, *mut Status) -> Handle;
    fn clGetProgramInfo(Handle, u32, usize, *mut c_void, *mut usize) -> Status;
    fn clGetProgramBuildInfo(Handle, Handle, u32, usize, *mut c_void, *mut usize) -> Status;
    fn clReleaseProgram(Handle) -> Status;
    fn clCreateKernel(Handle, Text, *mut Status) -> Handle;
    fn clGetKernelWorkGroupInfo(Handle, Handle, u32, usize, *mut u64, *mut usize) -> Status;
    fn clGetKernelSubGroupInfo(Handle, Handle, u32, usize, *const usize, usize, *mut usize, *mut usize) -> Status;
    fn clSetKernelArg(Handle, u32, usize, *const u8) -> Status;
    fn clSetKernelArgSVMPointer(Handle, u32, Address) -> Status;
    fn clReleaseKernel(Handle) -> Status;
    fn clEnqueueNDRangeKernel(
        Handle, Handle, u32, *const usize, *const usize, *const usize, u32, Unused, Unused
    ) -> Status;
    fn clFinish(Handle) -> Status;
}

fn check(call: &str, status: Status) -> Result {
    if status == 0 { Ok(()) } else { Err(format!("{call} failed with OpenCL error {status}")) }
}

/// Makes a call that returns its status, or, with `new`, one that returns an object and writes its status last.
macro_rules! call {
    (new $api:ident.$name:ident($($argument:expr),*)) => {{
        let mut status = 0;
        let handle = ($api.$name)($($argument,)* &mut status);
        check(stringify!($name), status).map(|()| handle)
    }};
    ($api:ident.$name:ident($($argument:expr),*)) => {
        check(stringify!($name), ($api.$name)($($argument),*))
    };
}

/// Asks `query` for a text's size, and then for the text.
fn text(query: impl Fn(usize, *mut c_void, *mut usize) -> Result) -> Result<String> {
    let mut size = 0;
    query(0, null_mut(), &mut size)?;
    let mut bytes = vec![0_u8; size];
    query(size, bytes.as_mut_ptr().cast(), null_mut())?;
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').trim().into())
}

/// The runtime's one device. It is started once, and stays until the process ends.
pub(super) struct Runtime {
    api: Api,
    device: Handle,
    context: Handle,
    global_pointer: Option<GlobalPointer>,
    idle_queues: Mutex<Vec<Handle>>,
    process: u32,
    /// The runtime's version and the processor, which together decide what a binary holds.
    pub(super) identity: String,
}

impl Runtime {
    pub(super) fn get() -> Result<&'static Self> {
        static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
        match RUNTIME.get_or_init(|| with_signals_blocked(Self::start)) {
            Ok(runtime) if runtime.is_usable() => Ok(runtime),
            Ok(_) => Err("cannot work in a forked child, which has none of the OpenCL runtime's threads".into()),
            Err(reason) => Err(reason.clone()),
        }
    }

    fn is_usable(&self) -> bool {
        self.process == std::process::id()
    }

    fn start() -> Result<Self> {
        let missing = |error: libloading::Error| {
            let cause: &dyn std::error::Error = &error;
            format!(
                "needs Intel's OpenCL CPU runtime ({}); get it with `pip install intel-opencl-rt`, and add the `lib` \
                 folder of that Python environment to LD_LIBRARY_PATH",
                cause.source().unwrap_or(cause)
            )
        };
        // SAFETY: The runtime's initialisers only set up its own state.
        let library = unsafe { Library::open(Some(LIBRARY), RTLD_NOW | RTLD_LOCAL) }.map_err(missing)?;
        let api = Api::resolve(&library).map_err(missing)?;
        std::mem::forget(library);
        Self::open_device(api).map_err(|reason| format!("cannot start {LIBRARY}: {reason}"))
    }

    fn open_device(api: Api) -> Result<Self> {
        let (mut platform, mut device) = (NONE, NONE);
        // SAFETY: Each output has the room that its call is told of, and each handle comes from the call before.
        unsafe {
            call!(api.clGetPlatformIDs(1, &mut platform, null_mut()))?;
            call!(api.clGetDeviceIDs(platform, DEVICE_TYPE_CPU, 1, &mut device, null_mut()))?;
            let about = |name| text(|size, to, needed| call!(api.clGetDeviceInfo(device, name, size, to, needed)));
            let extension = c"clGetDeviceGlobalVariablePointerINTEL".as_ptr();
            Ok(Self {
                identity: format!("{} on {}", about(DRIVER_VERSION)?, about(DEVICE_NAME)?),
                context: call!(new api.clCreateContext(null(), 1, &device, null(), null()))?,
                global_pointer: (api.clGetExtensionFunctionAddressForPlatform)(platform, extension),
                idle_queues: Mutex::default(),
                process: std::process::id(),
                device,
                api,
            })
        }
    }

    /// Builds SPIR-V inputs, each with its options, into one program. The error has the compiler's log.
    pub(super) fn build(&'static self, inputs: &[(&[u8], &CStr)]) -> Result<Program> {
        let api = &self.api;
        let mut parts = Vec::new();
        for (code, options) in inputs {
            // SAFETY: The context lives for good, and the code and the options outlive the calls.
            unsafe {
                let handle = call!(new api.clCreateProgramWithIL(self.context, code.as_ptr(), code.len()))?;
                let (part, options, none) = (Program { runtime: self, handle }, options.as_ptr(), null());
                if inputs.len() == 1 {
                    return part.logged(call!(api.clBuildProgram(handle, 0, none, options, none, none)));
                }
                parts.push(
                    part.logged(call!(api.clCompileProgram(handle, 0, none, options, 0, none, none, none, none)))?,
                );
            }
        }
        let handles: Vec<_> = parts.iter().map(|part| part.handle).collect();
        let (count, none, mut status) = (handles.len() as u32, null(), 0);
        // SAFETY: The array holds `count` live programs.
        let handle = unsafe {
            (api.clLinkProgram)(self.context, 0, none, c"".as_ptr(), count, handles.as_ptr(), none, none, &mut status)
        };
        // A link that fails still gives a program, for the sake of its log.
        Program { runtime: self, handle }.logged(check("clLinkProgram", status))
    }

    /// # Safety
    ///
    /// `binary` is what [`Program::binary`] gave, on a runtime of the same identity.
    pub(super) unsafe fn load(&'static self, binary: &[u8]) -> Result<Program> {
        let (api, size, start) = (&self.api, binary.len(), binary.as_ptr());
        // SAFETY: Each array has the one element that the count promises, and the caller vouches for the binary.
        unsafe {
            let handle =
                call!(new api.clCreateProgramWithBinary(self.context, 1, &self.device, &size, &start, null_mut()))?;
            Program { runtime: self, handle }.logged(call!(api.clBuildProgram(
                handle,
                0,
                null(),
                null(),
                null(),
                null()
            )))
        }
    }
}

/// A built program, with its own copy of the global variables.
pub(super) struct Program {
    runtime: &'static Runtime,
    handle: Handle,
}

impl Program {
    fn logged(self, outcome: Result) -> Result<Self> {
        let Err(failure) = outcome else { return Ok(self) };
        let Runtime { api, device, .. } = self.runtime;
        // SAFETY: The program is live or null, which is an error, and `text` gives the room that it names.
        let log = text(|size, to, needed| unsafe {
            call!(api.clGetProgramBuildInfo(self.handle, *device, PROGRAM_BUILD_LOG, size, to, needed))
        });
        Err(format!("{failure}\n{}", log.unwrap_or_default()))
    }

    pub(super) fn binary(&self) -> Result<Vec<u8>> {
        let (api, mut size) = (&self.runtime.api, 0_usize);
        // SAFETY: The program has one device, so each answer is one word, and the buffer has the size that it gave.
        unsafe {
            call!(api.clGetProgramInfo(self.handle, PROGRAM_BINARY_SIZES, 8, (&raw mut size).cast(), null_mut()))?;
            let mut binary = vec![0; size];
            let mut start = binary.as_mut_ptr();
            call!(api.clGetProgramInfo(self.handle, PROGRAM_BINARIES, 8, (&raw mut start).cast(), null_mut()))?;
            Ok(binary)
        }
    }

    /// The address and the size of a variable.
    pub(super) fn global(&self, name: &CStr) -> Option<(Address, usize)> {
        let (find, mut size, mut address) = (self.runtime.global_pointer?, 0, null_mut());
        // SAFETY: The handles are live, and the outputs are ours.
        let status = unsafe { find(self.runtime.device, self.handle, name.as_ptr(), &mut size, &mut address) };
        (status == 0).then(|| (address.expose_provenance(), size))
    }

    pub(super) fn kernel(&self, name: &CStr) -> Result<Kernel> {
        let api = &self.runtime.api;
        // SAFETY: The program is live and built.
        let handle = unsafe { call!(new api.clCreateKernel(self.handle, name.as_ptr())) }?;
        Ok(Kernel { runtime: self.runtime, handle, arguments: Mutex::default() })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if self.handle != NONE && self.runtime.is_usable() {
            // SAFETY: We own this reference. Kernels hold their own.
            unsafe { (self.runtime.api.clReleaseProgram)(self.handle) };
        }
    }
}

pub(super) enum Argument<'a> {
    Address(Address),
    LocalMemory(usize),
    Value(&'a [u8]),
}

/// Work-items in each dimension.
pub(super) struct Range {
    pub(super) offset: [usize; 3],
    pub(super) global: [usize; 3],
    pub(super) group: [usize; 3],
}

/// A kernel. It keeps its program alive.
pub(super) struct Kernel {
    runtime: &'static Runtime,
    handle: Handle,
    /// Held from the first argument until the launch has taken them.
    arguments: Mutex<()>,
}

impl Kernel {
    /// The bytes of local memory that it declares, and of private memory for each work-item.
    pub(super) fn memory_sizes(&self) -> Result<(u64, u64)> {
        let Runtime { api, device, .. } = self.runtime;
        let size = |name| {
            let mut size = 0;
            // SAFETY: Both answers are 64-bit numbers.
            unsafe { call!(api.clGetKernelWorkGroupInfo(self.handle, *device, name, 8, &mut size, null_mut())) }
                .map(|()| size)
        };
        Ok((size(KERNEL_LOCAL_MEM_SIZE)?, size(KERNEL_PRIVATE_MEM_SIZE)?))
    }

    pub(super) fn sub_group_size(&self, group_items: usize) -> Result<usize> {
        let Runtime { api, device, .. } = self.runtime;
        let (name, mut size) = (KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, 0);
        // SAFETY: The question and the answer are one word each.
        unsafe {
            call!(api.clGetKernelSubGroupInfo(self.handle, *device, name, 8, &group_items, 8, &mut size, null_mut()))
        }?;
        Ok(size)
    }

    /// Runs it on the runtime's threads, and waits. Launches of other threads run beside it, on other queues.
    ///
    /// # Safety
    ///
    /// The memory that it touches with these arguments and this range is valid.
    pub(super) unsafe fn run<'a>(&self, arguments: impl Iterator<Item = Argument<'a>>, range: &Range) -> Result {
        let Runtime { api, context, device, idle_queues, .. } = self.runtime;
        let idle = idle_queues.lock().pop();
        let Range { offset, global, group } = range;
        let [offset, global, group] = [offset, global, group].map(|sizes| sizes.as_ptr());
        // SAFETY: The handles are live, no other thread sets arguments meanwhile, and the caller vouches for the rest.
        unsafe {
            let queue = match idle {
                Some(queue) => queue,
                None => call!(new api.clCreateCommandQueueWithProperties(*context, *device, null()))?,
            };
            let setting = self.arguments.lock();
            let launched = (0..).zip(arguments).try_for_each(|(index, argument)| match argument {
                Argument::Address(address) => call!(api.clSetKernelArgSVMPointer(self.handle, index, address)),
                // OpenCL has no local memory of size 0.
                Argument::LocalMemory(size) => call!(api.clSetKernelArg(self.handle, index, size.max(1), null())),
                Argument::Value(bytes) => call!(api.clSetKernelArg(self.handle, index, bytes.len(), bytes.as_ptr())),
            });
            let launched = launched.and_then(|()| {
                call!(api.clEnqueueNDRangeKernel(queue, self.handle, 3, offset, global, group, 0, null(), null()))
            });
            drop(setting);
            let finished = launched.and_then(|()| call!(api.clFinish(queue)));
            idle_queues.lock().push(queue);
            finished
        }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        if self.runtime.is_usable() {
            // SAFETY: We own this reference, and no launch is running, since each borrows it.
            unsafe { (self.runtime.api.clReleaseKernel)(self.handle) };
        }
    }
}
