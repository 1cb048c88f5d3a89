//! Sharing between two real processes.

use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Resource, Rlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};
use ur_context::{Error, ErrorKind, IpcExport, IpcMemory, MemoryKind, Place};
use zectx_testkit::drivers::ObjectKind;
use zectx_testkit::{SoftOptions, TestBed};

use crate::siblings::{self, Link};
use crate::{Block, KIB, MIB, fill, holds};

fn soft() -> TestBed {
    TestBed::soft(SoftOptions::new())
}

/// Fills a block with `byte` and sends it. The export comes first, so that it ends first.
fn offer(bed: &TestBed, link: &Link, block: Block, size: usize, byte: u8) -> (IpcExport, Block) {
    fill(bed.context(), bed.device(), block.start, size, byte);
    let export = block.export();
    export.send(&link.0).unwrap();
    (export, block)
}

fn accept(bed: &TestBed, link: &Link) -> IpcMemory {
    bed.context().receive_ipc(bed.device(), &link.0).unwrap()
}

fn shows(bed: &TestBed, memory: &IpcMemory, byte: u8) -> bool {
    holds(bed.context(), bed.device(), memory.as_ptr(), memory.size(), byte)
}

fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// The limit also covers descriptors in transit, once this thread has no privilege.
fn limit_descriptors(limit: u64) {
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .unwrap();
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
}

