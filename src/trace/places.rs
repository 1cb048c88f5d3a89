//! Kinds of memory and devices as tables write them.

use super::columns::spells;
use super::{Kind, Place, Problem};

/// Reads a cell of the `Place` column.
pub(super) fn place(cell: &str) -> Result<Place, Problem> {
    let (kind, device) = cell.split_once(':').unwrap_or((cell, "0"));
    let kinds = [
        ("device", Kind::Device),
        ("host", Kind::Host),
        ("shared", Kind::Shared),
        ("sharedreadonly", Kind::SharedReadOnly),
        ("", Kind::Device),
    ];
    match (kinds.into_iter().find(|(name, _)| spells(kind, name)), device.trim().parse()) {
        (Some((_, Kind::Host)), Ok(_)) => Ok(Place { kind: Kind::Host, device: 0 }),
        (Some((_, kind)), Ok(device)) => Ok(Place { kind, device }),
        _ => Err(Problem::BadPlace(cell.into())),
    }
}

/// Reads a cell of the `Device` column, such as `1`, `1.0`, `cuda:1` or `GPU 1`. A model's name gives no number.
pub(super) fn device_number(cell: &str) -> Option<u16> {
    let (name, number) = cell.split_at(cell.find(|c: char| c.is_ascii_digit())?);
    let is_named = ["device", "gpu", "cuda", "xpu"].iter().any(|known| spells(name.trim_end_matches(':'), known));
    let number = number.strip_suffix(".0").or_else(|| number.strip_suffix(",0")).unwrap_or(number);
    number.parse().ok().filter(|_| name.is_empty() || is_named)
}
