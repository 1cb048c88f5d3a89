//! Turns a Rust function into the C function of a table slot.
//!
//! The C signature comes from the slot's generated type, so a function that does not fit it does not compile. The C
//! function checks each argument, stops panics, and records a failure as the thread's last error.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ur_sys::*;

use super::argument::{Argument, LongTail, Tail};
use super::failure::{Failure, Result};

type Waits = *const ur_event_handle_t;
type NewEvent = *mut ur_event_handle_t;
type NewCommand = *mut ur_exp_command_buffer_command_handle_t;

/// Names a table slot at compile time.
pub(crate) trait Slot {
    /// The table's and the slot's field names, such as `("USM", "pfnFree")`.
    const FIELDS: (&'static str, &'static str);
}

/// A function that can stand in slot `S`, of type `Pointer`. `Arguments` only keeps the implementations apart.
pub(crate) trait Entry<S, Arguments, Pointer> {
    const POINTER: Pointer;
}

/// A slot type that has a function which refuses every call.
pub(crate) trait Refusal<S> {
    const POINTER: Self;
}

pub(crate) const fn entry<S, F: Entry<S, A, P> + Copy, A, P>(_function: F) -> Option<P> {
    Some(F::POINTER)
}

pub(crate) const fn unsupported<S, P: Refusal<S>>() -> Option<P> {
    Some(P::POINTER)
}

/// Runs a call, and turns its failure or its panic into a result code and the thread's last error.
#[inline(always)]
pub(crate) fn guard(slot: (&str, &str), call: impl FnOnce() -> Result) -> ur_result_t {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => UR_RESULT_SUCCESS,
        Ok(Err(failure)) => failure.report(slot),
        Err(panic) => Failure::from_panic(panic).report(slot),
    }
}

#[inline(always)]
fn enter<S: Slot, F: Copy>(call: impl FnOnce(F) -> Result) -> ur_result_t {
    const { assert!(size_of::<F>() == 0) };
    // SAFETY: `F` has no bytes, and `entry` was given a value of it, which `Copy` allows us to duplicate.
    let function: F = unsafe { std::mem::zeroed() };
    guard(S::FIELDS, || call(function))
}

/// Implements the traits for functions of every length up to that of the list.
macro_rules! implement {
    () => {};
    ($first:ident $First:ident $FirstRaw:ident, $($name:ident $Checked:ident $Raw:ident,)*) => {
        implement!(@one $first $First $FirstRaw, $($name $Checked $Raw,)*);
        implement!($($name $Checked $Raw,)*);
    };
    (@one $($name:ident $Checked:ident $Raw:ident,)*) => {
        impl<S: Slot, F, $($Checked: Argument<$Raw>, $Raw),*>
            Entry<S, ($($Checked,)*), unsafe extern "C" fn($($Raw),*) -> ur_result_t> for F
        where
            F: Fn($($Checked),*) -> Result + Copy,
        {
            const POINTER: unsafe extern "C" fn($($Raw),*) -> ur_result_t = {
                unsafe extern "C" fn call<S: Slot, F, $($Checked: Argument<$Raw>, $Raw),*>(
                    $($name: $Raw,)*
                ) -> ur_result_t
                where
                    F: Fn($($Checked),*) -> Result + Copy,
                {
                    // SAFETY: The caller's contract.
                    enter::<S, F>(|function| unsafe { function($($Checked::check($name)?),*) })
                }
                call::<S, F, $($Checked, $Raw),*>
            };
        }

        impl<S: Slot, F, T: Tail<X, Y, Z>, X, Y, Z, $($Checked: Argument<$Raw>, $Raw),*>
            Entry<S, [(T, $($Checked),*); 1], unsafe extern "C" fn($($Raw,)* X, Y, Z) -> ur_result_t> for F
        where
            F: Fn($($Checked,)* T) -> Result + Copy,
        {
            const POINTER: unsafe extern "C" fn($($Raw,)* X, Y, Z) -> ur_result_t = {
                unsafe extern "C" fn call<S: Slot, F, T: Tail<X, Y, Z>, X, Y, Z, $($Checked: Argument<$Raw>, $Raw),*>(
                    $($name: $Raw,)* x: X, y: Y, z: Z,
                ) -> ur_result_t
                where
                    F: Fn($($Checked,)* T) -> Result + Copy,
                {
                    // SAFETY: The caller's contract.
                    enter::<S, F>(|function| unsafe { function($($Checked::check($name)?,)* T::check(x, y, z)?) })
                }
                call::<S, F, T, X, Y, Z, $($Checked, $Raw),*>
            };
        }

        impl<S: Slot, F, T: LongTail, $($Checked: Argument<$Raw>, $Raw),*> Entry<
            S,
            [(T, $($Checked),*); 2],
            unsafe extern "C" fn($($Raw,)* u32, *const u32, u32, Waits, *mut u32, NewEvent, NewCommand) -> ur_result_t,
        > for F
        where
            F: Fn($($Checked,)* T) -> Result + Copy,
        {
            const POINTER:
                unsafe extern "C" fn($($Raw,)* u32, *const u32, u32, Waits, *mut u32, NewEvent, NewCommand) -> ur_result_t =
            {
                unsafe extern "C" fn call<S: Slot, F, T: LongTail, $($Checked: Argument<$Raw>, $Raw),*>(
                    $($name: $Raw,)* point_count: u32, points: *const u32, wait_count: u32, waits: Waits,
                    point: *mut u32, event: NewEvent, command: NewCommand,
                ) -> ur_result_t
                where
                    F: Fn($($Checked,)* T) -> Result + Copy,
                {
                    // SAFETY: The caller's contract.
                    enter::<S, F>(|function| unsafe {
                        let (points, waits) = ((point_count, points), (wait_count, waits));
                        function($($Checked::check($name)?,)* T::check(points, waits, point, event, command)?)
                    })
                }
                call::<S, F, T, $($Checked, $Raw),*>
            };
        }

        impl<S: Slot, $($Raw),*> Refusal<S> for unsafe extern "C" fn($($Raw),*) -> ur_result_t {
            const POINTER: Self = {
                extern "C" fn refuse<S: Slot, $($Raw),*>($(_: $Raw),*) -> ur_result_t {
                    Failure::unsupported_call().report(S::FIELDS)
                }
                refuse::<S, $($Raw),*>
            };
        }
    };
}

implement! {
    a0 A0 R0, a1 A1 R1, a2 A2 R2, a3 A3 R3, a4 A4 R4, a5 A5 R5, a6 A6 R6, a7 A7 R7, a8 A8 R8, a9 A9 R9,
    b0 B0 S0, b1 B1 S1, b2 B2 S2, b3 B3 S3, b4 B4 S4, b5 B5 S5, b6 B6 S6, b7 B7 S7,
}
