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
//!
//! A graph shares its buffers, so a view of one borrows the graph too. This compiles:
//!
//! ```
//! # use ur_context::*;
//! fn sound(queue: &Queue, mut graph: Graph, mut a: Buffer<u32>) -> Result<u32> {
//!     graph.replay(queue)?;
//!     let view = graph.host_view(&mut a)?;
//!     Ok(view[0])
//! }
//! ```
//!
//! A replay while the host has a view:
//!
//! ```compile_fail,E0502
//! # use ur_context::*;
//! fn racing(queue: &Queue, mut graph: Graph, mut a: Buffer<u32>) -> Result<u32> {
//!     let view = graph.host_view(&mut a)?;
//!     graph.replay(queue)?;
//!     Ok(view[0])
//! }
//! ```
//!
//! A capture of a buffer that the host already views:
//!
//! ```compile_fail,E0499
//! # use ur_context::*;
//! fn smuggling(queue: &Queue, mut a: Buffer<u32>) -> Result<u32> {
//!     let view = a.host_view()?;
//!     queue.capture(|queue| queue.fill(&mut a, 1))?.replay(queue)?;
//!     Ok(view[0])
//! }
//! ```
//!
//! A second handle to a graph, which could replay it during a view:
//!
//! ```compile_fail,E0599
//! # use ur_context::*;
//! fn cloning(queue: &Queue, graph: Graph, mut a: Buffer<u32>) -> Result<()> {
//!     graph.clone().replay(queue)
//! }
//! ```
