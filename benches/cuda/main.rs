//! The whole stack on the CUDA driver, beside the direct CUDA calls in the same run. It needs an NVIDIA GPU.
//!
//! `cargo bench --bench cuda`

mod direct;
mod kernels;
mod table;

use std::hint::black_box;
use std::slice;

use anyhow::{Context as _, Result, ensure};
use ur_context::{Command, Context, Device, Place, Platform, Queue, QueueOptions, Submission};
use zectx_drivers::DriverName;

use crate::direct::Cuda;
use crate::table::{Goal, compare, time};

const LARGE: usize = 64 << 20;
const SMALL: usize = 64;
/// Few enough to fit CUDA's own queue, so that a submission never waits for the GPU.
const BURST: u32 = 256;

struct Rig {
    cuda: Cuda,
    stream: usize,
    event: usize,
    device: Device,
    context: Context,
    queue: Queue,
}

/// Both sides copy between the same blocks, of [`LARGE`] bytes each.
#[derive(Clone, Copy)]
struct Route {
    name: &'static str,
    dst: *mut u8,
    src: *mut u8,
}

impl Route {
    fn command(self, size: usize) -> Command<'static> {
        Command::Copy { dst: self.dst, src: self.src, size }
    }
}

fn main() -> Result<()> {
    let driver = match zectx_drivers::open(DriverName::Cuda) {
        Ok(opened) => opened.linked.context("the CUDA driver is not linked")?,
        Err(error) => {
            eprintln!("Nothing was measured: {error}");
            return Ok(());
        }
    };
    let device = Platform::linked(driver)?.devices().remove(0);
    let context = Context::new(slice::from_ref(&device))?;
    let queue = Queue::new(&context, &device, &QueueOptions::new())?;
    let cuda = Cuda::load()?;
    let (stream, event) = cuda.start()?;
    println!("{}: medians of alternating rounds\n", device.name());
    let rig = Rig { cuda, stream, event, device, context, queue };

    table::print_header();
    for (name, size) in [("4 KiB", 4 << 10), ("16 MiB", 16 << 20)] {
        rig.allocation(name, size)?;
    }
    rig.copies()?;
    rig.kernels()
}

impl Rig {
    fn allocation(&self, name: &str, size: usize) -> Result<()> {
        let Self { cuda, context, queue, stream, .. } = self;
        let (place, mut block) = (Place::Device(&self.device), 0);
        // SAFETY: Each block is freed once, and never used.
        unsafe {
            compare(
                &format!("allocate and free {name}"),
                Goal::Faster(1000.0),
                || time(20, || cuda.allocate(&mut block, size).and_then(|()| cuda.free(block))),
                || time(50_000, || Ok(context.free(black_box(context.allocate(place, size, 256)?).as_ptr())?)),
            )?;
            let scratch = context.allocate(place, 2 * SMALL, 256)?.as_ptr();
            let route = Route { name: "on the device", dst: scratch, src: scratch.add(SMALL) };
            // After a copy that nobody has waited for, a freed block cannot simply go back to its pool.
            for (when, copies) in [("on an idle queue", 0), ("after a copy", 1)] {
                let mut direct_pair =
                    || cuda.allocate_async(&mut block, size, *stream).and_then(|()| cuda.free_async(block, *stream));
                let pair = || Ok(queue.free(black_box(queue.allocate(place, size, 256)?).as_ptr())?);
                compare(
                    &format!("allocate and free {name} {when}"),
                    Goal::Faster(10.0),
                    || {
                        (0..copies)
                            .try_for_each(|_| self.direct_copy(route, SMALL))
                            .and_then(|()| time(2000, &mut direct_pair))
                    },
                    || (0..copies).try_for_each(|_| copy(queue, route, SMALL)).and_then(|()| time(20_000, pair)),
                )?;
                self.direct_wait()?;
                queue.finish()?;
            }
            Ok(context.free(scratch)?)
        }
    }

