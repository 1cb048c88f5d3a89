//! Starts a worker process, and talks to it in lines of JSON over a socket that is its standard input.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use wait_timeout::ChildExt;
use zectx_drivers::DriverName;

use super::Step;
use super::report::Machine;
use crate::device_list::DeviceId;
use crate::output::printable;

/// How much of a worker's own output a report keeps.
const MAX_LOG_BYTES: u64 = 4096;
/// A process that is stuck inside a kernel driver outlives SIGKILL, and is then left behind.
const KILL_PATIENCE: Duration = Duration::from_secs(2);

/// Where a step runs: commands go to `device`, and device memory is that of `owner`, which may be the same.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Site {
    #[serde(with = "as_text")]
    pub(super) device: DeviceId,
    #[serde(with = "as_text")]
    pub(super) owner: DeviceId,
}

mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::device_list::DeviceId;

    pub(super) fn serialize<S: Serializer>(id: &DeviceId, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(id)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DeviceId, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Describes the machine, and finds these devices in it, or all.
    Describe(Option<Vec<String>>),
    /// `devices` is how many are being checked, which may share the host's memory.
    Run { step: Step, site: Site, seed: u64, devices: usize },
    /// The far end of the IPC step. Once the worker has replied `Ready`, a handle follows on the socket.
    Import { site: Site, seed: u64 },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// Says what comes next, and starts the time limit anew.
    Doing(String),
    Ready,
    Described(Box<Machine>),
    /// With what was covered, where that varies.
    Passed(Option<String>),
    NotRun(String),
    Failed(String),
}

/// A worker went silent for longer than its time limit.
#[derive(Debug, thiserror::Error)]
#[error("hung: no progress for {0:?}")]
pub(super) struct Hung(Duration);

pub(super) fn send(mut socket: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

/// A process that is killed when this is dropped.
pub(super) struct Worker {
    child: Child,
    socket: BufReader<UnixStream>,
    limit: Duration,
    /// What it last said that it was doing.
    pub(super) doing: String,
    /// Takes its standard output and error, where drivers say why they abort.
    log: File,
}

impl Worker {
    pub(super) fn start(driver: DriverName, limit: Duration) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(limit))?;
        let log = File::from(memfd_create("worker log", MemfdFlags::CLOEXEC)?);
        let mut command = this_program()?;
        command.args(["check-worker", "--driver", &driver.to_string()]);
        command.stdin(OwnedFd::from(theirs)).stdout(log.try_clone()?).stderr(log.try_clone()?);
        let child = command.spawn().context("cannot start a worker process")?;
        Ok(Self { child, socket: BufReader::new(ours), limit, doing: "starting the driver".into(), log })
    }

    pub(super) fn socket(&self) -> &UnixStream {
        self.socket.get_ref()
    }

    pub(super) fn ask(&mut self, request: &Request) -> Result<Reply> {
        // If the worker has gone, reading finds out how.
        let _ = send(self.socket(), request);
        self.reply()
    }

    /// Waits for the next reply that is not about progress.
    pub(super) fn reply(&mut self) -> Result<Reply> {
        loop {
            let mut line = String::new();
            match self.socket.read_line(&mut line) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => bail!(Hung(self.limit)),
                Ok(1..) if line.ends_with('\n') => {}
                _ => bail!("the process ended with {}", self.child.wait_timeout(self.limit)?.ok_or(Hung(self.limit))?),
            }
            match serde_json::from_str(&line)? {
                Reply::Doing(what) => self.doing = what,
                reply => return Ok(reply),
            }
        }
    }

    /// Lets the process end by itself, which a driver's exit handlers can also get wrong.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.doing = "exiting".into();
        self.socket().shutdown(std::net::Shutdown::Write)?;
        let status = self.child.wait_timeout(self.limit)?.ok_or(Hung(self.limit))?;
        ensure!(status.success(), "the process ended with {status}");
        Ok(())
    }

    /// The last lines that the process has printed.
    pub(super) fn log(&self) -> Vec<String> {
        let length = self.log.metadata().map_or(0, |metadata| metadata.len());
        let mut bytes = vec![0; length.min(MAX_LOG_BYTES) as usize];
        let count = self.log.read_at(&mut bytes, length.saturating_sub(MAX_LOG_BYTES)).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..count]).lines().map(printable).collect()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait_timeout(KILL_PATIENCE);
    }
}

/// Starts this program as it was started. If that was through `ld.so`, as for a driver that needs another C library,
/// the executable is `ld.so`, and the words that it took from the command line are given to it again.
fn this_program() -> Result<Command> {
    let line = fs::read("/proc/self/cmdline").context("cannot read /proc/self/cmdline")?;
    let words: Vec<_> =
        line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0).map(OsStr::from_bytes).collect();
    let mut command = Command::new(std::env::current_exe()?);
    command.args(words.iter().skip(1).take(words.len().saturating_sub(std::env::args_os().len())));
    Ok(command)
}
