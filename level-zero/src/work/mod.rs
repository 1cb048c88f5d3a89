//! Events, command lists, driver queues and fences.
