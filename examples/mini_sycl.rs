//! A small SYCL-like runtime on top of `ur-context`, and a program written against it.
//!
//! `cargo run --example mini_sycl`
//!
//! The runtime has SYCL's two styles. Buffers leave the ordering to the safe layer. USM pointers use the raw layer,
//! and their commands are ordered by the events that the program passes.

use ur_context::Platform;
use zectx_drivers::{SoftDriver, SoftOptions};

mod sycl {
    use std::collections::HashMap;
    use std::marker::PhantomData;
    use std::ptr::NonNull;
    use std::time::Duration;

    use anyhow::{Context as _, Result};
    use bytemuck::Pod;
    pub(crate) use ur_context::{Arg, Buffer, Event};
    use ur_context::{Command, Context, Device, Kernel, Launch, Module, ModuleSource, Order, Place, QueueOptions};

    /// An out-of-order queue with profiling, and the kernels of one device image.
    pub(crate) struct Queue {
        queue: ur_context::Queue,
        kernels: HashMap<String, Kernel>,
    }

    /// Device memory that is freed in its queue's order, so dropping it never waits.
    pub(crate) struct Usm<'q, T> {
        queue: &'q Queue,
        block: NonNull<u8>,
        size: usize,
        _elements: PhantomData<T>,
    }

    impl Queue {
        /// `image` is a module that the device's driver can load.
        pub(crate) unsafe fn new(context: &Context, device: &Device, image: &[u8]) -> Result<Self> {
            // SAFETY: The caller vouches for the image.
            let module = unsafe { Module::new(context, device, &ModuleSource::native(image)) }?;
            let named = |name: String| Ok((name.clone(), Kernel::new(&module, &name)?));
            let kernels = module.kernel_names()?.into_iter().map(named).collect::<Result<_>>()?;
            let options = QueueOptions::new().with_order(Order::OutOfOrder).with_profiling(true);
            Ok(Self { queue: ur_context::Queue::new(context, device, &options)?, kernels })
        }

        pub(crate) fn buffer<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
            let mut buffer = Buffer::for_queue(&self.queue, Place::Device(self.queue.device()), data.len())?;
            self.queue.write(&mut buffer, data)?;
            Ok(buffer)
        }

        pub(crate) fn host_accessor<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
            Ok(self.queue.read_to_vec(buffer)?)
        }

        /// The arguments suit the kernel, which stays within them over `range` work-items.
        pub(crate) unsafe fn parallel_for(&self, name: &str, range: usize, args: &[Arg<'_>]) -> Result<Event> {
            let kernel = self.kernels.get(name).with_context(|| format!("no kernel is called {name}"))?;
            // SAFETY: The caller vouches for the kernel.
            unsafe { self.queue.launch(&Launch::new(kernel, [range, 1, 1], args)) }?;
            Ok(self.queue.marker(&[])?)
        }

        pub(crate) fn host_task(&self, after: &[Event], task: impl FnOnce() + Send + 'static) -> Result<Event> {
            Ok(self.queue.host_callback(after, task)?)
        }

        pub(crate) fn malloc_device<T: Pod>(&self, len: usize) -> Result<Usm<'_, T>> {
            let size = len.checked_mul(size_of::<T>()).context("the size overflows")?;
            let block = self.queue.allocate(Place::Device(self.queue.device()), size, align_of::<T>())?;
            Ok(Usm { queue: self, block, size, _elements: PhantomData })
        }
    }

    impl<T: Pod> Usm<'_, T> {
        /// Every unfinished use of the memory is in `after`.
        pub(crate) unsafe fn fill(&self, value: T, after: &[Event]) -> Result<Event> {
            let fill = Command::Fill { dst: self.block.as_ptr(), pattern: bytemuck::bytes_of(&value), size: self.size };
            // SAFETY: The range is the block, whose free waits for this queue.
            Ok(unsafe { self.queue.queue.submit_with_event(fill, after) }?)
        }

        pub(crate) fn arg(&self) -> Arg<'_> {
            Arg::Pointer(self.block.as_ptr())
        }
    }

    impl<T> Drop for Usm<'_, T> {
        fn drop(&mut self) {
            // SAFETY: The block is ours, and only this queue has used it.
            if let Err(error) = unsafe { self.queue.queue.free(self.block.as_ptr()) } {
                eprintln!("cannot free device memory: {error}");
            }
        }
    }

    pub(crate) fn duration(event: &Event) -> Result<Duration> {
        event.wait()?;
        let profile = event.profile()?.context("a finished command has a profile")?;
        Ok(Duration::from_nanos(profile.ended - profile.started))
    }
}

fn main() -> anyhow::Result<()> {
    use sycl::Arg;

    // The software driver brings kernels of its own, and checks every call that the runtime makes.
    let driver = SoftDriver::new(SoftOptions::new().devices(2));
    let devices = Platform::linked(driver.linked())?.devices();
    let context = ur_context::Context::new(&devices)?;
    let image = driver.test_module().bytes;
    // SAFETY: The image is the driver's own.
    let [first, second] = unsafe { [0, 1].map(|index| sycl::Queue::new(&context, &devices[index], image)) };
    let (first, second) = (first?, second?);

    let mut data = first.buffer(&[1_u32, 2, 3, 4])?;
    let offsets = first.malloc_device::<u32>(4)?;
    // SAFETY: `scale(data, factor)` and `mix(data, other, salt)` touch one element of each array for each work-item.
    // The fill has finished before `mix` reads what it wrote.
    let mixed = unsafe {
        let filled = offsets.fill(100, &[])?;
        first.parallel_for("scale", 4, &[Arg::write(&mut data), Arg::value(&2_u32)])?;
        println!("the fill took {:?}", sycl::duration(&filled)?);
        first.parallel_for("mix", 4, &[Arg::write(&mut data), offsets.arg(), Arg::value(&0_u32)])?
    };
    drop(offsets);
    second.host_task(&[mixed], || println!("the first device is done"))?.wait()?;

    // The second device cannot reach the first one's memory, so this goes through the host.
    let result = second.host_accessor(&data)?;
    println!("{result:?}");
    anyhow::ensure!(result == [162, 224, 286, 348], "wrong result");
    Ok(())
}
