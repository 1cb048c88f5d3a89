//! The CUDA calls that a program would make without zectx, on the same GPU and context.

use std::ffi::{c_char, c_int, c_uint};

use anyhow::{Result, ensure};
use libloading::Library;

macro_rules! calls {
    ($($method:ident = $symbol:ident($($argument:ident: $type:ty),*);)*) => {
        /// Handles and pointers are all `usize`.
        pub(crate) struct Cuda {
            $($method: unsafe extern "C" fn($($type),*) -> c_uint,)*
            _library: Library,
        }

        impl Cuda {
            pub(crate) fn load() -> Result<Self> {
                // SAFETY: The types are those of `cuda.h`, and the library lives as long as its symbols.
                unsafe {
                    let library = Library::new("libcuda.so.1")?;
                    Ok(Self { $($method: *library.get(stringify!($symbol))?,)* _library: library })
                }
            }

            $(/// # Safety
            ///
            /// As for the CUDA call.
            #[inline]
            #[allow(clippy::too_many_arguments, reason = "they are those of the CUDA call")]
            pub(crate) unsafe fn $method(&self, $($argument: $type),*) -> Result<()> {
                // SAFETY: By this function's contract.
                let status = unsafe { (self.$method)($($argument),*) };
                ensure!(status == 0, "{} gave {status}", stringify!($symbol));
                Ok(())
            })*
        }
    };
}

calls! {
    device = cuDeviceGet(device: *mut c_int, ordinal: c_int);
    retain_context = cuDevicePrimaryCtxRetain(context: *mut usize, device: c_int);
    set_context = cuCtxSetCurrent(context: usize);
    create_stream = cuStreamCreate(stream: *mut usize, flags: c_uint);
    wait_stream = cuStreamSynchronize(stream: usize);
    create_event = cuEventCreate(event: *mut usize, flags: c_uint);
    record = cuEventRecord(event: usize, stream: usize);
    wait_event = cuEventSynchronize(event: usize);
    allocate = cuMemAlloc_v2(block: *mut usize, size: usize);
    free = cuMemFree_v2(block: usize);
    allocate_async = cuMemAllocAsync(block: *mut usize, size: usize, stream: usize);
    free_async = cuMemFreeAsync(block: usize, stream: usize);
    copy = cuMemcpyAsync(destination: *mut u8, source: *const u8, size: usize, stream: usize);
    load_module = cuModuleLoadData(module: *mut usize, code: *const u8);
    function = cuModuleGetFunction(function: *mut usize, module: usize, name: *const c_char);
    launch = cuLaunchKernel(
        function: usize, groups_x: c_uint, groups_y: c_uint, groups_z: c_uint, items_x: c_uint, items_y: c_uint,
        items_z: c_uint, shared_bytes: c_uint, stream: usize, values: *const *const u8, extra: usize
    );
    begin_capture = cuStreamBeginCapture_v2(stream: usize, mode: c_uint);
    end_capture = cuStreamEndCapture(stream: usize, graph: *mut usize);
    instantiate = cuGraphInstantiateWithFlags(executable: *mut usize, graph: usize, flags: u64);
    launch_graph = cuGraphLaunch(executable: usize, stream: usize);
}

impl Cuda {
    /// Makes the first GPU's context current, and gives a non-blocking stream and an event without timing in it.
    pub(crate) fn start(&self) -> Result<(usize, usize)> {
        const STREAM_NON_BLOCKING: c_uint = 1;
        const EVENT_DISABLE_TIMING: c_uint = 2;
        let (mut device, mut context, mut stream, mut event) = (0, 0, 0, 0);
        // SAFETY: The outputs are valid, and each handle comes from the call before.
        unsafe {
            self.device(&mut device, 0)?;
            self.retain_context(&mut context, device)?;
            self.set_context(context)?;
            self.create_stream(&mut stream, STREAM_NON_BLOCKING)?;
            self.create_event(&mut event, EVENT_DISABLE_TIMING)?;
        }
        Ok((stream, event))
    }
}
