//! Borrowed parts of a buffer.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;

use super::Buffer;
use super::block::{Block, BlockUse};
use crate::track::Touch;
use crate::{Error, Result};

/// Bytes of a block that a command touches.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub(super) block: &'a Arc<Block>,
    offset: usize,
    pub(super) size: usize,
}

impl<'a> Span<'a> {
    /// Some of its elements of type `T`.
    #[track_caller]
    fn elements<T>(self, range: impl RangeBounds<usize>) -> Self {
        let len = self.size / size_of::<T>();
        let start = match range.start_bound() {
            Bound::Included(&start) => Some(start),
            Bound::Excluded(&before) => before.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.checked_add(1),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => Some(len),
        };
        match (start, end) {
            (Some(start), Some(end)) if start <= end && end <= len => {
                self.part(start * size_of::<T>(), (end - start) * size_of::<T>())
            }
            _ => panic!("the range is out of bounds for a buffer of {len} elements"),
        }
    }

    pub(super) fn whole(block: &'a Arc<Block>) -> Self {
        Self { block, offset: 0, size: block.size() }
    }

    /// `size` bytes of this span, from `offset` on.
    pub(super) fn part(self, offset: usize, size: usize) -> Self {
        assert!(offset <= self.size && size <= self.size - offset);
        Self { offset: self.offset + offset, size, ..self }
    }

    /// Itself, if it can be read as elements of type `U`.
    fn checked_for<U>(self) -> Result<Self> {
        let is_aligned = self.size == 0 || self.address().cast::<U>().is_aligned();
        if size_of::<U>() > 0 && self.size.is_multiple_of(size_of::<U>()) && is_aligned {
            return Ok(self);
        }
        Err(Error::invalid("cast", format!("{self:?} are not whole, aligned elements of {}", type_name::<U>())))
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
        BlockUse {
            block: self.block,
            range: self.offset..self.offset + self.size,
            touch,
            replaces_all: false,
            has_gaps: false,
        }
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
        Self { span: Span::whole(&buffer.block).elements::<T>(range), _borrow: PhantomData }
    }
}

impl<'a, T> SliceMut<'a, T> {
    #[track_caller]
    pub(super) fn new(buffer: &'a mut Buffer<T>, range: impl RangeBounds<usize>) -> Self {
        Self { span: Span::whole(&buffer.block).elements::<T>(range), _borrow: PhantomData }
    }
}

impl<'a, T: Pod> Slice<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.size / size_of::<T>()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.span.size == 0
    }

    /// Some of its elements.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    #[must_use]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        Self { span: self.span.elements::<T>(range), _borrow: PhantomData }
    }

    /// The same bytes as elements of another type.
    ///
    /// # Errors
    ///
    /// They are not a whole number of `U`, or are not aligned for it.
    pub fn cast<U: Pod>(self) -> Result<Slice<'a, U>> {
        Ok(Slice { span: self.span.checked_for::<U>()?, _borrow: PhantomData })
    }
}

impl<'a, T: Pod> SliceMut<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.size / size_of::<T>()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.span.size == 0
    }

    /// Some of its elements, for a command to read.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_, T> {
        Slice { span: self.span.elements::<T>(range), _borrow: PhantomData }
    }

    /// Some of its elements, for a command to write.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> SliceMut<'_, T> {
        SliceMut { span: self.span.elements::<T>(range), _borrow: PhantomData }
    }

    /// The elements before `middle` and the rest, so that one command can read one part and write the other.
    ///
    /// # Panics
    ///
    /// If `middle` is out of bounds.
    #[track_caller]
    pub fn split_at(self, middle: usize) -> (Self, Self) {
        let (first, rest) = (self.span.elements::<T>(..middle), self.span.elements::<T>(middle..));
        (Self { span: first, _borrow: PhantomData }, Self { span: rest, _borrow: PhantomData })
    }

    /// The same bytes as elements of another type.
    ///
    /// # Errors
    ///
    /// They are not a whole number of `U`, or are not aligned for it.
    pub fn cast<U: Pod>(self) -> Result<SliceMut<'a, U>> {
        Ok(SliceMut { span: self.span.checked_for::<U>()?, _borrow: PhantomData })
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
    overwrites: bool,
}

impl<'a> BufferArg<'a> {
    fn new(span: Span<'a>, touch: Touch, overwrites: bool) -> Self {
        Self { address: if span.size == 0 { std::ptr::null() } else { span.address() }, span, touch, overwrites }
    }

    pub(crate) fn read<T>(slice: Slice<'a, T>) -> Self {
        Self::new(slice.span, Touch::Read, false)
    }

    #[expect(clippy::needless_pass_by_value, reason = "the exclusive borrow moves into the argument")]
    pub(crate) fn write<T>(slice: SliceMut<'a, T>, overwrites: bool) -> Self {
        Self::new(slice.span, Touch::Write, overwrites)
    }

    pub(crate) fn address(&self) -> &*const u8 {
        &self.address
    }

    /// A launch of no work-items overwrites nothing.
    pub(crate) fn used(&self, has_work_items: bool) -> BlockUse<'a> {
        if self.overwrites && has_work_items { self.span.written() } else { self.span.used(self.touch) }
    }
}

impl fmt::Debug for BufferArg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {:?}", self.touch, self.span)
    }
}
