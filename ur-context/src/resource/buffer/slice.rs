//! Borrowed parts of a buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use super::Buffer;
use super::block::{Block, BlockUse};
use crate::track::Touch;

/// Bytes of a block that a command touches.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub(super) block: &'a Block,
    offset: usize,
    pub(super) size: usize,
}

impl<'a> Span<'a> {
    #[track_caller]
    fn new<T>(buffer: &'a Buffer<T>, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => Some(start),
            Bound::Excluded(&before) => before.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.checked_add(1),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => Some(buffer.len),
        };
        match (start, end) {
            (Some(start), Some(end)) if start <= end && end <= buffer.len => {
                Self { block: &buffer.block, offset: start * size_of::<T>(), size: (end - start) * size_of::<T>() }
            }
            _ => panic!("the range is out of bounds for a buffer of {} elements", buffer.len),
        }
    }

    pub(super) fn whole(block: &'a Block) -> Self {
        Self { block, offset: 0, size: block.size() }
    }

    /// `size` bytes of this span, from `offset` on.
    pub(super) fn part(self, offset: usize, size: usize) -> Self {
        assert!(offset <= self.size && size <= self.size - offset);
        Self { offset: self.offset + offset, size, ..self }
    }

    pub(super) fn address(self) -> *mut u8 {
        self.block.base().as_ptr().wrapping_add(self.offset)
    }

    /// The use of a command that replaces every byte of the span.
    pub(super) fn written(self) -> BlockUse<'a> {
        BlockUse { replaces_all: self.size == self.block.size(), ..self.used(Touch::Write) }
    }

    pub(super) fn read(self) -> BlockUse<'a> {
        self.used(Touch::Read)
    }

    fn used(self, touch: Touch) -> BlockUse<'a> {
        BlockUse { block: self.block, range: self.offset..self.offset + self.size, touch, replaces_all: false }
    }
}

impl fmt::Debug for Span<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:p}", self.size, self.address())
    }
}

/// Elements of a [`Buffer`] that a command reads. `&Buffer` converts to all of them.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a, T> {
    pub(super) span: Span<'a>,
    _borrow: PhantomData<&'a [T]>,
}

/// Elements of a [`Buffer`] that a command writes. `&mut Buffer` converts to all of them.
#[derive(Debug)]
pub struct SliceMut<'a, T> {
    pub(super) span: Span<'a>,
    _borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T> Slice<'a, T> {
    #[track_caller]
    pub(super) fn new(buffer: &'a Buffer<T>, range: impl RangeBounds<usize>) -> Self {
        Self { span: Span::new(buffer, range), _borrow: PhantomData }
    }
}

impl<'a, T> SliceMut<'a, T> {
    #[track_caller]
    pub(super) fn new(buffer: &'a mut Buffer<T>, range: impl RangeBounds<usize>) -> Self {
        Self { span: Span::new(buffer, range), _borrow: PhantomData }
    }
}

impl<'a, T> From<&'a Buffer<T>> for Slice<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self::new(buffer, ..)
    }
}

impl<'a, T> From<&'a mut Buffer<T>> for SliceMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self::new(buffer, ..)
    }
}

/// A [`Buffer`] as a kernel's argument.
#[derive(Clone, Copy)]
pub struct BufferArg<'a> {
    address: *const u8,
    span: Span<'a>,
    touch: Touch,
}

impl<'a> BufferArg<'a> {
    pub(super) fn new(span: Span<'a>, touch: Touch) -> Self {
        Self { address: if span.size == 0 { std::ptr::null() } else { span.address() }, span, touch }
    }

    pub(crate) fn address(&self) -> &*const u8 {
        &self.address
    }

    pub(crate) fn used(&self) -> BlockUse<'a> {
        self.span.used(self.touch)
    }
}

impl fmt::Debug for BufferArg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {:?}", self.touch, self.span)
    }
}
