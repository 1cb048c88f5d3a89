//! A Level Zero back end in host memory and threads.
//!
//! Work runs on engine threads, after its submission, in no more order than the specification promises. The back end
//! assumes that callers keep Level Zero's rules; `zectx-drivers` opens it inside the wrapper that checks them.
//!
//! ```
//! use zectx_front::Backend;
//! use zectx_soft::{Soft, SoftOptions};
//!
//! let soft = Soft::new(SoftOptions::new().devices(2).tiles(2))?;
//! assert_eq!(soft.info().listed.len(), 2);
//! assert_eq!(soft.info().devices.len(), 6);
//! # Ok::<(), zectx_soft::InvalidOption>(())
//! ```

mod abi;
mod backend;
mod card;
mod clock;
mod host_code;
mod memory;
mod module;
mod options;
mod spirv;
mod topology;
mod work;

use std::sync::Arc;

pub use card::{Card, Release};
pub use options::{EngineGroup, Hierarchy, Peers, Profile, SoftOptions, Sysman};
pub use topology::InvalidOption;
use topology::Topology;
use work::Machine;
pub use work::{IndirectAccess, KernelOutput};

/// A native module of kernels for tests. Elements are `u32`, sums wrap, and `i` is the linear global id without the
/// global offset.
///
/// | Kernel | Effect |
/// |---|---|
/// | `add_one(data)` | `data[i] += 1` |
/// | `scale(data, factor)` | `data[i] *= factor` |
/// | `store(data, value)` | `data[i] = value` |
/// | `mix(target, source, salt)` | `target[i] = target[i] * 31 + source[i] + salt` |
/// | `reverse_groups(data, local)` | Reverses each group's elements, through 4 bytes of local memory an item. |
/// | `global_ids(out)` | `out[3i..3i + 3]` is the global id, with the offset. |
/// | `add_one_indirect(table)` | `table[0][i] += 1` |
/// | `store_constant(data)` | `data[i]` is specialisation constant 7, by default 42. |
/// | `say(byte)` | Each group prints that character and a newline. |
///
/// It also has a variable, `counter`, which starts at 5.
pub const TEST_KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/test_kernels.so"));

/// One instance of the back end. It shares nothing with other instances.
pub struct Soft {
    machine: Arc<Machine>,
    compiler: Option<spirv::Compiler>,
    process: u32,
}

impl Soft {
    /// Makes an instance. It starts no thread until work is submitted.
    ///
    /// # Errors
    ///
    /// An option is out of range, or SPIR-V is asked for and the OpenCL runtime does not load.
    pub fn new(options: SoftOptions) -> Result<Self, InvalidOption> {
        let topology = Topology::new(&options)?;
        let compiler = options.spirv.then(|| spirv::Compiler::new(options.spirv_cache.clone())).transpose();
        let compiler = compiler.map_err(|problem| InvalidOption { option: "spirv", problem })?;
        let machine = Arc::new(Machine::new(options, topology));
        if compiler.is_some() {
            let machine = Arc::downgrade(&machine);
            spirv::before_exit(move || {
                machine.upgrade().iter().for_each(|machine| machine.scheduler.wait_until_idle())
            });
        }
        Ok(Self { machine, compiler, process: std::process::id() })
    }

    /// Whether it shows the defect of [`SoftOptions::reset_defect`].
    pub fn has_reset_defect(&self) -> bool {
        self.machine.options.reset_defect
    }

    /// Stops the device clock at `ticks`. From then on only a copy, fill or launch moves it, by `ticks_per_command`.
    pub fn set_clock(&self, ticks: u64, ticks_per_command: u64) {
        self.machine.clock.stop_at(ticks, ticks_per_command);
    }

    /// Drops all unfinished work, as a lost device does, and ends every wait with that result. No engine touches
    /// memory once this returns.
    pub fn halt(&self) {
        self.machine.scheduler.halt();
    }

    /// Stops all work for good, as a hung device does. Queries and short waits go on saying that it is not ready. Only
    /// the device's status, and a wait of 500 ms, give the device as lost.
    pub fn hang(&self) {
        self.machine.scheduler.hang();
    }

    /// From now on, keeps what kernels print from standard output, for the caller to take.
    pub fn capture_kernel_output(&self) -> KernelOutput {
        self.machine.output.capture();
        self.machine.output.clone()
    }

    /// Returns once every engine has run all that it can, and sleeps.
    pub fn wait_until_idle(&self) {
        self.machine.scheduler.wait_until_idle();
    }

    /// Has `allows` decide on each access of a kernel to memory that its arguments do not name. The first judge stays.
    pub fn judge_indirect_access(&self, allows: impl Fn(IndirectAccess) -> bool + Send + Sync + 'static) {
        let _ = self.machine.judge.set(Box::new(allows));
    }
}

impl Drop for Soft {
    fn drop(&mut self) {
        // A forked child has none of the engines' threads, and their lock may be held for good.
        if self.process == std::process::id() {
            self.halt();
        }
    }
}
