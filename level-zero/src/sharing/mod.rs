//! Memory across processes, virtual memory, and Sysman.
