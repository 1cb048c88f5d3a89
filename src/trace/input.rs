//! Tells the formats apart by their first bytes, and takes gzip off.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

use super::Problem;

pub(super) enum Input<'a> {
    Text(Box<dyn Read + 'a>),
    Pickle(Box<dyn Read + 'a>),
}

pub(super) fn recognize<'a>(input: impl Read + 'a) -> Result<Input<'a>, Problem> {
    let (mut start, mut whole) = peek(input)?;
    if start.starts_with(b"\x1f\x8b") {
        (start, whole) = peek(MultiGzDecoder::new(whole))?;
    }
    match start[..] {
        [b'P', b'K', 3, 4] => Err(Problem::Workbook),
        // A pickle starts with the number of its protocol.
        [0x80, 2..=5, ..] => Ok(Input::Pickle(whole)),
        _ => Ok(Input::Text(whole)),
    }
}

/// The first four bytes, and the input with them still in it.
fn peek<'a>(mut input: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}
