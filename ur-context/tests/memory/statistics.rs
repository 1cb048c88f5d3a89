//! The statistics and the leak report.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber, span};
use ur_context::{Command, Place};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{AllocationKind, SoftOptions};

use crate::{KIB, MIB, allocate, cycle, free, new_queue, pointer};

#[test]
fn the_breakdown_adds_up_to_the_drivers_count() {
    for size in [MIB, 1000, 3 * MIB + 1] {
        let bed = TestBed::soft(SoftOptions::new());
        let (context, device, queue) = (bed.context(), Place::Device(bed.device()), new_queue(&bed));
        let [_, _, _, freed, waiting] = [size; 5].map(|size| allocate(context, device, size));
        allocate(context, Place::Host, 4 * KIB);
        free(context, freed);
        let hold = bed.monitor().hold();
        // SAFETY: The block is live until the free that follows in queue order.
        unsafe {
            queue.submit(Command::Fill { dst: pointer(waiting), pattern: &[1], size }, &[]).unwrap();
            queue.free(pointer(waiting)).unwrap();
        }
        let calls = (bed.monitor().allocation_calls(), bed.monitor().free_calls());

        let stats = context.memory_stats();

        let (on_device, on_host) = (stats.of(device), stats.of(Place::Host));
        assert_eq!(
            (on_device.current.live, on_device.current.waiting, on_host.current.live),
            (3 * size, size, 4 * KIB)
        );
        assert_eq!((on_device.peak.live, on_device.peak.waiting), (5 * size, size));
        assert!(on_device.current.cached >= size && on_device.peak.cached >= on_device.current.cached);
        for (stats, kind) in [(&on_device, AllocationKind::Device), (&on_host, AllocationKind::Host)] {
            let (now, driver) = (stats.current, bed.monitor().memory_of(kind));
            assert_eq!(now.live + now.waiting + now.cached + now.overhead, driver.bytes);
            assert_eq!((now.reserved, stats.peak.reserved), (driver.bytes, driver.peak_bytes));
        }
        assert_eq!(context.memory_stats().total(), stats.total());
        assert_eq!((stats.driver_allocations, stats.driver_frees), calls);
        assert_eq!((bed.monitor().allocation_calls(), bed.monitor().free_calls()), calls);
        hold.release();
    }
}

#[test]
fn each_size_class_counts_its_own_blocks() {
    let bed = TestBed::new();
    let (context, place) = (bed.context(), Place::Device(bed.device()));
    cycle(context, place, &[200, 256, 30 * KIB]);
    allocate(context, place, 1);

    let classes = context.memory_stats().of(place).classes;

    let figures = classes.iter().map(|class| (class.block_size, class.blocks, class.idle_blocks, class.allocations));
    assert_eq!(figures.collect::<Vec<_>>(), [(256, 1, 255, 3), (32 * KIB, 0, 2, 1)]);
}

/// Keeps the fields of each warning as text.
struct Warnings(Arc<Mutex<Vec<String>>>);

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| text += &format!("{field}={value:?} "));
        self.0.lock().unwrap().push(text);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn the_end_of_a_context_reports_the_blocks_that_were_never_freed() {
    let (bed, warnings) = (TestBed::new(), Arc::new(Mutex::new(Vec::new())));
    // While there is only one subscriber, `tracing` lets another test's thread switch the warning off for good.
    let _second = tracing::Dispatch::new(Warnings(Arc::default()));
    let _guard = tracing::subscriber::set_default(Warnings(warnings.clone()));
    let context = bed.new_context(bed.devices());
    cycle(&context, Place::Host, &[100]);
    for size in [100, 2 * MIB] {
        allocate(&context, Place::Device(bed.device()), size);
    }

    drop(context);

    let warnings = warnings.lock().unwrap();
    let [warning] = warnings.as_slice() else { panic!("{warnings:?}") };
    assert!(warning.contains("device memory") && warning.contains("blocks=2 bytes=2097252"), "{warning}");
}
