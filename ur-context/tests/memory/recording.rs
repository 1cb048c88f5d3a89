//! Recording allocations to a file.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, thread};

use ur_context::{Context, Place, Queue, QueueOptions, TraceDetail};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::processes::succeeds_in_a_child;
use crate::{GIB, MIB, allocate, cycle, free, try_allocate, try_free};

fn recording_to(path: &Path) -> TestBed {
    TestBed::soft(SoftOptions::new()).configure(|config| config.with_trace_file(Some(path.into())).with_budget(GIB))
}

#[test]
fn the_file_is_complete_before_anything_is_released() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("trace.csv");
    fs::write(&path, "an older run's rows\n".repeat(100)).unwrap();
    let bed = recording_to(&path);
    let (context, place) = (bed.context(), Place::Device(bed.device()));

    let (first, second) = (allocate(context, place, 100), allocate(context, Place::Host, 2 * MIB));
    free(context, first);
    assert!(try_free(context, first).is_err() && try_allocate(context, place, 2 * GIB).is_err());

    let expected = format!(
        "Action,Pointer,Size,Place\n\
         allocate,{first:#x},100,device:0\n\
         allocate,{second:#x},2097152,host\n\
         free,{first:#x},100,device:0\n\
         allocate failure,0x0,2147483648,device:0\n"
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), expected);
}

#[test]
fn threads_and_contexts_never_show_an_address_live_twice() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("trace.csv");
    let bed = recording_to(&path);
    for _ in 0..2 {
        let context = bed.new_context(bed.devices());
        let work = || (0..100).for_each(|_| cycle(&context, Place::Host, &[100, 2 * MIB]));
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
        allocate(&context, Place::Host, 2 * MIB);
    }

    let (text, mut live) = (fs::read_to_string(&path).unwrap(), HashSet::new());
    for row in text.lines().skip(1) {
        let fields: Vec<_> = row.split(',').collect();
        assert!(if fields[0] == "allocate" { live.insert(fields[1]) } else { live.remove(fields[1]) }, "{row}");
    }
    assert_eq!((text.lines().count(), live.len()), (1 + 2 * (4 * 100 * 4 + 2), 0));
}

#[test]
fn a_second_process_records_beside_the_first() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("trace.csv");
    let bed = recording_to(&path);
    allocate(bed.context(), Place::Host, 111);

    assert!(succeeds_in_a_child(|| cycle(recording_to(&path).context(), Place::Host, &[222])));

    let read = |entry: std::io::Result<fs::DirEntry>| fs::read_to_string(entry.unwrap().path()).unwrap();
    let files: Vec<_> = fs::read_dir(&directory).unwrap().map(read).collect();
    let count = |size| files.iter().filter(|text| text.contains(size)).count();
    assert_eq!((files.len(), count(",111,"), count(",222,")), (2, 1, 1));
}

#[test]
fn a_file_that_cannot_be_written_fails_the_contexts_creation() {
    let (bed, directory) = (TestBed::new(), tempfile::tempdir().unwrap());
    let config = bed.config().with_trace_file(Some(directory.path().join("missing/trace.csv")));

    let error = Context::with_config(bed.devices(), config).unwrap_err().to_string();

    assert!(error.contains("ZECTX_TRACE") && error.contains("missing/trace.csv"), "{error}");
}

#[test]
fn a_detailed_trace_has_times_threads_queues_stacks_segments_labels_and_leaks() -> ur_context::Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let bed =
        recording_to(&directory.path().join("{pid}.csv")).configure(|it| it.with_trace_detail(TraceDetail::Stacks));
    let (context, place) = (bed.new_context(bed.devices()), Place::Device(bed.device()));
    let queue = Queue::new(&context, bed.device(), &QueueOptions::new())?;
    let queue_id = queue.id().to_string();

    let twins: Vec<_> = (0..2).map(|_| allocate(&context, place, 100)).collect();
    let ordered = queue.allocate(place, 200, 0)?.as_ptr();
    context.label(ordered, "=1+1, \"é\"\n");
    // SAFETY: Nothing uses the block.
    unsafe { queue.free(ordered) }?;
    free(&context, twins[0]);
    drop((queue, context));

    let text = fs::read_to_string(directory.path().join(format!("{}.csv", std::process::id()))).unwrap();
    let rows: Vec<Vec<_>> =
        text.lines().filter(|line| !line.starts_with('#')).map(|row| row.split(',').collect()).collect();
    let column = |index: usize| rows[1..].iter().map(|row| row[index]).collect::<Vec<_>>();
    assert_eq!(rows[0][4..], ["Nanoseconds", "Thread", "Queue", "Stack"]);
    assert!(column(4).iter().map(|time| time.parse::<u64>().unwrap()).is_sorted());
    assert_eq!(column(5), [&rustix::thread::gettid().as_raw_pid().to_string(); 6]);
    assert_eq!(column(6), ["", "", &queue_id, &queue_id, "", ""]);
    assert_eq!(column(7), ["1", "1", "2", "", "", ""]);
    let program = std::path::PathBuf::from(std::env::args_os().next().unwrap());
    let program = program.file_name().unwrap().to_str().unwrap();
    assert!(text.lines().any(|line| line.starts_with("# module 1 ") && line.ends_with(program)), "{text}");
    let label = format!("# label {ordered:?} %3D1%2B1%2C%20%22%C3%A9%22%0A\n");
    for note in ["# stack 2 1+0x", "# segment 0x", "# release 0x", &label, &format!("# left {:#x}\nfree,", twins[1])] {
        assert_eq!(text.matches(note).count(), 1, "{note} in {text}");
    }
    Ok(())
}
