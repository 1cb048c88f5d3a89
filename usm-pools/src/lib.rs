//! Pools of Level Zero unified shared memory.
