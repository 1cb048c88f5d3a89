//! The leak report, and what `UR_L0_USM_ALLOCATOR_TRACE` prints.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytesize::ByteSize;

use super::Memory;
use super::exhaustion::each_context;
use super::pool_set::{DEFAULT_ID, Label};

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

fn name(memory: &Memory, label: Label) -> String {
    let pool = if label.set == DEFAULT_ID { "default pool".into() } else { format!("pool {}", label.set) };
    let device =
        label.device(memory.scope.platform()).map(|_| format!(" of device {}", label.slot)).unwrap_or_default();
    format!("{pool}, {} memory{device}", label.kind)
}

/// Unlike `eprintln!`, this does not panic when standard error is closed.
fn print(line: &str) {
    drop(writeln!(io::stderr(), "zectx: {line}"));
}

pub(super) fn new_pool(memory: &Memory, label: Label, options: &usm_pools::PoolOptions) {
    tracing::debug!(pool = name(memory, label), ?options, "a pool was made");
    if memory.scope.config().memory.print_pools {
        print_counts_at_exit();
        let limit = |bytes| if bytes == usize::MAX { "unlimited".into() } else { size(bytes).to_string() };
        print(&format!(
            "{}: {:?}, max_poolable {}, slab_min {}, keeps idle memory: {}, total {}",
            name(memory, label),
            options.strategy,
            limit(options.max_poolable),
            size(options.min_segment),
            options.keep_idle,
            limit(options.idle_limit.unwrap_or(usize::MAX)),
        ));
    }
}

pub(super) fn print_counts(memory: &Memory, &(label, ref pool): &(Label, Arc<usm_pools::Pool>)) {
    if memory.scope.config().memory.print_pools {
        let stats = memory.heap.stats(pool);
        print(&format!(
            "{}: {} allocations, {} of them still live ({}); {} driver allocations, {} driver frees; peaks of {} live and {} reserved",
            name(memory, label),
            stats.allocations,
            stats.blocks,
            size(stats.current.live),
            stats.driver_allocations,
            stats.driver_frees,
            size(stats.peak.live),
            size(stats.peak.reserved),
        ));
    }
}

fn print_all_counts(memory: &Memory) {
    if memory.scope.config().memory.print_pools && !memory.has_printed_counts.swap(true, Relaxed) {
        memory.all_pools().for_each(|pool| print_counts(memory, &pool));
    }
}

/// Many programs never release their context.
fn print_counts_at_exit() {
    extern "C" fn print_unreleased() {
        each_context(print_all_counts);
    }
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, Relaxed) {
        // SAFETY: The handler needs nothing that ends before it, and the C library runs it when this library is unloaded.
        unsafe { libc::atexit(print_unreleased) };
    }
}

pub(super) fn at_release(memory: &Memory) {
    print_all_counts(memory);
    for (label, pool) in memory.all_pools() {
        let stats = memory.heap.stats(&pool);
        if stats.blocks != 0 {
            let (pool, blocks, bytes) = (name(memory, label), stats.blocks, stats.current.live + stats.current.waiting);
            tracing::warn!(%pool, blocks, bytes, "blocks were never freed; they end with the context");
        }
    }
}
