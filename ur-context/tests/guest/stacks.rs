//! The program's threads may have small stacks, and its code may need a large one on ours.

use std::mem::MaybeUninit;
use std::sync::mpsc;
use std::thread;

use ur_context::{Buffer, MemoryKind, Place, PoolOptions, Result};

use crate::process::in_own_process;
use crate::{allocate_and_free, queue_on, two_devices};

/// The smallest that programs commonly ask for. It has to hold the frames of an unoptimised build, the driver's too.
const SMALL_STACK: usize = 64 << 10;

fn on_a_small_stack(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    thread::scope(|scope| thread::Builder::new().stack_size(SMALL_STACK).spawn_scoped(scope, work).unwrap().join())
        .unwrap()
}

#[test]
fn the_first_allocation_of_each_kind_fits_a_small_stack() {
    in_own_process(|| {
        let bed = two_devices();
        let context = bed.context();
        on_a_small_stack(|| {
            for kind in [MemoryKind::Host, MemoryKind::Device, MemoryKind::Shared, MemoryKind::SharedReadOnly] {
                for size in [64, 8 << 20] {
                    context.allocate(Place::new(kind, bed.device()), size, 0)?;
                    context.create_pool(&PoolOptions::new())?.allocate(Place::new(kind, bed.device()), size, 0)?;
                }
            }
            assert_eq!(context.memory_stats().total().blocks, 16);
            Ok(())
        })
    });
}

#[test]
fn the_whole_life_of_a_context_fits_a_small_stack() {
    in_own_process(|| {
        let bed = two_devices();
        on_a_small_stack(|| {
            let context = bed.new_context(bed.devices());
            allocate_and_free(&context, 64)?;
            let (near, far) = (queue_on(&context, 0)?, queue_on(&context, 1)?);
            let mut buffer = Buffer::new(&context, Place::Device(bed.device()), 4)?;
            near.fill(&mut buffer, 7_u32)?;
            near.host_callback(&[], || ())?.wait()?;
            assert_eq!(far.read_to_vec(&buffer)?, [7; 4]);
            drop((buffer, near, far));
            context.trim(0)?;
            context.release()
        })
    });
}

/// The stack size of this thread, or else the one that a new thread gets unless it asks for another.
fn stack_size(of_this_thread: bool) -> usize {
    let (mut attributes, mut size) = (MaybeUninit::uninit(), 0);
    // SAFETY: Either call initialises the attributes, which are destroyed once.
    unsafe {
        match of_this_thread {
            true => assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()), 0),
            false => assert_eq!(libc::pthread_attr_init(attributes.as_mut_ptr()), 0),
        }
        libc::pthread_attr_getstacksize(attributes.as_ptr(), &raw mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    size
}

#[test]
fn users_code_on_our_threads_gets_the_platforms_usual_stack() {
    in_own_process(|| {
        let (bed, (report, sizes)) = (two_devices(), mpsc::channel());
        let (queue, from_task) = (queue_on(bed.context(), 0)?, report.clone());

        let task = queue.host_callback(&[], move || from_task.send(stack_size(true)).unwrap())?;
        task.on_complete(move |_| report.send(stack_size(true)).unwrap())?;

        for size in [sizes.recv().unwrap(), sizes.recv().unwrap()] {
            assert!(size >= stack_size(false), "{size} bytes instead of {}", stack_size(false));
        }
        Ok(())
    });
}
