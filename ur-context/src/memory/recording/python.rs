//! The Python frames of the calling thread, through the C interface of whichever interpreter the process has.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use super::stacks::MOST_FRAMES;

type Object = *mut c_void;

macro_rules! interface {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        /// All of these are in Python 3.9 and later.
        #[expect(non_snake_case, reason = "they have Python's names")]
        struct Interpreter {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Interpreter {
            fn find() -> Option<Self> {
                // SAFETY: Each name ends in a zero, and each function has the type that Python's headers give it.
                unsafe {
                    Some(Self {$($name: mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($argument),*) -> $result>>(
                        libc::dlsym(libc::RTLD_DEFAULT, concat!(stringify!($name), "\0").as_ptr().cast()),
                    )?,)*})
                }
            }
        }
    };
}

interface! {
    Py_IsInitialized() -> c_int;
    Py_IncRef(Object) -> ();
    Py_DecRef(Object) -> ();
    PyGILState_GetThisThreadState() -> *mut c_void;
    PyGILState_Ensure() -> c_int;
    PyGILState_Release(c_int) -> ();
    PyErr_Fetch(*mut Object, *mut Object, *mut Object) -> ();
    PyErr_Restore(Object, Object, Object) -> ();
    PyErr_Clear() -> ();
    PyEval_GetFrame() -> Object;
    PyFrame_GetBack(Object) -> Object;
    PyFrame_GetCode(Object) -> Object;
    PyFrame_GetLineNumber(Object) -> c_int;
    PyObject_GetAttrString(Object, *const c_char) -> Object;
    PyUnicode_AsUTF8(Object) -> *const c_char;
}

/// Shows `visit` the function, the file and the line of each frame, from the inside out. A thread that Python does not
/// know has none.
pub(super) fn each_frame(mut visit: impl FnMut(&[u8], &[u8], c_int)) {
    static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();
    let Some(python) = INTERPRETER.get_or_init(Interpreter::find) else { return };
    // SAFETY: The first two calls work at any time, and the others are made with the interpreter's lock. Each reference
    // that they give us is given back once, and an exception that was under way is put back.
    unsafe {
        if (python.Py_IsInitialized)() == 0 || (python.PyGILState_GetThisThreadState)().is_null() {
            return;
        }
        let lock = (python.PyGILState_Ensure)();
        let [mut kind, mut value, mut traceback] = [ptr::null_mut(); 3];
        (python.PyErr_Fetch)(&raw mut kind, &raw mut value, &raw mut traceback);
        let mut frame = (python.PyEval_GetFrame)();
        (python.Py_IncRef)(frame);
        for _ in 0..MOST_FRAMES {
            if frame.is_null() {
                break;
            }
            let code = (python.PyFrame_GetCode)(frame);
            let [name, file] = [c"co_name", c"co_filename"].map(|attribute| python.text(code, attribute));
            visit(&name, &file, (python.PyFrame_GetLineNumber)(frame).max(0));
            let caller = (python.PyFrame_GetBack)(frame);
            (python.Py_DecRef)(code);
            (python.Py_DecRef)(mem::replace(&mut frame, caller));
        }
        (python.Py_DecRef)(frame);
        (python.PyErr_Restore)(kind, value, traceback);
        (python.PyGILState_Release)(lock);
    }
}

impl Interpreter {
    /// An attribute of a live object. The caller holds the interpreter's lock.
    unsafe fn text(&self, object: Object, attribute: &CStr) -> Vec<u8> {
        // SAFETY: The text lives as long as the string, which is given back after the copy.
        unsafe {
            let string = (self.PyObject_GetAttrString)(object, attribute.as_ptr());
            let text = if string.is_null() { ptr::null() } else { (self.PyUnicode_AsUTF8)(string) };
            let text = if text.is_null() { b"?" } else { CStr::from_ptr(text).to_bytes() }.to_vec();
            (self.PyErr_Clear)();
            (self.Py_DecRef)(string);
            text
        }
    }
}
