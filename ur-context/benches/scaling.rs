//! What one call costs beside many things that it does not involve, and beside ten times as many.
//!
//! It runs on the software driver, and counts the calling thread's processor time. It exits with an error if any cost
//! more than doubles.

use std::process::ExitCode;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use ur_context::{Access, Buffer, Command, MigratingBuffer, Place, PoolOptions, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Peers, SoftOptions};

const ROUNDS: usize = 5;
const LARGEST_RATIO: f64 = 2.0;

/// Gives the nanoseconds of one call, beside this many things.
type Case = fn(&TestBed, usize) -> Result<f64>;

/// Each case, with the smaller of its two sizes.
const CASES: [(&str, Case, usize); 8] = [
    ("finish, beside frees that wait on another queue", finish_beside_frees, 2_000),
    ("finish, beside dropped buffers that wait", finish_beside_dropped_buffers, 2_000),
    ("finish, beside idle queues", finish_beside_queues, 100),
    ("read a piece, among scattered pieces", |bed, pieces| read_pieces(bed, pieces, 0), 10_000),
    ("the same from another device", |bed, pieces| read_pieces(bed, pieces, 1), 2_000),
    ("copy a slice of a safe buffer, among slices", copy_slices, 2_000),
    ("make and release a pool, among as many", cycle_pools, 300),
    ("make and release a pool, beside live pools", cycle_beside_pools, 100),
];

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("the time is positive")
}

fn cost(calls: usize, call: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let start = thread_time();
    (0..calls).try_for_each(call)?;
    Ok((thread_time() - start).as_secs_f64() * 1e9 / calls as f64)
}

fn queue_on(bed: &TestBed, device: usize) -> Result<Queue> {
    Queue::new(bed.context(), &bed.devices()[device], &QueueOptions::new())
}

/// The cost of finishing an idle queue, once `pile_up` has had a queue of another device whose work cannot start.
fn finish_beside<T>(bed: &TestBed, pile_up: impl FnOnce(&Queue) -> Result<T>) -> Result<f64> {
    let (ours, theirs) = (queue_on(bed, 0)?, queue_on(bed, 1)?);
    ours.barrier(&[])?.wait()?;
    let hold = bed.monitor().hold();
    theirs.barrier(&[])?;
    let pile = pile_up(&theirs)?;
    let cost = cost(1_000, |_| ours.finish());
    drop((hold, pile));
    cost
}

fn finish_beside_frees(bed: &TestBed, frees: usize) -> Result<f64> {
    finish_beside(bed, |queue| {
        (0..frees).try_for_each(|_| {
            let dst = bed.context().allocate(Place::Device(queue.device()), 64, 0)?.as_ptr();
            // SAFETY: The fill is the block's only use, and comes before its free on the same queue.
            unsafe { queue.submit(Command::Fill { dst, pattern: &[1], size: 64 }, &[]).and_then(|()| queue.free(dst)) }
        })
    })
}

fn finish_beside_dropped_buffers(bed: &TestBed, buffers: usize) -> Result<f64> {
    finish_beside(bed, |queue| {
        (0..buffers).try_for_each(|_| queue.fill(&mut Buffer::new(bed.context(), Place::Host, 64)?, 1_u8))
    })
}

fn finish_beside_queues(bed: &TestBed, queues: usize) -> Result<f64> {
    let used_queue = |_| queue_on(bed, 1).and_then(|queue| queue.barrier(&[])?.wait().map(|()| queue));
    let idle = (0..queues).map(used_queue).collect::<Result<Vec<_>>>()?;
    finish_beside(bed, |_| Ok(idle))
}

/// Reads every other word of a buffer that the first device has written, in no order.
fn read_pieces(bed: &TestBed, pieces: usize, device: usize) -> Result<f64> {
    let (writer, reader, size) = (queue_on(bed, 0)?, queue_on(bed, device)?, 8 * pieces);
    let buffer = MigratingBuffer::new(bed.context(), size)?;
    let (written, read) = (buffer.address_on(writer.device())?.as_ptr(), buffer.address_on(reader.device())?.as_ptr());
    let host = bed.context().allocate(Place::Host, size, 0)?.as_ptr();
    let fill = Command::Fill { dst: written, pattern: &[1], size };
    // SAFETY: The fill stays within what it declares.
    unsafe { writer.submit_using(fill, &[buffer.using(0..size, Access::Overwrite)?], &[]) }?.wait()?;
    let mut starts: Vec<_> = (0..size).step_by(8).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut starts);

    cost(pieces, |piece| {
        let start = starts[piece];
        let copy = Command::Copy { dst: host.wrapping_add(start), src: read.wrapping_add(start), size: 4 };
        // SAFETY: The copy reads what it declares, and writes to a block that lives until the context ends.
        unsafe { reader.submit_using(copy, &[buffer.using(start..start + 4, Access::Read)?], &[]) }.map(drop)
    })
}

fn copy_slices(bed: &TestBed, slices: usize) -> Result<f64> {
    let (queue, place) = (queue_on(bed, 0)?, Place::Device(bed.device()));
    let (source, mut target) =
        (Buffer::<u32>::new(bed.context(), place, 2 * slices)?, Buffer::new(bed.context(), place, 2 * slices)?);
    cost(slices, |slice| queue.copy(target.slice_mut(2 * slice..=2 * slice), source.slice(2 * slice..=2 * slice)))
}

fn used_pool(bed: &TestBed) -> Result<ur_context::Pool> {
    let pool = bed.context().create_pool(&PoolOptions::new())?;
    let block = pool.allocate(Place::Device(bed.device()), 64, 0)?;
    // SAFETY: Nothing has used the block.
    unsafe { bed.context().free(block.as_ptr()) }.map(|()| pool)
}

fn cycle_pools(bed: &TestBed, pools: usize) -> Result<f64> {
    cost(pools, |_| used_pool(bed).map(drop))
}

fn cycle_beside_pools(bed: &TestBed, pools: usize) -> Result<f64> {
    let _live = (0..pools).map(|_| used_pool(bed)).collect::<Result<Vec<_>>>()?;
    cycle_pools(bed, 200)
}

fn main() -> Result<ExitCode> {
    // `cargo test --benches` runs it without this flag, unoptimised, only to see that they work.
    let measures = std::env::args().any(|argument| argument == "--bench");
    let (rounds, shrinking) = if measures { (ROUNDS, 1) } else { (1, 100) };
    println!("{:<50} {:>7} {:>9} {:>9} {:>6}", "least of the rounds, ns a call", "things", "cost", "tenfold", "ratio");
    let mut met = true;
    for (name, case, things) in CASES {
        let (things, mut least) = (things / shrinking, [f64::INFINITY; 2]);
        for _ in 0..rounds {
            for (least, things) in least.iter_mut().zip([things, 10 * things]) {
                *least = least.min(case(&TestBed::soft(SoftOptions::new().devices(2).peers(Peers::All)), things)?);
            }
        }
        let [few, many] = least;
        println!("{name:<50} {things:>7} {few:>9.0} {many:>9.0} {:>6.2}", many / few);
        met &= many / few <= LARGEST_RATIO;
    }
    println!("{}", if met { "met" } else { "MISSED" });
    Ok(if met || !measures { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
