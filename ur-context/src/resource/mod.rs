//! What lives in a context and keeps it alive: pools, buffers, kernels, graphs and shared memory, and the commands on them.

mod after_work;
mod buffer;
mod command;
mod graph;
mod kernel;
mod migrating;
mod pool;
mod sharing;
mod transfers;

pub use buffer::{Buffer, BufferArg, Slice, SliceMut};
pub use command::Command;
pub use graph::{Graph, GraphBuilder, Node};
pub use kernel::{Arg, CachePreference, Kernel, KernelProperties, Launch, Module, ModuleSource};
pub use migrating::{Access, BufferUse, MigratingBuffer};
pub use pool::{BlockInfo, Pool};
pub use sharing::{DmaBuf, GrowableBuffer, ImportedHost, IpcExport, IpcHandle, IpcMemory, PhysicalMemory};
