//! Byte strings in one checked block: the form of a native binary, and of a file in the build cache.
//!
//! After the signature comes the XXH3-128 of the rest, and then each string behind its 64-bit length.

use xxhash_rust::xxh3::xxh3_128;

const SIGNATURE: &[u8] = b"zectx-spirv-1\0\0\0";

pub(super) fn pack<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut body = Vec::new();
    for part in parts {
        body.extend((part.len() as u64).to_le_bytes());
        body.extend_from_slice(part);
    }
    [SIGNATURE, &xxh3_128(&body).to_le_bytes(), &body].concat()
}

pub(crate) fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(SIGNATURE)
}

/// The strings, or `None` if the block is damaged or something else.
pub(super) fn unpack(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let (sum, mut body) = bytes.strip_prefix(SIGNATURE)?.split_first_chunk()?;
    if u128::from_le_bytes(*sum) != xxh3_128(body) {
        return None;
    }
    let mut parts = Vec::new();
    while let Some((length, rest)) = body.split_first_chunk() {
        body = rest;
        parts.push(body.split_off(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?);
    }
    Some(parts)
}
