//! The data that transfers carry. It changes with every sample, so that bytes left by an earlier one cannot pass.

/// A prime, so that data moved by a page or by any other power of two does not match.
const PERIOD: usize = 8191;

pub(crate) struct Pattern {
    /// Two periods, so that a whole one follows any phase. Neighbouring bytes always differ.
    bytes: Vec<u8>,
    phase: usize,
}

impl Pattern {
    pub(crate) fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let walk = std::iter::successors(Some(random.u8(..)), |byte| Some(byte.wrapping_add(random.u8(1..))));
        Self { bytes: walk.take(PERIOD).collect::<Vec<_>>().repeat(2), phase: 0 }
    }

    pub(crate) fn advance(&mut self) {
        self.phase = (self.phase + 1) % PERIOD;
    }

    pub(crate) fn period(&self) -> &[u8] {
        &self.bytes[self.phase..][..PERIOD]
    }

    pub(crate) fn write(&self, data: &mut [u8]) {
        for chunk in data.chunks_mut(PERIOD) {
            chunk.copy_from_slice(&self.period()[..chunk.len()]);
        }
    }
}

/// The offset of the first byte at which `data` does not repeat `period`.
pub(crate) fn first_difference(data: &[u8], period: &[u8]) -> Option<usize> {
    let (index, chunk) = data.chunks(period.len()).enumerate().find(|(_, chunk)| **chunk != period[..chunk.len()])?;
    Some(index * period.len() + chunk.iter().zip(period).position(|(found, expected)| found != expected)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_shifted_and_stale_data_are_told_from_the_pattern() {
        let (mut pattern, mut data) = (Pattern::new(1), vec![0; 20_000]);
        pattern.write(&mut data);
        assert_eq!(first_difference(&data, pattern.period()), None);
        assert!(first_difference(&data[4096..], pattern.period()).is_some());

        data[19_999] ^= 1;
        assert_eq!(first_difference(&data, pattern.period()), Some(19_999));

        pattern.advance();
        assert_eq!(first_difference(&data, pattern.period()), Some(0));
    }
}
