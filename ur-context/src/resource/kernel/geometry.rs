//! The arithmetic of dividing a launch into groups.

use crate::{Error, Result};

/// How many groups of `group` work-items make up `global`.
#[inline(always)]
pub(super) fn group_count(global: [usize; 3], group: [u32; 3]) -> Result<[u32; 3]> {
    let along = |items: usize, size: u32| match size as usize {
        size if size == items => Ok(1),
        size if size == 0 || !items.is_multiple_of(size) => Err(uneven(global, group)),
        size => u32::try_from(items / size).map_err(|_| too_many(global, group)),
    };
    Ok([along(global[0], group[0])?, along(global[1], group[1])?, along(global[2], group[2])?])
}

/// A group size for a launch too wide for the driver to be asked: the largest divisors that the limits allow.
pub(super) fn widest_divisors(global: [usize; 3], limits: [u32; 3], mut total: u32) -> [u32; 3] {
    let mut axes = [0, 1, 2];
    axes.sort_by_key(|&axis| usize::MAX - global[axis]);
    let mut group = [1; 3];
    for axis in axes {
        let divides = |&size: &u32| global[axis].is_multiple_of(size as usize);
        group[axis] = (1..=limits[axis].min(total)).rev().find(divides).unwrap_or(1);
        total /= group[axis];
    }
    group
}

/// The three sizes as the driver takes them, if they fit.
pub(super) fn narrow([x, y, z]: [usize; 3]) -> Option<[u32; 3]> {
    Some([x.try_into().ok()?, y.try_into().ok()?, z.try_into().ok()?])
}

#[cold]
fn uneven(global: [usize; 3], group: [u32; 3]) -> Error {
    Error::invalid("group size", format!("{group:?} does not divide the global size {global:?}"))
}

#[cold]
fn too_many(global: [usize; 3], group: [u32; 3]) -> Error {
    Error::invalid("global size", format!("{global:?} needs more than 2^32 - 1 groups of {group:?} along one axis"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_wider_than_32_bits_gets_groups_that_divide_it() {
        let global = [6, 3 << 33, 1];
        let group = widest_divisors(global, [1024; 3], 1024);
        assert_eq!(group, [1, 1024, 1]);
        assert_eq!(group_count(global, group).unwrap(), [6, 3 << 23, 1]);
    }

    #[test]
    fn groups_that_do_not_fit_are_refused_by_name() {
        let refusal = |global, group| group_count(global, group).unwrap_err().to_string();
        assert!(refusal([10, 1, 1], [4, 1, 1]).starts_with("invalid group size"));
        assert!(refusal([10, 1, 1], [0, 1, 1]).starts_with("invalid group size"));
        assert!(refusal([1 << 33, 1, 1], [1, 1, 1]).starts_with("invalid global size"));
    }
}
