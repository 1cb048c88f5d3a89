//! What lies between a C caller and a plain Rust function: argument checks, handles, answers and failures.
//!
//! Entry points are written as Rust functions over checked arguments. They are called only through the tables, so
//! each may rely on what the specification asks of a caller: handles are live, and pointers are valid for the lengths
//! that come with them. `SAFETY` comments in this crate call that "the caller's contract".

mod argument;
mod entry;
mod failure;
mod handle;
mod info;

pub(crate) use argument::{
    Argument, Array, LongTail, Memory, Out, Tail, check_flags, find_chained, list_of, report_list,
};
pub(crate) use entry::{Slot, entry, guard, unsupported};
pub(crate) use failure::{Failure, Result, allocation_failure, ensure, last_error};
pub(crate) use handle::{Handled, Object, Owned, Released, handled, release, retain};
pub(crate) use info::Info;
