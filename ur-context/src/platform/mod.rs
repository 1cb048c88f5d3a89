//! A driver, its devices, and what is known of them whatever the context.

mod capabilities;
mod device;
mod free_memory;
mod peers;
mod place;
mod tree;

pub use capabilities::{Capabilities, PciAddress};
pub use device::Device;
pub(crate) use free_memory::Reserved;
pub use free_memory::{FreeMemory, FreeMemorySource};
pub(crate) use peers::Answer;
pub use place::Place;
pub use tree::Platform;
