//! A Level Zero back end in host memory and threads.
#![allow(dead_code)]

mod options;

pub use options::{EngineGroup, Hierarchy, Peers, Profile, SoftOptions, Sysman};
