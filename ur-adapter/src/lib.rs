//! A Unified Runtime adapter for Intel's SYCL runtime, built on ur-context.
