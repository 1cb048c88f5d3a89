//! The shortest way from a driver to data on a device, in safe Rust.
//!
//! `cargo run --example embed`

use ur_context::{Buffer, Context, Place, Platform, Queue, QueueOptions};
use zectx_drivers::DriverName;

fn main() -> anyhow::Result<()> {
    // A program for real hardware needs only `Platform::all()`. This one also runs without a GPU.
    let driver = zectx_drivers::open(DriverName::Auto)?;
    let platform = match driver.linked {
        Some(linked) => Platform::linked(linked)?,
        None => Platform::all()?.remove(0),
    };
    let device = &platform.devices()[0];
    println!("{} on the {} driver", device.name(), driver.name);

    let context = Context::new(std::slice::from_ref(device))?;
    let upload = Queue::new(&context, device, &QueueOptions::new())?;
    let work = Queue::new(&context, device, &QueueOptions::new())?;

    let mut input = Buffer::new(&context, Place::Device(device), 4)?;
    let mut output = Buffer::new(&context, Place::Device(device), 8)?;
    upload.write(&mut input, &[1.0_f32, 2.0, 3.0, 4.0])?;

    // The copy waits for the upload on the other queue, and `input` may go while it is still being read.
    work.fill(&mut output, -1.0)?;
    work.copy(output.slice_mut(2..6), &input)?;
    drop(input);

    let result = work.read_to_vec(&output)?;
    println!("{result:?}");
    anyhow::ensure!(result == [-1.0, -1.0, 1.0, 2.0, 3.0, 4.0, -1.0, -1.0], "this driver moved no data");
    Ok(())
}
