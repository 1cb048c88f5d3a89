//! A Level Zero back end that does no work, for benchmarks.
