//! Contexts and buffers for tests that run on a software driver or on a GPU.
