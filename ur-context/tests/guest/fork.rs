//! A forked child does as `Error::Forked` advises: it lists the devices and makes a context again.

use std::time::Duration;

use ur_context::{Buffer, Config, Context, Error, Place, Platform, Result};
use zectx_testkit::drivers::{self, DriverName};

use crate::process::{in_forked_child, in_own_process};
use crate::{queue_on, wait_until};

/// Needs the driver's threads, a callback's thread and the service thread.
fn work_on(platform: &Platform) -> Result<Context> {
    let context = Context::with_config(&platform.devices(), Config::default().with_decay(Duration::from_millis(10)))?;
    let queue = queue_on(&context, 0)?;
    let mut buffer = Buffer::new(&context, Place::Device(queue.device()), 4)?;
    queue.fill(&mut buffer, 7_u32)?;
    queue.host_callback(&[], || ())?;
    assert_eq!(queue.read_to_vec(&buffer)?, [7; 4]);
    drop((buffer, queue));
    wait_until("idle memory went back", || context.reserved_bytes() == 0);
    Ok(context)
}

#[test]
fn a_forked_child_lists_the_devices_again_and_uses_them() {
    in_own_process(|| {
        let list = || Platform::linked(drivers::open(DriverName::Soft).unwrap().linked.expect("it is linked in"));
        let parents = work_on(&list()?)?;

        in_forked_child(|| {
            assert!(matches!(parents.allocate(Place::Host, 1, 0), Err(Error::Forked)));
            work_on(&list()?).map(drop)
        });

        work_on(parents.platform()).map(drop)
    });
}
