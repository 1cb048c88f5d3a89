//! The CUDA driver as a shared library. Name it in `ZE_ENABLE_ALT_DRIVERS`.

use std::sync::Arc;

use zectx_cuda::Cuda;

zectx_front::export_driver!(Cuda, || Cuda::new().map(Arc::new));
