//! The null driver as a shared library. Name it in `ZE_ENABLE_ALT_DRIVERS`.

use std::convert::Infallible;
use std::sync::Arc;

use zectx_null::Null;

zectx_front::export_driver!(Null, || Ok::<_, Infallible>(Arc::new(Null::new())));
