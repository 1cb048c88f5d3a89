//! The pool string, `[enable][;[total][;[kind:][max_poolable][,[capacity][,slab_min]]]...]`.
//!
//! A string changes only the fields that it gives, and what [`write`] prints reads back to the same settings.

use size_text::Exact;

use super::values::{self, Read, UNLIMITED};
use super::{MemorySettings, PoolLimits};
use crate::MemoryKind;
use crate::error::Fault;

const KINDS: [(&str, MemoryKind); 4] = [
    ("host", MemoryKind::Host),
    ("device", MemoryKind::Device),
    ("shared", MemoryKind::Shared),
    ("read_only_shared", MemoryKind::SharedReadOnly),
];

pub(super) const ACCEPTED: &str = "`enable;total;kind:max_poolable,capacity,slab_min;...`, where any field may be empty, \
    a kind is host, device, shared or read_only_shared, and a size has an optional K, M or G";

pub(super) fn read<'a>(settings: &mut MemorySettings, text: &'a str) -> Read<'a, ()> {
    let mut leading_fields = ["enable", "total"].into_iter();
    for part in text.split(';').map(str::trim) {
        match if could_be_a_number(part) { leading_fields.next() } else { None } {
            _ if part.is_empty() => {}
            Some(field) if part.contains(',') => {
                let problem = "is not one number; a section without a kind comes third or later, as in \";;1M,4,64K\"";
                return Err(Fault::new(part, problem).in_field(field));
            }
            Some(field @ "enable") => settings.pooling = values::switch(part).map_err(|fault| fault.in_field(field))?,
            Some(field) => settings.total_idle = values::limit(part).map_err(|fault| fault.in_field(field))?,
            None => read_section(&mut settings.limits, part)?,
        }
    }
    Ok(())
}

/// Whether a part stands for `enable` or `total`, if one of them is still to come.
fn could_be_a_number(part: &str) -> bool {
    part.chars().next().is_none_or(|first| first.is_ascii_digit() || first == '.')
        || values::switch(part).is_ok() && !part.starts_with('-')
        || values::limit(part).is_ok()
}

fn read_section<'a>(limits: &mut [PoolLimits; 4], section: &'a str) -> Read<'a, ()> {
    let (chosen, fields) = match section.split_once(':') {
        Some((kind, fields)) => {
            let kind = values::choice(kind.trim(), &KINDS).map_err(|fault| fault.in_field("kind"))?;
            (&mut limits[kind as usize..=kind as usize], fields)
        }
        None => (&mut limits[..], section),
    };
    let mut fields = fields.split(',').map(str::trim);
    let max_poolable = field(fields.next(), "max_poolable", values::limit)?;
    let capacity = field(fields.next(), "capacity", values::bytes)?;
    let slab_min = field(fields.next(), "slab_min", values::bytes)?;
    if let Some(surplus) = fields.next() {
        return Err(Fault::new(surplus, "is a fourth field of its section"));
    }
    for limits in chosen {
        max_poolable.into_iter().for_each(|size| limits.set_max_poolable(size));
        capacity.into_iter().for_each(|count| limits.set_capacity(count));
        slab_min.into_iter().for_each(|size| limits.set_slab_min(size));
    }
    Ok(())
}

fn field<'a, T>(text: Option<&'a str>, name: &str, read: fn(&'a str) -> Read<'a, T>) -> Read<'a, Option<T>> {
    text.filter(|text| !text.is_empty()).map(read).transpose().map_err(|fault| fault.in_field(name))
}

/// A string that gives these settings. Fields of a section that are at their defaults are left out.
pub(super) fn write(settings: &MemorySettings) -> String {
    let size = |size: Option<usize>| size.map_or(String::new(), |size| Exact(size).to_string());
    let total = settings.total_idle.map_or(UNLIMITED.to_owned(), |total| Exact(total).to_string());
    let mut parts = vec![u8::from(settings.pooling).to_string(), total];
    for (name, kind) in KINDS {
        let PoolLimits { max_poolable, capacity, slab_min } = settings.limits[kind as usize];
        let fields = [max_poolable, capacity, slab_min].map(size).join(",");
        if fields != ",," {
            parts.push(format!("{name}:{}", fields.trim_end_matches(',')));
        }
    }
    parts.join(";")
}
