//! The methods by which users make contexts and queues, allocate, and submit.

mod context;
mod event;
mod memory;
mod queue;
mod queue_memory;
