//! The leak report, and what `UR_L0_USM_ALLOCATOR_TRACE` prints.

use std::io::{self, Write};

use bytesize::ByteSize;

use super::pool_set::{DEFAULT_ID, Label, all_pools};
use crate::context::ContextInner;

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

fn name(context: &ContextInner, label: Label) -> String {
    let pool = if label.set == DEFAULT_ID { "default pool".into() } else { format!("pool {}", label.set) };
    let device = label.device(&context.platform).map(|_| format!(" of device {}", label.slot)).unwrap_or_default();
    format!("{pool}, {} memory{device}", label.kind)
}

/// Unlike `eprintln!`, this does not panic when standard error is closed.
fn print(line: &str) {
    drop(writeln!(io::stderr(), "zectx: {line}"));
}

pub(super) fn new_pool(context: &ContextInner, label: Label, options: &usm_pools::PoolOptions) {
    tracing::debug!(pool = name(context, label), ?options, "a pool was made");
    if context.config.memory.print_pools {
        let limit = |bytes| if bytes == usize::MAX { "unlimited".into() } else { size(bytes).to_string() };
        print(&format!(
            "{}: {:?}, max_poolable {}, slab_min {}, keeps idle memory: {}, total {}",
            name(context, label),
            options.strategy,
            limit(options.max_poolable),
            size(options.min_segment),
            options.keep_idle,
            limit(options.idle_limit.unwrap_or(usize::MAX)),
        ));
    }
}

pub(super) fn print_where(context: &ContextInner, wanted: impl Fn(Label) -> bool) {
    for (label, pool) in all_pools(context).filter(|(label, _)| context.config.memory.print_pools && wanted(*label)) {
        let stats = context.memory.heap.stats(&pool);
        print(&format!(
            "{}: {} allocations, {} of them still live ({}); {} driver allocations, {} driver frees; peaks of {} live and {} reserved",
            name(context, label),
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

pub(super) fn at_release(context: &ContextInner) {
    print_where(context, |_| true);
    for (label, pool) in all_pools(context) {
        let stats = context.memory.heap.stats(&pool);
        if stats.blocks != 0 {
            let (pool, blocks, bytes) =
                (name(context, label), stats.blocks, stats.current.live + stats.current.waiting);
            tracing::warn!(pool, blocks, bytes, "blocks were never freed; they end with the context");
        }
    }
}