    fn copies(&self) -> Result<()> {
        let allocate = |place| self.context.allocate(place, LARGE, 256).map(|block| block.as_ptr());
        let (input, output) = (allocate(Place::Host)?, allocate(Place::Host)?);
        let (first, second) = (allocate(Place::Device(&self.device))?, allocate(Place::Device(&self.device))?);
        let routes = [
            Route { name: "to the device", dst: first, src: input },
            Route { name: "on the device", dst: second, src: first },
            Route { name: "to the host", dst: output, src: second },
        ];
        self.check(&routes, input, output)?;

        routes.iter().try_for_each(|&route| self.bandwidth(route))?;
        routes.iter().try_for_each(|&route| self.latency(route, route.name, &self.queue, Goal::Within(1.15)))?;
        let batched =
            Queue::new(&self.context, &self.device, &QueueOptions::new().with_submission(Submission::Batched))?;
        self.latency(routes[0], "to the device, batched", &batched, Goal::None)?;
        self.event_latency(routes[0])?;
        // SAFETY: Every case has waited for its copies.
        [input, output, first, second].into_iter().try_for_each(|block| Ok(unsafe { self.context.free(block) }?))
    }

    /// Sends bytes with a prime period along all the routes, which also leaves them in every block.
    fn check(&self, routes: &[Route], input: *mut u8, output: *mut u8) -> Result<()> {
        let bytes: Vec<u8> = (0..=250).cycle().take(LARGE).collect();
        // SAFETY: The blocks have this size, and the host touches them only while the queue is idle.
        unsafe {
            input.copy_from_nonoverlapping(bytes.as_ptr(), LARGE);
            routes.iter().try_for_each(|route| self.queue.submit(route.command(LARGE), &[]))?;
            self.queue.finish()?;
            ensure!(slice::from_raw_parts(output, LARGE) == bytes, "the copies changed the data");
        }
        Ok(())
    }

    fn direct_copy(&self, route: Route, size: usize) -> Result<()> {
        // SAFETY: A route's blocks outlive its cases, each of which waits for its copies.
        unsafe { self.cuda.copy(route.dst, route.src, size, self.stream) }
    }

    fn direct_wait(&self) -> Result<()> {
        // SAFETY: The stream lives as long as the process.
        unsafe { self.cuda.wait_stream(self.stream) }
    }

    fn bandwidth(&self, route: Route) -> Result<()> {
        compare(
            &format!("64 MiB {}", route.name),
            Goal::Bandwidth(0.97, LARGE),
            || time(4, || self.direct_copy(route, LARGE).and_then(|()| self.direct_wait())),
            || time(4, || copy(&self.queue, route, LARGE).and_then(|()| Ok(self.queue.finish()?))),
        )
    }

    fn latency(&self, route: Route, name: &str, queue: &Queue, goal: Goal) -> Result<()> {
        compare(
            &format!("submit 64 B {name}"),
            goal,
            || time(BURST, || self.direct_copy(route, SMALL)).and_then(|time| self.direct_wait().map(|()| time)),
            || {
                // A batch has only been submitted once it is flushed.
                let burst = || (0..BURST).try_for_each(|_| copy(queue, route, SMALL)).and_then(|()| Ok(queue.flush()?));
                let seconds = time(1, burst)? / f64::from(BURST);
                queue.finish()?;
                Ok(seconds)
            },
        )?;
        compare(
            &format!("round trip of 64 B {name}"),
            goal,
            || time(BURST, || self.direct_copy(route, SMALL).and_then(|()| self.direct_wait())),
            || time(BURST, || copy(queue, route, SMALL).and_then(|()| Ok(queue.finish()?))),
        )
    }

    fn event_latency(&self, route: Route) -> Result<()> {
        let Self { cuda, stream, event, queue, .. } = self;
        // SAFETY: The handles live as long as the process, and each copy is waited for.
        unsafe {
            let direct = || self.direct_copy(route, SMALL).and_then(|()| cuda.record(*event, *stream));
            compare(
                "round trip of 64 B through an event",
                Goal::Within(1.15),
                || time(BURST, || direct().and_then(|()| cuda.wait_event(*event))),
                || time(BURST, || Ok(queue.submit_with_event(route.command(SMALL), &[])?.wait()?)),
            )
        }
    }
}

fn copy(queue: &Queue, route: Route, size: usize) -> Result<()> {
    // SAFETY: A route's blocks outlive its cases, each of which waits for its copies.
    Ok(unsafe { queue.submit(route.command(size), &[]) }?)
}
