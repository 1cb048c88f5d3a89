//! Checks, counts, holds and fails the calls to a Level Zero back end.
