//! A Level Zero back end in host memory and threads.
