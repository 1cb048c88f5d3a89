//! Reusable Level Zero command lists and fences.
