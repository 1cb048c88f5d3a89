//! Walks this thread's stack with `framehop`, which remembers the rule for each return address.
//!
//! The C library's unwinder interprets each frame's tables anew, and takes ten times as long. But it knows every register,
//! whereas `framehop` guesses at a frame that needs more than two. So a walk through a new address is compared with the C
//! library's, and gives nothing if they differ. Nor does one on a fibre or through generated code.

use std::arch::asm;
use std::cell::RefCell;
use std::collections::HashSet;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::{ptr, slice};

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use libc::dl_phdr_info;

use super::libraries::{self, segments};
use super::stacks::{MOST_FRAMES, from_c_library};

/// A walk needs less of the stack than this, even in a debug build.
const ROOM_TO_WALK: u64 = 128 << 10;
/// The main thread's stack counts as no larger. Without a limit it would reach to the heap, where fibres have theirs.
const LARGEST_STACK: usize = 64 << 20;

thread_local! {
    static STACK: Range<u64> = this_threads_stack();
    static WALKER: RefCell<Option<Walker>> = const { RefCell::new(None) };
}

struct Walker {
    /// It borrows the tables of libraries, and so is used only while no library has been unloaded since `unloads`.
    unwinder: UnwinderX86_64<&'static [u8]>,
    unloads: u64,
    /// The code that it has tables for.
    code: Vec<Range<u64>>,
    rules: CacheX86_64,
    /// The return addresses of walks that the C library has confirmed.
    trusted: HashSet<usize>,
}

/// As [`from_c_library`].
#[inline(never)]
pub(super) fn return_addresses() -> Option<Vec<usize>> {
    let (instruction, stack, frame);
    // SAFETY: It only reads registers.
    unsafe {
        asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") instruction, out("rcx") stack, out("rdx") frame,
            options(nomem, nostack, preserves_flags));
    }
    let in_use = STACK.with(|all| (all.start + ROOM_TO_WALK..all.end).contains(&stack).then_some(stack..all.end))?;
    let mut addresses = Vec::with_capacity(MOST_FRAMES);
    let walk = |walker: &RefCell<Option<Walker>>| {
        let mut walker = walker.try_borrow_mut().ok()?;
        // No library is unloaded during a visit, even to another.
        libraries::find(|first| {
            walker.take_if(|walker| walker.unloads != first.dlpi_subs);
            let walker = walker.get_or_insert_with(|| Walker::new(first.dlpi_subs));
            Some(walker.walk(UnwindRegsX86_64::new(instruction, stack, frame), &in_use, &mut addresses))
        })??;
        // Nothing is unwound from the last address of a stack that is cut short.
        let (trusted, mut unwound) = (&walker.as_ref()?.trusted, addresses.iter().take(MOST_FRAMES - 1));
        Some(unwound.all(|address| trusted.contains(address)))
    };
    // The walk reads this frame, which the use of `addresses` keeps until then.
    if !WALKER.try_with(walk).ok()?? {
        let theirs = from_c_library();
        let from_caller = &theirs[theirs.iter().position(|address| Some(address) == addresses.first())?..];
        let agrees =
            if theirs.len() == MOST_FRAMES { addresses.starts_with(from_caller) } else { addresses == from_caller };
        if !agrees {
            return None;
        }
        WALKER.with_borrow_mut(|walker| walker.iter_mut().for_each(|walker| walker.trusted.extend(from_caller)));
    }
    Some(addresses)
}

impl Walker {
    fn new(unloads: u64) -> Self {
        let (unwinder, rules) = (UnwinderX86_64::new(), CacheX86_64::new());
        Self { unwinder, unloads, code: Vec::new(), rules, trusted: HashSet::new() }
    }

    /// `in_use` is the live part of this thread's stack.
    fn walk(&mut self, mut registers: UnwindRegsX86_64, in_use: &Range<u64>, addresses: &mut Vec<usize>) -> Option<()> {
        let mut read = |address: u64| match in_use.contains(&address) && address.is_multiple_of(8) {
            // SAFETY: The word lies in the live part of this thread's stack.
            true => Ok(unsafe { ptr::with_exposed_provenance::<u64>(address as usize).read_volatile() }),
            false => Err(()),
        };
        let mut at = FrameAddress::InstructionPointer(registers.ip());
        while addresses.len() < MOST_FRAMES {
            self.load_tables_for(at.address_for_lookup())?;
            let Some(caller) = self.unwinder.unwind_frame(at, &mut registers, &mut self.rules, &mut read).ok()? else {
                break;
            };
            addresses.push(caller as usize);
            at = FrameAddress::from_return_address(caller)?;
        }
        Some(())
    }

    fn load_tables_for(&mut self, address: u64) -> Option<()> {
        if !self.code.iter().any(|code| code.contains(&address)) {
            let (code, tables) = libraries::find(|library| {
                let code = segments(library, libc::PT_LOAD).find(|segment| segment.contains(&address))?;
                let module = |tables| Module::new(String::new(), code.clone(), library.dlpi_addr, tables);
                Some((code.clone(), tables_of(library).map(module)))
            })?;
            self.unwinder.add_module(tables?);
            self.code.push(code);
        }
        Some(())
    }
}

