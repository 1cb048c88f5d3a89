//! The types of memory that a test can ask for, by the names that MPICH's tests use.

use std::fmt;
use std::str::FromStr;

/// Where a [`TestBuffer`](crate::TestBuffer) lives. It parses from, and displays as, its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryType {
    /// `host`, also called `malloc`: the heap, which the driver knows nothing of.
    #[default]
    Host,
    /// `reg_host`: pinned host memory.
    RegHost,
    /// `device`: memory of one device. Its host view is a separate pinned buffer.
    Device,
    /// `shared`: memory that migrates between the host and a device.
    Shared,
}

/// One type of memory, or a rule for picking some. It parses from, and displays as, its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryChoice {
    /// This type.
    One(MemoryType),
    /// `random`: one type, drawn from a seed.
    Random,
    /// `all`: each type in turn.
    All,
}

/// A name that is not a type of memory.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not a memory type; use {valid}")]
pub struct UnknownMemoryType {
    name: String,
    valid: &'static str,
}

impl MemoryType {
    /// Every type.
    pub const ALL: [Self; 4] = [Self::Host, Self::RegHost, Self::Device, Self::Shared];

    fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::RegHost => "reg_host",
            Self::Device => "device",
            Self::Shared => "shared",
        }
    }
}

impl MemoryChoice {
    /// The types to run a case with. `random` depends on the seed alone, and disturbs no other generator.
    pub fn types(self, seed: u64) -> Vec<MemoryType> {
        match self {
            Self::One(memory) => vec![memory],
            Self::Random => fastrand::Rng::with_seed(seed).choice(MemoryType::ALL).into_iter().collect(),
            Self::All => MemoryType::ALL.to_vec(),
        }
    }
}

impl Default for MemoryChoice {
    fn default() -> Self {
        Self::One(MemoryType::default())
    }
}

impl FromStr for MemoryType {
    type Err = UnknownMemoryType;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let plain = name.trim().to_ascii_lowercase().replace(['-', ' '], "_");
        let found = Self::ALL.into_iter().find(|memory| memory.name() == plain);
        let found = found.or((plain == "malloc").then_some(Self::Host));
        found.ok_or_else(|| UnknownMemoryType { name: name.to_owned(), valid: "host, reg_host, device or shared" })
    }
}

impl FromStr for MemoryChoice {
    type Err = UnknownMemoryType;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.trim().to_ascii_lowercase().as_str() {
            "random" => Ok(Self::Random),
            "all" => Ok(Self::All),
            _ => name.parse().map(Self::One).map_err(|error: UnknownMemoryType| UnknownMemoryType {
                valid: "host, reg_host, device, shared, random or all",
                ..error
            }),
        }
    }
}

impl fmt::Display for MemoryType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for MemoryChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::One(memory) => memory.name(),
            Self::Random => "random",
            Self::All => "all",
        })
    }
}
