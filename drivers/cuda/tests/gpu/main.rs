//! What the CUDA driver must add to CUDA, tested through its C interface. The rest of the workspace's tests cover it
//! from above, with `ZECTX_TEST_DRIVER=cuda`.

#[macro_use]
mod rig;

mod events;
mod kernels;
mod memory;
