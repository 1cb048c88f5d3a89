//! What a handle points to, and the instance that all of a driver's handles lead back to.
//!
//! Every handle is a [`Header`], whatever its object. So a destroyed handle's header can wait in its instance and be
//! used again for any object, and a stale handle always reads a valid header.

use std::any::Any;
use std::collections::VecDeque;
use std::ffi::CString;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use level_zero_sys::*;
use process_sync::unranked::Mutex;

use crate::{Backend, DeviceId, EventDesc, ListDesc, Misuse, QueueDesc};

/// How many destroyed handles a checking back end can still recognise.
const QUARANTINE: usize = 1024;

const DESTROYED: u8 = 0;

pub(crate) struct Header {
    instance: *const (),
    kind: AtomicU8,
    object: AtomicPtr<()>,
}

/// An owned header.
struct HeaderPointer(NonNull<Header>);

// SAFETY: A header holds atomics, and a pointer that is never written after its creation.
unsafe impl Send for HeaderPointer {}
// SAFETY: Threads that share a header change only its atomics.
unsafe impl Sync for HeaderPointer {}

impl Drop for HeaderPointer {
    fn drop(&mut self) {
        // SAFETY: The pointer came from a box, and this is its only owner.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// The type that one kind of handle points to in C, which says what object is really behind it.
pub(crate) trait Kind<B: Backend> {
    type Object;
    const TAG: u8;

    /// The back end's part of the object, if the back end hears of its handle.
    fn announced(_: &Self::Object) -> Option<&dyn Any> {
        None
    }
}

/// Stands for `zes_device_handle_t`, which C does not tell from a core device.
pub(crate) enum SysmanDeviceKind {}

macro_rules! kinds {
    ($($tag:literal $kind:ty => $object:ty $(as $inner:ident)?,)*) => {
        $(impl<B: Backend> Kind<B> for $kind {
            type Object = $object;
            const TAG: u8 = $tag;
            $(fn announced(object: &$object) -> Option<&dyn Any> {
                Some(&object.$inner)
            })?
        })*
    };
}

kinds! {
    1 _ze_driver_handle_t => (),
    2 _ze_device_handle_t => DeviceId,
    3 SysmanDeviceKind => usize,
    4 _zes_mem_handle_t => (usize, usize),
    5 _ze_context_handle_t => B::Context,
    6 _ze_physical_mem_handle_t => B::PhysicalMemory,
    7 _ze_command_queue_handle_t => Queue<B>,
    8 _ze_command_list_handle_t => List<B> as inner,
    9 _ze_fence_handle_t => B::Fence,
    10 _ze_event_pool_handle_t => EventPool<B> as inner,
    11 _ze_event_handle_t => Event<B> as inner,
    12 _ze_module_handle_t => Module<B>,
    13 _ze_module_build_log_handle_t => CString,
    14 _ze_kernel_handle_t => Kernel<B>,
}

pub(crate) struct Queue<B: Backend> {
    pub(crate) inner: B::Queue,
    pub(crate) desc: QueueDesc,
}

pub(crate) struct List<B: Backend> {
    pub(crate) inner: B::List,
    pub(crate) desc: ListDesc,
    pub(crate) context: ze_context_handle_t,
}

pub(crate) struct EventPool<B: Backend> {
    pub(crate) inner: B::EventPool,
    pub(crate) flags: ze_event_pool_flags_t,
    pub(crate) context: ze_context_handle_t,
}

pub(crate) struct Event<B: Backend> {
    pub(crate) inner: B::Event,
    pub(crate) desc: EventDesc,
    pub(crate) pool: ze_event_pool_handle_t,
}

pub(crate) struct Module<B: Backend> {
    pub(crate) inner: B::Module,
    pub(crate) kernel_names: OnceLock<Vec<CString>>,
}

pub(crate) struct Kernel<B: Backend> {
    pub(crate) inner: B::Kernel,
    pub(crate) name: CString,
    pub(crate) indirect_access: AtomicU32,
}

/// A handle that lasts as long as its instance.
struct Permanent<T> {
    header: HeaderPointer,
    _object: Arc<T>,
}

impl<T> Permanent<T> {
    fn new<B: Backend, K: Kind<B, Object = T>>(instance: *const Instance<B>, object: T) -> Self {
        let object = Arc::new(object);
        let header = new_header(instance.cast(), K::TAG, Arc::as_ptr(&object).cast_mut().cast());
        Self { header: HeaderPointer(header), _object: object }
    }

    fn handle<K>(&self) -> *mut K {
        self.header.0.as_ptr().cast()
    }
}

fn new_header(instance: *const (), kind: u8, object: *mut ()) -> NonNull<Header> {
    NonNull::from(Box::leak(Box::new(Header { instance, kind: kind.into(), object: object.into() })))
}

/// One running driver: a back end and the handles of its fixed objects.
pub struct Instance<B: Backend> {
    pub(crate) backend: Arc<B>,
    driver: Permanent<()>,
    devices: Vec<Permanent<DeviceId>>,
    sysman_devices: Vec<Permanent<usize>>,
    memory_modules: Vec<Vec<Permanent<(usize, usize)>>>,
    destroyed: Mutex<VecDeque<HeaderPointer>>,
}

impl<B: Backend> Instance<B> {
    pub(crate) fn new(backend: Arc<B>) -> Arc<Self> {
        let instance = Arc::new_cyclic(|this| {
            let this = this.as_ptr();
            let info = backend.info();
            let sysman = 0..info.sysman.len();
            let modules_of = |device: usize| {
                let modules = 0..info.sysman[device].modules.len();
                modules.map(|module| Permanent::new::<B, _zes_mem_handle_t>(this, (device, module))).collect()
            };
            Self {
                driver: Permanent::new::<B, _ze_driver_handle_t>(this, ()),
                devices: (0..info.devices.len()).map(|id| Permanent::new::<B, _ze_device_handle_t>(this, id)).collect(),
                sysman_devices: sysman.clone().map(|id| Permanent::new::<B, SysmanDeviceKind>(this, id)).collect(),
                memory_modules: sysman.map(modules_of).collect(),
                destroyed: Mutex::default(),
                backend,
            }
        });
        (0..instance.devices.len()).for_each(|id| instance.backend.handed_out(&id, instance.device(id).cast()));
        instance
    }

    /// The instance that made a handle.
    ///
    /// # Safety
    ///
    /// `header` is a handle of a live instance of `B`.
    #[inline]
    pub(crate) unsafe fn of<'a>(header: NonNull<Header>) -> &'a Self {
        // SAFETY: The caller vouches for the header, which names the instance that made it.
        unsafe { &*header.as_ref().instance.cast() }
    }

    pub(crate) fn driver(&self) -> ze_driver_handle_t {
        self.driver.handle()
    }

    pub(crate) fn device(&self, id: DeviceId) -> ze_device_handle_t {
        self.devices[id].handle()
    }

    pub(crate) fn sysman_devices(&self) -> impl ExactSizeIterator<Item = zes_device_handle_t> {
        self.sysman_devices.iter().map(Permanent::handle)
    }

    pub(crate) fn memory_modules(&self, device: usize) -> impl ExactSizeIterator<Item = zes_mem_handle_t> {
        self.memory_modules[device].iter().map(Permanent::handle)
    }

    /// Gives an object a handle.
    pub(crate) fn adopt<K: Kind<B>>(&self, object: K::Object) -> *mut K {
        let object = Box::into_raw(Box::new(object));
        let handle = self.header(K::TAG, object.cast());
        // SAFETY: The object was just boxed, and nobody has its handle yet.
        if let Some(announced) = K::announced(unsafe { &*object }) {
            self.backend.handed_out(announced, handle.cast());
        }
        handle.cast()
    }

    fn header(&self, kind: u8, object: *mut ()) -> *mut Header {
        let Some(old) = self.oldest_destroyed() else {
            return new_header(ptr::from_ref(self).cast(), kind, object).as_ptr();
        };
        // SAFETY: `old` owns the header.
        let header = unsafe { old.0.as_ref() };
        header.object.store(object, Ordering::Relaxed);
        header.kind.store(kind, Ordering::Release);
        std::mem::ManuallyDrop::new(old).0.as_ptr()
    }

    fn oldest_destroyed(&self) -> Option<HeaderPointer> {
        let mut destroyed = B::CHECKS_HANDLES.then(|| self.destroyed.lock())?;
        if destroyed.len() > QUARANTINE { destroyed.pop_front() } else { None }
    }

    /// The object behind a handle.
    ///
    /// # Safety
    ///
    /// `handle` is null or a handle that a front made and has not freed, and its object outlives `'a`.
    #[inline]
    pub(crate) unsafe fn resolve<'a, K: Kind<B>>(&self, handle: *mut K) -> Result<&'a K::Object, Misuse> {
        // SAFETY: Every handle is a header.
        let header = unsafe { handle.cast::<Header>().as_ref() }.ok_or(Misuse::NullHandle)?;
        match header.kind.load(Ordering::Acquire) {
            kind if kind == K::TAG && ptr::eq(header.instance.cast(), self) => {
                // SAFETY: The tag and the instance say what type the object has.
                Ok(unsafe { &*header.object.load(Ordering::Relaxed).cast() })
            }
            DESTROYED => Err(Misuse::Destroyed),
            _ => Err(Misuse::ForeignHandle),
        }
    }

    /// Drops the object behind a handle.
    ///
    /// # Safety
    ///
    /// `handle` came from [`adopt`](Self::adopt) and has resolved, and nothing refers to its object any more.
    pub(crate) unsafe fn release<K: Kind<B>>(&self, handle: *mut K) -> Result<(), Misuse> {
        // SAFETY: A handle that resolved is a header, and is not null.
        let (pointer, header) = unsafe { (NonNull::new_unchecked(handle.cast()), &*handle.cast::<Header>()) };
        if B::CHECKS_HANDLES && header.kind.swap(DESTROYED, Ordering::AcqRel) == DESTROYED {
            return Err(Misuse::Destroyed);
        }
        // SAFETY: `adopt` boxed this object, and only this call has taken it.
        drop(unsafe { Box::from_raw(header.object.load(Ordering::Relaxed).cast::<K::Object>()) });
        let header = HeaderPointer(pointer);
        if B::CHECKS_HANDLES {
            self.destroyed.lock().push_back(header);
        }
        Ok(())
    }
}
