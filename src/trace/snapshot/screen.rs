//! Checks a pickle before it is decoded, since the decoder has no limits of its own.
//!
//! This follows the pickle's stack machine, but keeps only the size and depth of each value. It admits plain data in
//! which nothing changes once it is shared, so the sizes are exact and no value can hold itself.

use super::Refusal;

/// The most lists, tuples and dictionaries within each other. A snapshot has seven.
pub(super) const MAX_DEPTH: u8 = 32;
/// The most values and references that the decoder may have to make or copy.
pub(super) const MAX_VALUES: u64 = 200_000_000;
/// How many values each byte of the file may stand for, once references are followed.
pub(super) const MAX_EXPANSION: u64 = 100;
/// A string counts as one more value for each so many bytes.
const BYTES_IN_VALUE: u64 = 64;
/// The room that the decoder leaves in a tuple of over three items.
const VALUES_IN_LONG_TUPLE: u64 = 128;

#[derive(Clone, Copy)]
struct Shape {
    /// With references followed.
    values: u64,
    /// Those directly in it.
    items: u32,
    depth: u8,
    is_shared: bool,
}

/// A value on the stack.
#[derive(Clone, Copy)]
enum Item {
    Own(Shape),
    InMemo(u32),
}

struct Machine<'a> {
    rest: &'a mut [u8],
    stack: Vec<Item>,
    marks: Vec<usize>,
    memo: Vec<Shape>,
    spent: u64,
    max_values: u64,
    max_expanded: u64,
}

/// Refuses what is no plain data or is over a limit. Also rewrites the integers from 2^63 to 2^64, such as the
/// addresses of Intel's GPUs, as the negative ones with the same bits, since the decoder stops at `i64`.
pub(super) fn screen(pickle: &mut [u8], max_values: u64) -> Result<(), Refusal> {
    let (length, max_expanded) = (pickle.len(), pickle.len() as u64 * MAX_EXPANSION);
    let (stack, marks, memo) = Default::default();
    let mut machine = Machine { rest: pickle, stack, marks, memo, spent: 0, max_values, max_expanded };
    loop {
        let offset = length - machine.rest.len();
        match machine.take(1)?[0] {
            b'.' => return Ok(()),
            code => machine.step(code, offset)?,
        }
    }
}

impl<'a> Machine<'a> {
    /// The opcodes' names are those of Python's `pickletools`.
    fn step(&mut self, code: u8, offset: usize) -> Result<(), Refusal> {
        match code {
            0x80 => self.take(1).map(drop),                                     // PROTO
            0x95 => self.take(8).map(drop),                                     // FRAME
            b'N' | 0x88 | 0x89 => self.scalar(0),                               // NONE, NEWTRUE, NEWFALSE
            b'K' => self.scalar(1),                                             // BININT1
            b'M' => self.scalar(2),                                             // BININT2
            b'J' => self.scalar(4),                                             // BININT
            b'G' => self.scalar(8),                                             // BINFLOAT
            0x8a => self.long(),                                                // LONG1
            0x8c => self.text(1),                                               // SHORT_BINUNICODE
            b'X' => self.text(4),                                               // BINUNICODE
            b'C' => self.string(1),                                             // SHORT_BINBYTES
            b'B' => self.string(4),                                             // BINBYTES
            b']' | b'}' | b')' => self.container(0).map(drop),                  // EMPTY_LIST, EMPTY_DICT, EMPTY_TUPLE
            0x85..=0x87 => self.tuple((code - 0x84).into()),                    // TUPLE1 to TUPLE3
            b'(' => self.mark(),                                                // MARK
            b't' => self.long_tuple(),                                          // TUPLE
            b'a' => self.fill(1).map(drop),                                     // APPEND
            b's' => self.set_items(2),                                          // SETITEM
            b'e' => self.unmark().and_then(|count| self.fill(count)).map(drop), // APPENDS
            b'u' => self.unmark().and_then(|count| self.set_items(count)),      // SETITEMS
            0x94 => self.remember(self.memo.len()),                             // MEMOIZE
            b'q' => self.number(1).and_then(|index| self.remember(index)),      // BINPUT
            b'r' => self.number(4).and_then(|index| self.remember(index)),      // LONG_BINPUT
            b'h' => self.recall(1),                                             // BINGET
            b'j' => self.recall(4),                                             // LONG_BINGET
            _ => Err(Refusal::NotPlain { code, offset }),
        }
    }

