//! A Level Zero back end on the CUDA driver API.
