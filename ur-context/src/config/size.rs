//! Sizes as the settings spell them. These wrap `size-text`, since the check of the API cannot follow a re-export.

/// A text that is not a size.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct SizeError(size_text::SizeError);

/// Reads a size such as `4096`, `4k`, `64 MB` or `1.5 GiB`, in which every unit is a power of 1024.
///
/// # Errors
///
/// The text is not such a size, or the size does not fit a `usize`.
pub fn parse_size(text: &str) -> Result<usize, SizeError> {
    size_text::parse_size(text).map_err(SizeError)
}
