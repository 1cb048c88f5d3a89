//! Level Zero event pools, their slots, and reusable events.
