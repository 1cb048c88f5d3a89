//! A short soak, and the proof that it can fail.

use std::fs::File;
use std::hint::black_box;
use std::{mem, thread};

use ur_context::{Context, Queue, QueueOptions, Submission};

use crate::gauges::Stage;
use crate::{Result, new_driver, soak};

/// Leaks a little of each thing that the soak measures.
fn leak(context: &Context) -> Result<()> {
    for submission in [Submission::Immediate, Submission::Batched] {
        let queue = Queue::new(context, &context.devices()[0], &QueueOptions::new().with_submission(submission))?;
        for _ in 0..14 {
            let event = queue.barrier(&[])?;
            event.status()?;
            mem::forget(event);
        }
        mem::forget(queue);
    }
    mem::forget(black_box(vec![1_u8; 128 << 10]));
    mem::forget(File::open("/dev/null")?);
    thread::spawn(|| {
        loop {
            thread::park();
        }
    });
    Ok(())
}

/// One test, since the gauges measure the whole process.
#[test]
fn a_short_soak_passes_and_one_with_planted_leaks_fails() -> Result<()> {
    assert_eq!(soak(&new_driver(), 400_000, |_| Ok(()))?, []);

    let driver = new_driver();
    driver.allow_leaks();
    let excesses = soak(&driver, 10_000, leak)?;

    for gauge in ["heap KiB", "events", "immediate lists", "driver queues", "threads", "open files"] {
        assert!(excesses.contains(&(Stage::Settled, gauge)), "{gauge} is not among {excesses:?}");
    }
    Ok(())
}
