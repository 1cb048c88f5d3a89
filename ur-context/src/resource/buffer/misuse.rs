//! Unsound programs that must not compile. Each differs by one line from this one, which does.
//!
//! ```
//! # use ur_context::*;
//! fn sound(queue: &Queue, mut a: Buffer<u32>, b: Buffer<u32>) -> Result<u32> {
//!     queue.copy(&mut a, &b)?;
//!     let view = a.host_view()?;
//!     Ok(view[0])
//! }
//! ```
//!
//! A command while the host has a view:
//!
//! ```compile_fail,E0499
//! # use ur_context::*;
//! fn racing(queue: &Queue, mut a: Buffer<u32>, b: Buffer<u32>) -> Result<u32> {
//!     let view = a.host_view()?;
//!     queue.copy(&mut a, &b)?;
//!     Ok(view[0])
//! }
//! ```
//!
//! A view that outlives its buffer:
//!
//! ```compile_fail,E0505
//! # use ur_context::*;
//! fn dangling(queue: &Queue, mut a: Buffer<u32>, b: Buffer<u32>) -> Result<u32> {
//!     let view = a.host_view()?;
//!     drop(a);
//!     Ok(view[0])
//! }
//! ```
//!
//! A copy onto itself:
//!
//! ```compile_fail,E0502
//! # use ur_context::*;
//! fn overlapping(queue: &Queue, mut a: Buffer<u32>, b: Buffer<u32>) -> Result<u32> {
//!     queue.copy(a.slice_mut(1..), a.slice(..1))?;
//!     let view = a.host_view()?;
//!     Ok(view[0])
//! }
//! ```
//!
//! Elements that not all bytes are valid for:
//!
//! ```compile_fail,E0599
//! # use ur_context::*;
//! fn invalid(queue: &Queue, mut a: Buffer<bool>) -> Result<bool> {
//!     let view = a.host_view()?;
//!     Ok(view[0])
//! }
//! ```
//!
//! A callback that borrows what may be gone when it runs:
//!
//! ```compile_fail,E0373
//! # use ur_context::*;
//! fn borrowing(queue: &Queue, a: Buffer<u32>) -> Result<Event> {
//!     queue.host_callback(&[], || println!("{}", a.len()))
//! }
//! ```
