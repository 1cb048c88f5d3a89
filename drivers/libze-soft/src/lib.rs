//! `libze_soft.so`: the software driver, inside its checking wrapper, for a Level Zero loader.
//!
//! Name it in `ZE_ENABLE_ALT_DRIVERS`. The `ZECTX_SOFT_*` variables set it up, and it prints each breach of Level
//! Zero's rules to standard error.

zectx_front::export_driver!(zectx_drivers::SoftBackend, zectx_drivers::soft_backend_from_env);