    fn take(&mut self, count: usize) -> Result<&'a mut [u8], Refusal> {
        self.rest.split_off_mut(..count).ok_or(Refusal::Cut)
    }

    fn number(&mut self, width: usize) -> Result<usize, Refusal> {
        Ok(self.take(width)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn spend(&mut self, values: u64) -> Result<(), Refusal> {
        self.spent += values;
        match self.spent {
            spent if spent > self.max_expanded => Err(Refusal::Expands),
            spent if spent > self.max_values => Err(Refusal::TooManyValues),
            _ => Ok(()),
        }
    }

    fn push(&mut self, item: Item) -> Result<(), Refusal> {
        self.stack.push(item);
        self.spend(1)
    }

    fn scalar(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.take(bytes)?;
        self.push(Item::Own(Shape { values: 1 + bytes as u64 / BYTES_IN_VALUE, items: 0, depth: 0, is_shared: false }))
    }

    fn string(&mut self, width: usize) -> Result<(), Refusal> {
        self.number(width).and_then(|bytes| self.scalar(bytes))
    }

    /// Python keeps a path's bytes that are not UTF-8 as lone surrogates, which the decoder refuses. Each becomes the
    /// replacement character, which is as long.
    fn text(&mut self, width: usize) -> Result<(), Refusal> {
        let bytes = self.number(width)?;
        let text = self.rest.get_mut(..bytes).ok_or(Refusal::Cut)?;
        for start in 0..bytes {
            if let [0xed, 0xa0..=0xbf, 0x80..=0xbf, ..] = text[start..] {
                char::REPLACEMENT_CHARACTER.encode_utf8(&mut text[start..]);
            }
        }
        self.scalar(bytes)
    }

    fn long(&mut self) -> Result<(), Refusal> {
        let bytes = self.number(1)?;
        if let Some([.., 0x80..=0xff, sign @ 0]) = self.rest.get_mut(..bytes).filter(|digits| digits.len() == 9) {
            *sign = 0xff;
        }
        self.scalar(bytes)
    }

    fn mark(&mut self) -> Result<(), Refusal> {
        self.marks.push(self.stack.len());
        if self.marks.len() > MAX_DEPTH.into() { Err(Refusal::TooDeep) } else { Ok(()) }
    }

    /// Drops the last mark, and counts the items above it.
    fn unmark(&mut self) -> Result<usize, Refusal> {
        self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark)).ok_or(Refusal::Damaged)
    }

    fn long_tuple(&mut self) -> Result<(), Refusal> {
        self.spend(VALUES_IN_LONG_TUPLE)?;
        self.unmark().and_then(|count| self.tuple(count))
    }

    /// The decoder copies all that is in a tuple, to look for an equal one.
    fn tuple(&mut self, count: usize) -> Result<(), Refusal> {
        self.container(count).and_then(|tuple| self.spend(tuple.values))
    }

    /// The decoder copies a dictionary's earlier items whenever it gets more.
    fn set_items(&mut self, count: usize) -> Result<(), Refusal> {
        self.fill(count).and_then(|dictionary| self.spend(u64::from(dictionary.items) - count as u64))
    }

    /// Makes a new container of the top `count` items.
    fn container(&mut self, count: usize) -> Result<Shape, Refusal> {
        let below = self.stack.len().checked_sub(count).ok_or(Refusal::Damaged)?;
        self.stack.insert(below, Item::Own(Shape { values: 1, items: 0, depth: 1, is_shared: false }));
        self.spend(1)?;
        self.fill(count)
    }

    /// Moves the top `count` items into the container below them, and gives its new shape.
    fn fill(&mut self, count: usize) -> Result<Shape, Refusal> {
        let target = self.stack.len().checked_sub(count + 1).ok_or(Refusal::Damaged)?;
        let (mut values, mut depth) = (0_u64, 0);
        for item in self.stack.drain(target + 1..) {
            let shape = match item {
                Item::Own(shape) => shape,
                Item::InMemo(index) => self.memo[index as usize],
            };
            (values, depth) = (values.saturating_add(shape.values), depth.max(shape.depth));
        }
        let shape = match &mut self.stack[target] {
            Item::Own(shape) => shape,
            Item::InMemo(index) => &mut self.memo[*index as usize],
        };
        (shape.values, shape.depth) = (shape.values.saturating_add(values), shape.depth.max(depth + 1));
        shape.items += count as u32;
        match *shape {
            Shape { is_shared: true, .. } => Err(Refusal::Circular),
            Shape { depth, .. } if depth > MAX_DEPTH => Err(Refusal::TooDeep),
            Shape { values, .. } if values > self.max_expanded => Err(Refusal::Expands),
            shape => Ok(shape),
        }
    }

    /// Picklers number the memo in order, and put no value in it twice.
    fn remember(&mut self, index: usize) -> Result<(), Refusal> {
        let Some(Item::Own(shape)) = self.stack.pop().filter(|_| index == self.memo.len()) else {
            return Err(Refusal::Damaged);
        };
        self.memo.push(shape);
        self.push(Item::InMemo(index as u32))
    }

    fn recall(&mut self, width: usize) -> Result<(), Refusal> {
        let index = self.number(width)?;
        self.memo.get_mut(index).ok_or(Refusal::Damaged)?.is_shared = true;
        self.push(Item::InMemo(index as u32))
    }
}
