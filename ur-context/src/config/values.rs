//! Readers for the kinds of value that variables hold. Each takes text without surrounding spaces.

use std::num::{IntErrorKind, ParseIntError};
use std::ops::RangeInclusive;
use std::time::Duration;

use level_zero::FreePolicy;
use usm_pools::Growth;

use super::{CopyEngines, ResidentOn, TraceDetail};
use crate::error::Fault;

pub(super) type Read<'a, T> = Result<T, Fault<'a>>;

pub(super) const FREE_POLICIES: [(&str, FreePolicy); 3] =
    [("default", FreePolicy::Default), ("blocking", FreePolicy::Blocking), ("deferred", FreePolicy::Deferred)];

pub(super) const GROWTHS: [(&str, Growth); 2] = [("plain", Growth::Plain), ("mapped", Growth::Mapped)];

pub(super) const TRACE_DETAILS: [(&str, TraceDetail); 3] =
    [("plain", TraceDetail::Plain), ("stacks", TraceDetail::Stacks), ("python", TraceDetail::Python)];

pub(super) const UNLIMITED: &str = "unlimited";

pub(super) fn is_any_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

pub(super) fn choice<'a, T: Copy>(text: &'a str, choices: &[(&str, T)]) -> Read<'a, T> {
    let found = choices.iter().find(|(name, _)| text.eq_ignore_ascii_case(name));
    found.map(|&(_, value)| value).ok_or_else(|| Fault::new(text, "is not a known name"))
}

pub(super) fn integer(text: &str) -> Read<'_, i64> {
    text.parse().map_err(|error: ParseIntError| match error.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => Fault::new(text, "does not fit 64 bits"),
        _ => Fault::new(text, "is not an integer"),
    })
}

pub(super) fn count(text: &str, range: RangeInclusive<u32>) -> Read<'_, u32> {
    let count = u32::try_from(integer(text)?).ok().filter(|count| range.contains(count));
    count.ok_or_else(|| Fault::new(text, format_args!("is not between {} and {}", range.start(), range.end())))
}

/// A count, or `None` for a negative number.
pub(super) fn count_unless_negative(text: &str) -> Read<'_, Option<u32>> {
    if integer(text)? < 0 { Ok(None) } else { count(text, 0..=u32::MAX).map(Some) }
}

/// An integer, or a word for 0 or 1.
pub(super) fn level(text: &str) -> Read<'_, i64> {
    if is_any_of(text, &["true", "on", "yes", "t", "y"]) {
        Ok(1)
    } else if is_any_of(text, &["false", "off", "no", "f", "n"]) {
        Ok(0)
    } else {
        integer(text)
    }
}

pub(super) fn switch(text: &str) -> Read<'_, bool> {
    level(text).map(|level| level != 0).map_err(|_| Fault::new(text, "is neither on nor off"))
}

/// `None` for `auto`, which leaves the choice to the card, or else what `read` makes of the text.
pub(super) fn unless_auto<'a, T>(text: &'a str, read: impl Fn(&'a str) -> Read<'a, T>) -> Read<'a, Option<T>> {
    if is_any_of(text, &["auto"]) { Ok(None) } else { read(text).map(Some) }
}

pub(super) fn bytes(text: &str) -> Read<'_, usize> {
    size_text::parse_size(text).map_err(|error| Fault::new(text, format_args!("is not a size: {}", error.problem())))
}

/// A size, or `None` for no limit.
pub(super) fn limit(text: &str) -> Read<'_, Option<usize>> {
    if is_any_of(text, &[UNLIMITED, "none", "off"]) { Ok(None) } else { bytes(text).map(Some) }
}

/// A time with its unit, or `None` for never.
pub(super) fn delay(text: &str) -> Read<'_, Option<Duration>> {
    if is_any_of(text, &["never", "none", "off"]) { Ok(None) } else { time(text).map(Some) }
}

pub(super) fn time(text: &str) -> Read<'_, Duration> {
    let time = humantime::parse_duration(&text.to_ascii_lowercase());
    time.map_err(|error| Fault::new(text, format_args!("is not a time: {error}")))
}

/// The digits for host, shared and device memory, of a number written as in C.
pub(super) fn residency(text: &str) -> Read<'_, [ResidentOn; 3]> {
    let number = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => u32::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }),
    };
    let number = number.ok().filter(|&number| number <= 0xfff);
    let number = number.ok_or_else(|| Fault::new(text, "is not a number from 0x000 to 0xfff"))?;
    Ok([8, 4, 0].map(|shift| match (number >> shift) & 0xf {
        1 => ResidentOn::Owner,
        2 => ResidentOn::Peers,
        _ => ResidentOn::Nothing,
    }))
}

/// A fixed size, or `None` for batches that size themselves. Intel's tuning fields are checked and dropped.
pub(super) fn batch_size(text: &str) -> Read<'_, Option<u32>> {
    const TUNING: [&str; 5] = ["start", "max", "step", "early", "full"];
    let mut fields = text.split(':').map(str::trim);
    let size = count_unless_negative(fields.next().unwrap_or(text))?;
    for (name, field) in TUNING.iter().zip(&mut fields).filter(|(_, field)| !field.is_empty()) {
        count(field, 0..=u32::MAX).map_err(|fault| fault.in_field(name))?;
    }
    match fields.next() {
        Some(surplus) => Err(Fault::new(surplus, "is a seventh field")),
        None => Ok(size.filter(|&size| size > 0)),
    }
}

pub(super) fn copy_engines(text: &str) -> Read<'_, CopyEngines> {
    if let Some((low, high)) = text.split_once(':') {
        let low = count(low.trim(), 0..=u32::MAX).map_err(|fault| fault.in_field("lo"))?;
        let high = count(high.trim(), low..=u32::MAX).map_err(|fault| fault.in_field("hi"))?;
        Ok(CopyEngines::Range(low..=high))
    } else if is_any_of(text, &["auto"]) {
        Ok(CopyEngines::Default)
    } else {
        Ok(if switch(text)? { CopyEngines::ALL } else { CopyEngines::None })
    }
}
