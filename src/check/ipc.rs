//! The IPC step. One process exports a block of the owner's. Another opens it for the device, reads it and writes it.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use zectx_drivers::DriverName;
use zectx_testkit::MemoryType::{Device, RegHost};

use super::bed::{Bed, CannotRun, compare, expect, pattern};
use super::protocol::{self, Reply, Request, Site, Worker};

const SIZE: usize = 100_003;
/// The time limit on the exporter covers the importer too.
const NO_LIMIT: Duration = Duration::from_secs(1 << 24);

pub(super) fn export(bed: &mut Bed<'_>, driver: DriverName, site: Site) -> Result<()> {
    ensure!(bed.context.supports_ipc(), CannotRun("the driver has no IPC"));
    bed.require_access()?;
    bed.doing("exporting device memory")?;
    let seed = bed.seed();
    // The neighbour moves the block away from the start of its driver allocation, and must stay as it is.
    let (kept, sent) = (bed.data(SIZE), pattern(seed, SIZE));
    let (mut neighbour, mut block) = (bed.buffer(Device, &kept)?, bed.buffer(Device, &sent)?);
    // SAFETY: The importer is our own, and the block outlives the export.
    let export = unsafe { bed.context.export_ipc(block.as_ptr()) }?;

    bed.doing("starting a second process")?;
    let mut importer = Worker::start(driver, NO_LIMIT)?;
    let mut reply = importer.ask(&Request::Import { site, seed });
    if let Ok(Reply::Ready) = reply {
        bed.doing("a second process reads and writes the exported memory")?;
        export.send(importer.socket())?;
        reply = importer.reply();
    }
    let ended = match reply {
        Ok(Reply::Passed(_)) => importer.finish(),
        // A driver that exports memory and cannot open it has no excuse.
        Ok(Reply::Failed(error) | Reply::NotRun(error)) => Err(anyhow!(error)),
        other => Err(other.err().unwrap_or_else(|| anyhow!("its reply is out of turn"))),
    };
    if let Err(error) = ended {
        importer.log().iter().for_each(crate::output::remark);
        bail!("the importer failed while {}: {error:#}", importer.doing);
    }
    bed.doing("reading what the second process wrote")?;
    drop(export);
    expect(&mut block, &pattern(!seed, SIZE))?;
    expect(&mut neighbour, &kept)
}

pub(super) fn import(bed: &mut Bed<'_>, socket: &UnixStream, seed: u64) -> Result<()> {
    bed.doing("opening the handle")?;
    protocol::send(socket, &Reply::Ready)?;
    let memory = bed.context.receive_ipc(&bed.device, socket)?;
    ensure!(memory.size() >= SIZE, "a block of {SIZE} bytes opened with {}", memory.size());
    bed.doing("copying from and to the opened memory")?;
    let (received, answer) = (bed.buffer(RegHost, &vec![0; SIZE])?, bed.buffer(RegHost, &pattern(!seed, SIZE))?);
    // SAFETY: All three have at least this size, the exporter waits for us, and each call waits for its copy.
    unsafe {
        bed.context.copy_now(&bed.device, received.as_ptr(), memory.as_ptr(), SIZE)?;
        bed.context.copy_now(&bed.device, memory.as_ptr(), answer.as_ptr(), SIZE)?;
    }
    compare(received.host(), &pattern(seed, SIZE))
}