/// A library's unwinding tables, which last until it is unloaded.
fn tables_of(library: &dl_phdr_info) -> Option<ExplicitModuleSectionInfo<&'static [u8]>> {
    // SAFETY: Each range below is of a loaded segment, from the tables on, which nothing writes to.
    let bytes = |range: &Range<u64>| unsafe {
        slice::from_raw_parts(ptr::with_exposed_provenance(range.start as usize), (range.end - range.start) as usize)
    };
    let index = segments(library, libc::PT_GNU_EH_FRAME).next()?;
    // The index starts with its version, and linkers give the tables' place as 32 signed bits from that very field.
    let &[1, 0x1b, _, _, a, b, c, d, ..] = bytes(&index) else { return None };
    let start = (index.start + 4).wrapping_add_signed(i32::from_ne_bytes([a, b, c, d]).into());
    let frames = start..segments(library, libc::PT_LOAD).find(|segment| segment.contains(&start))?.end;
    let in_file = |range: &Range<u64>| range.start - library.dlpi_addr..range.end - library.dlpi_addr;
    Some(ExplicitModuleSectionInfo {
        eh_frame_hdr_svma: Some(in_file(&index)),
        eh_frame_hdr: Some(bytes(&index)),
        eh_frame_svma: Some(in_file(&frames)),
        eh_frame: Some(bytes(&frames)),
        ..Default::default()
    })
}

/// It is empty if the C library will not say.
fn this_threads_stack() -> Range<u64> {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: The attributes are read and destroyed only once they have been filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    let end = start.addr() + size;
    (end - size.min(LARGEST_STACK)) as u64..end as u64
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::sync::Mutex;

    use super::libraries::tests::TURN;
    use super::*;

    /// Our walk and the C library's, from the caller of this function on.
    type Walks = (Option<Vec<usize>>, Vec<usize>);

    #[inline(never)]
    fn walks_below(frames: usize) -> Walks {
        if frames > 0 {
            return black_box(walks_below(black_box(frames - 1)));
        }
        let (ours, theirs) = (return_addresses(), from_c_library());
        // The address sanitizer puts a frame of its own before the C library's, which may push the last one out.
        let skipped = ours.as_ref().and_then(|ours| theirs.iter().position(|&it| it == ours[1])).unwrap_or(1);
        (ours.map(|ours| ours.into_iter().skip(1).take(MOST_FRAMES - skipped).collect()), theirs[skipped..].to_vec())
    }

    #[test]
    fn a_walk_agrees_with_the_c_librarys_at_any_depth() {
        let _turn = TURN.lock();
        for frames in [0, 1, 20, 2 * MOST_FRAMES, 0] {
            let (ours, theirs) = walks_below(frames);
            assert!(theirs.len() > frames.min(MOST_FRAMES - 3));
            assert_eq!(ours, Some(theirs), "{frames} frames down");
        }
    }

    #[test]
    fn a_walk_passes_through_another_library() {
        let _turn = TURN.lock();
        let (ours, theirs) = libraries::find(|_| Some(walks_below(1))).unwrap();
        assert_eq!(ours, Some(theirs));
    }

    /// Calls a function from a frame that only `rbx` leads out of, with a frame pointer that ends the stack.
    #[unsafe(naked)]
    extern "C" fn call_from_unusual_frame(function: extern "C" fn(&mut Option<Walks>), found: &mut Option<Walks>) {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16",
            "push rbp; .cfi_def_cfa_offset 24; .cfi_offset rbp, -24",
            "mov rbx, rsp; .cfi_def_cfa_register rbx",
            "and rsp, -64; xor ebp, ebp; mov rax, rdi; mov rdi, rsi; call rax",
            "mov rsp, rbx; pop rbp; pop rbx; ret",
            ".cfi_endproc",
        )
    }

    #[test]
    fn a_walk_that_had_to_guess_gives_nothing() {
        extern "C" fn walk(found: &mut Option<Walks>) {
            *found = Some(walks_below(1));
        }
        for _ in 0..2 {
            let mut found = None;
            call_from_unusual_frame(walk, &mut found);
            let (ours, theirs) = found.unwrap();
            assert!(ours.is_none() && theirs.len() > 5, "{ours:?}, {theirs:?}");
        }
    }

    #[test]
    fn a_fibres_stack_is_not_walked() {
        static FOUND: Mutex<Option<Walks>> = Mutex::new(None);
        extern "C" fn fibre() {
            *FOUND.lock().unwrap() = Some(walks_below(3));
        }
        let mut stack = vec![0u8; 1 << 20];
        // SAFETY: Both contexts and the stack outlive the fibre, which returns to this thread's context.
        unsafe {
            let (mut thread, mut other) = (std::mem::zeroed(), std::mem::zeroed::<libc::ucontext_t>());
            assert_eq!(libc::getcontext(&mut other), 0);
            (other.uc_stack.ss_sp, other.uc_stack.ss_size) = (stack.as_mut_ptr().cast(), stack.len());
            other.uc_link = &raw mut thread;
            libc::makecontext(&mut other, fibre, 0);
            assert_eq!(libc::swapcontext(&raw mut thread, &other), 0);
        }
        let (ours, theirs) = FOUND.lock().unwrap().take().unwrap();
        assert!(ours.is_none() && theirs.len() > 3, "{ours:?}, {theirs:?}");
    }
}
