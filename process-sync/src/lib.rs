//! Ordered locks, and the facts about fork and exit that a driver's client needs.
