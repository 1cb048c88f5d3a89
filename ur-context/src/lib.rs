//! Contexts, pooled memory and queues over a Level Zero driver.