/// Makes this thread's `pidfd_getfd` fail with "not permitted", and its attempts to allow tracing fatal.
fn forbid_taking_descriptors() {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0);
    let skip_unless = |value, steps| step(libc::BPF_JMP | libc::BPF_JEQ, value, steps);
    let verdict = |action| step(libc::BPF_RET, action, 0);
    let (call_number, first_argument) = (0, 16);
    let mut filter = [
        load(call_number),
        skip_unless(libc::SYS_pidfd_getfd as u32, 1),
        verdict(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        skip_unless(libc::SYS_prctl as u32, 3),
        load(first_argument),
        skip_unless(libc::PR_SET_PTRACER as u32, 1),
        verdict(libc::SECCOMP_RET_TRAP),
        verdict(libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: The program is valid for the call, and the kernel copies it.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    assert_eq!(status, 0, "{}", io::Error::last_os_error());
}

fn bed_that_may_take_no_descriptor() -> TestBed {
    let bed = TestBed::new();
    // Intel's driver itself allows tracing whenever it makes a context.
    bed.context();
    forbid_taking_descriptors();
    bed
}

#[test]
fn a_block_is_shared_both_ways_over_a_socket_without_permission_to_trace() {
    siblings::run(
        |link| {
            let bed = bed_that_may_take_no_descriptor();
            let _neighbour = Block::new(bed.context(), Place::Device(bed.device()), MIB);
            let block = Block::new(bed.context(), Place::Device(bed.device()), MIB);
            link.write_handle(block.export().handle());
            let (_export, block) = offer(&bed, &link, block, MIB, 0x5a);
            link.wait();
            assert!(holds(bed.context(), bed.device(), block.start, MIB, 0xa5));
        },
        |link| {
            let bed = bed_that_may_take_no_descriptor();
            let refused = bed.context().open_ipc(bed.device(), &link.read_handle()).unwrap_err();
            assert!(refused.to_string().contains("Unix socket"), "{refused}");

            let memory = accept(&bed, &link);
            assert!(memory.size() == MIB && shows(&bed, &memory, 0x5a));
            fill(bed.context(), bed.device(), memory.as_ptr(), MIB, 0xa5);
            drop(memory);
            bed.context().trim(0).unwrap();
            link.signal();
        },
    );
}

#[test]
fn a_handle_opens_from_its_bytes_exactly_where_the_system_lets_a_descriptor_be_taken() {
    siblings::run(
        |link| {
            // Without Yama the call fails, and is not needed.
            let _ = rustix::process::set_ptracer(rustix::process::PTracer::Any);
            let bed = TestBed::new();
            let block = Block::new(bed.context(), Place::Device(bed.device()), KIB);
            fill(bed.context(), bed.device(), block.start, KIB, 7);
            let export = block.export();
            link.write_handle(export.handle());
            link.wait();
        },
        |link| {
            let (bed, handle) = (TestBed::new(), link.read_handle());
            let exporter = Pid::from_raw(bytemuck::pod_read_unaligned(&handle.to_bytes()[..4])).unwrap();
            let allowed = rustix::process::pidfd_open(exporter, PidfdFlags::empty())
                .and_then(|exporter| rustix::process::pidfd_getfd(exporter, 0, PidfdGetfdFlags::empty()));
            // Twice, since opening must leave the caller's handle as it was.
            for _ in 0..2 {
                match (bed.context().open_ipc(bed.device(), &handle), &allowed) {
                    (Ok(memory), Ok(_)) => assert!(shows(&bed, &memory, 7)),
                    (Err(Error::System { errno, .. }), Err(refusal)) => assert_eq!(errno, refusal.raw_os_error()),
                    mismatch => panic!("{mismatch:?}"),
                }
                bed.context().trim(0).unwrap();
            }
            link.signal();
        },
    );
}

/// Moves no data, so it also runs on Intel's simulated driver, whose descriptor for every export is standard input.
#[test]
fn sharing_closes_no_descriptor_that_it_does_not_own() {
    let standard_input_is_open =
        || fs::read_link("/proc/self/fd/0").is_ok_and(|file| file.to_string_lossy().contains("socket"));
    siblings::run(
        |link| {
            let bed = TestBed::new();
            let block = Block::new(bed.context(), Place::Device(bed.device()), KIB);
            let export = block.export();
            export.send(&link.0).unwrap();
            link.wait();
            drop((export, block, bed));
            assert!(standard_input_is_open());
        },
        |link| {
            let bed = TestBed::new();
            // The simulation's mapping is a dummy that is too small for the block, so it is closed again at once.
            let opened = bed.context().receive_ipc(bed.device(), &link.0).map(drop).map_err(|error| error.to_string());
            assert!(opened.as_ref().err().is_none_or(|error| error.contains("smaller")), "{opened:?}");
            drop(bed);
            link.signal();
            assert!(standard_input_is_open());
        },
    );
}

#[test]
fn host_memory_is_shared_too() {
    siblings::run(
        |link| {
            let bed = TestBed::controlled();
            let _offered = offer(&bed, &link, Block::new(bed.context(), Place::Host, KIB), KIB, 9);
            link.wait();
        },
        |link| {
            let bed = TestBed::controlled();
            let memory = accept(&bed, &link);
            // SAFETY: This is host memory of that size, which the exporter no longer writes.
            assert_eq!(unsafe { std::slice::from_raw_parts(memory.as_ptr(), KIB) }, [9; KIB]);
            assert_eq!(bed.context().block_info(memory.as_ptr()).unwrap().kind, MemoryKind::Host);
            link.signal();
        },
    );
}

#[test]
fn sharing_many_pooled_blocks_does_not_use_up_descriptors() {
    const ROUNDS: u8 = 50;
    const BLOCKS: u8 = 200;
    let within_limit = |bed: &TestBed, rounds: &dyn Fn()| {
        limit_descriptors(64);
        let before = (open_descriptors(), bed.context().reserved_bytes());
        rounds();
        bed.context().trim(0).unwrap();
        assert_eq!((open_descriptors(), bed.context().reserved_bytes()), before);
    };
    siblings::run(
        |link| {
            let bed = soft();
            let block = || Block::new(bed.context(), Place::Device(bed.device()), 4 * KIB);
            within_limit(&bed, &|| {
                for round in 0..ROUNDS {
                    let _offered: Vec<_> =
                        (0..BLOCKS).map(|n| offer(&bed, &link, block(), 4 * KIB, n + round)).collect();
                    link.wait();
                }
            });
            assert_eq!(bed.monitor().calls_to("zeMemGetIpcHandle"), u64::from(ROUNDS));
        },
        |link| {
            let bed = soft();
            within_limit(&bed, &|| {
                for round in 0..ROUNDS {
                    let opened: Vec<_> = (0..BLOCKS).map(|_| accept(&bed, &link)).collect();
                    assert!((0..).zip(opened).all(|(n, memory): (u8, _)| shows(&bed, &memory, n + round)));
                    link.signal();
                }
            });
            assert_eq!(bed.monitor().calls_to("zeMemOpenIpcHandle"), 1);
        },
    );
}

#[test]
fn the_cache_closes_no_mapping_in_use_and_never_shows_a_freed_allocation() {
    siblings::run(
        |link| {
            let bed = soft();
            let block = || Block::exclusive(bed.context(), Place::Device(bed.device()), 64 * KIB);
            let mut offered: Vec<_> = (0..20).map(|n| offer(&bed, &link, block(), 64 * KIB, n)).collect();
            offered[0].0.send(&link.0).unwrap();
            link.wait();

            let address = offered.remove(0).1.start;
            bed.context().trim(0).unwrap();
            let replacement = offer(&bed, &link, block(), 64 * KIB, 99);
            assert_eq!(replacement.1.start, address);
            link.wait();
        },
        |link| {
            let bed = soft().configure(|config| config.with_ipc_cache(16));
            let mappings = || bed.monitor().live(ObjectKind::IpcMapping);
            let opened: Vec<_> = (0..20).map(|_| accept(&bed, &link)).collect();
            assert_eq!(accept(&bed, &link).as_ptr(), opened[0].as_ptr());
            assert!((0..).zip(&opened).all(|(n, memory)| shows(&bed, memory, n)));
            // The first is closed last, so that it is surely cached.
            opened.into_iter().rev().for_each(drop);
            assert_eq!(mappings(), 16);
            link.signal();

            let replacement = accept(&bed, &link);
            assert!(shows(&bed, &replacement, 99));
            assert_eq!(mappings(), 16, "the stale mapping makes way");
            link.signal();
        },
    );
}

#[test]
fn an_idle_mapping_is_closed_with_no_further_call() {
    siblings::run(
        |link| {
            let bed = soft();
            let _offered = offer(&bed, &link, Block::new(bed.context(), Place::Device(bed.device()), KIB), KIB, 1);
            link.wait();
        },
        |link| {
            let bed = soft().configure(|config| config.with_decay(Duration::from_millis(1)));
            drop(accept(&bed, &link));
            let deadline = Instant::now() + Duration::from_secs(60);
            while bed.monitor().live(ObjectKind::IpcMapping) > 0 {
                assert!(Instant::now() < deadline, "the mapping stayed");
                thread::sleep(Duration::from_millis(1));
            }
            link.signal();
        },
    );
}

#[test]
fn a_receiver_with_no_room_for_a_descriptor_says_so_and_stays_in_step() {
    siblings::run(
        |link| {
            let bed = soft();
            let offered = offer(&bed, &link, Block::new(bed.context(), Place::Device(bed.device()), KIB), KIB, 3);
            offered.0.send(&link.0).unwrap();
            link.wait();
        },
        |link| {
            let bed = soft();
            let context = bed.context();
            limit_descriptors(32);
            let hoard: Vec<_> = std::iter::from_fn(|| link.0.try_clone().ok()).collect();
            assert_eq!(context.receive_ipc(bed.device(), &link.0).unwrap_err().kind(), ErrorKind::OutOfHostMemory);
            drop(hoard);
            assert!(shows(&bed, &accept(&bed, &link), 3));
            link.signal();
        },
    );
}
