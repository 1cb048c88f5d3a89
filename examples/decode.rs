//! A decode loop over views of tensors, run eagerly and then as a graph, checked against the host and timed.
//!
//! `cargo run --release --example decode`. `ZECTX_TEST_DRIVER=system` or `=cuda` runs it on a GPU.
//!
//! The model is a toy with integer arithmetic, so that the results can be compared exactly. Each layer mixes its
//! weights into the state, and each step leaves its state in the next row of a cache.

use std::time::{Duration, Instant};

use ur_context::{Arg, Buffer, Command, Kernel, Launch, Module, Place, Queue, QueueOptions, Result, Slice, SliceMut};
use zectx_testkit::TestBed;

const WIDTH: usize = 256;
const GROUP: u32 = 64;
const LAYERS: usize = 12;
const STEPS: usize = 20;

struct Model {
    store: Kernel,
    mix: Kernel,
    scale: Kernel,
    /// One row for each layer.
    weights: Buffer<u32>,
}

fn weights() -> Vec<u32> {
    (0..(LAYERS * WIDTH) as u32).map(|index| index.wrapping_mul(2_654_435_761)).collect()
}

fn row(index: usize) -> std::ops::Range<usize> {
    index * WIDTH..(index + 1) * WIDTH
}

/// A launch with one work-item for each element of a row.
fn over_a_row<'a>(kernel: &'a Kernel, args: &'a [Arg<'a>]) -> Launch<'a> {
    Launch::of_groups(kernel, [WIDTH as u32 / GROUP, 1, 1], [GROUP, 1, 1], args)
}

impl Model {
    /// `target = 31 * target + source + salt`
    fn mix(&self, queue: &Queue, target: SliceMut<'_, u32>, source: Slice<'_, u32>, salt: u32) -> Result<()> {
        assert_eq!((target.len(), source.len()), (WIDTH, WIDTH));
        let args = [Arg::write_slice(target), Arg::read_slice(source), Arg::value(&salt)];
        // SAFETY: The kernel takes these types, and touches one element of each row for each work-item.
        unsafe { queue.launch(&over_a_row(&self.mix, &args)) }
    }

    /// Takes the state through the layers, and mixes it into this step's row of the cache with the last command.
    fn step(&self, queue: &Queue, state: &mut Buffer<u32>, cached: SliceMut<'_, u32>) -> Result<()> {
        for layer in 0..LAYERS {
            let mut hidden = Buffer::<u32>::for_queue(queue, Place::Device(queue.device()), WIDTH)?;
            // SAFETY: Each kernel takes these types and touches one row. `store` writes all of it, and reads none.
            unsafe {
                queue.launch(&over_a_row(&self.store, &[Arg::overwrite(&mut hidden), Arg::value(&(layer as u32))]))?;
                queue.launch(&over_a_row(&self.scale, &[Arg::write(state), Arg::value(&3_u32)]))?;
            }
            self.mix(queue, hidden.slice_mut(..), self.weights.slice(row(layer)), 1)?;
            self.mix(queue, state.slice_mut(..), hidden.slice(..), 0)?;
        }
        self.mix(queue, cached, state.slice(..), 0)
    }
}

fn on_the_host() -> Vec<u32> {
    let mix = |target: u32, source: u32, salt: u32| target.wrapping_mul(31).wrapping_add(source).wrapping_add(salt);
    let (weights, mut state, mut cache) = (weights(), vec![0_u32; WIDTH], Vec::new());
    for _ in 0..STEPS {
        for layer in 0..LAYERS {
            for (element, &weight) in state.iter_mut().zip(&weights[row(layer)]) {
                *element = mix(element.wrapping_mul(3), mix(layer as u32, weight, 1), 0);
            }
        }
        cache.extend(&state);
    }
    cache
}

/// Gives the cache after all steps, and the host's time for submitting a typical one.
fn decode(
    queue: &Queue,
    cache: &mut Buffer<u32>,
    mut step: impl FnMut(SliceMut<'_, u32>) -> Result<()>,
) -> Result<(Vec<u32>, Duration)> {
    queue.fill(&mut *cache, 0)?;
    let mut times = Vec::new();
    for position in 0..STEPS {
        let start = Instant::now();
        step(cache.slice_mut(row(position)))?;
        times.push(start.elapsed());
        // A real loop picks the next token here. Any executor can wait for it.
        pollster::block_on(queue.read_async(cache.slice(row(position)).slice(..1))?)?;
    }
    times.sort();
    Ok((queue.read_to_vec(&*cache)?, times[STEPS / 2]))
}

fn main() -> anyhow::Result<()> {
    // The test bed only picks the driver, and has the kernels in the form that it loads.
    let bed = TestBed::new();
    let (context, device) = (bed.context(), bed.device());
    let (queue, can) = (Queue::new(context, device, &QueueOptions::new())?, device.capabilities()?);
    println!("{}: {} execution units, groups of up to {}", device.name(), can.execution_units, can.max_group_items);
    // SAFETY: The driver's own test module.
    let module = unsafe { Module::new(context, device, &bed.test_kernels()) }?;
    let [store, mix, scale] = ["store", "mix", "scale"].map(|name| Kernel::new(&module, name));
    let tensor = |rows| Buffer::<u32>::new(context, Place::Device(device), rows * WIDTH);
    let mut model = Model { store: store?, mix: mix?, scale: scale?, weights: tensor(LAYERS)? };
    queue.write(&mut model.weights, &weights())?;
    let mut cache = tensor(STEPS)?;

    let mut state = tensor(1)?;
    let eager = decode(&queue, &mut cache, |cached| model.step(&queue, &mut state, cached))?;

    // The same code makes the graph. It writes a row of its own, which one copy moves into the cache.
    let (mut state, mut latest) = (tensor(1)?, tensor(1)?);
    let mut graph = queue.capture(|queue| {
        queue.fill(&mut latest, 0)?;
        model.step(queue, &mut state, latest.slice_mut(..))
    })?;
    let replayed = decode(&queue, &mut cache, |cached| {
        graph.replay(&queue)?;
        queue.copy(cached, &latest)
    })?;

    // Or the last node is pointed at each row in turn. That records the graph again, so it suits rarer changes.
    queue.fill(&mut state, 0)?;
    let last = graph.nodes().last().expect("the graph has nodes");
    let updated = decode(&queue, &mut cache, |cached| {
        let args = [Arg::write_slice(cached), Arg::read(&state), Arg::value(&0_u32)];
        // SAFETY: The kernel takes these types, and touches one element of each row for each work-item.
        unsafe { graph.update(last, Command::Launch(&over_a_row(&model.mix, &args))) }?;
        graph.replay(&queue)
    })?;

    for (name, (result, time)) in [("eager", eager), ("graph", replayed), ("updated graph", updated)] {
        anyhow::ensure!(result == on_the_host(), "{name}: the result differs from the host's");
        println!(
            "{name:>13}: {:8.1} µs of host time for a step of {} kernels",
            time.as_secs_f64() * 1e6,
            4 * LAYERS + 1
        );
    }
    Ok(())
}
