//! A new `Buffer` whose first use is a command of the raw layer. Its zeros come before that command, or not at all.

use ur_context::level_zero::sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
use ur_context::{Arg, Buffer, Command, Launch, Place, Queue, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{kernel, modes, queue_on};

/// Runs `test` for each kind of queue and of memory, with a new buffer of four words in a block that held nines.
fn with_each_fresh_buffer(test: impl Fn(&TestBed, &Queue, Buffer<u32>) -> Result<()>) -> Result<()> {
    for options in modes() {
        let bed = TestBed::soft(SoftOptions::new());
        let queue = queue_on(&bed, 0, options)?;
        for place in [Place::Device(bed.device()), Place::Shared(bed.device()), Place::Host] {
            println!("{:?} memory, {options:?}", place.kind());
            queue.fill(&mut Buffer::new(bed.context(), place, 4)?, 9_u32)?;
            queue.finish()?;
            test(&bed, &queue, Buffer::new(bed.context(), place, 4)?)?;
        }
    }
    Ok(())
}

#[test]
fn a_kernels_output_is_read_back() -> Result<()> {
    with_each_fresh_buffer(|bed, queue, mut output| {
        let (store, args) = (kernel(bed, "store")?, [Arg::write(&mut output), Arg::value(&7_u32)]);
        // SAFETY: The kernel writes one word for each work-item.
        unsafe { queue.submit_with_event(Command::Launch(&Launch::new(&store, [4, 1, 1], &args)), &[]) }?.wait()?;

        assert_eq!(queue.read_to_vec(&output)?, [7; 4]);
        Ok(())
    })
}

#[test]
fn what_a_kernel_without_an_event_reads_or_leaves_alone_is_zero() -> Result<()> {
    with_each_fresh_buffer(|bed, queue, mut data| {
        let (add_one, args) = (kernel(bed, "add_one")?, [Arg::write(&mut data)]);
        // SAFETY: The kernel changes one word for each work-item.
        unsafe { queue.submit(Command::Launch(&Launch::new(&add_one, [2, 1, 1], &args)), &[]) }?;
        queue.finish()?;

        if data.device().is_none() {
            assert_eq!(data.host_view()?, [1, 1, 0, 0]);
        }
        assert_eq!(queue.read_to_vec(&data)?, [1, 1, 0, 0]);
        Ok(())
    })
}

#[test]
fn a_kernels_input_is_zero() -> Result<()> {
    with_each_fresh_buffer(|bed, queue, input| {
        let (mix, mut output) = (kernel(bed, "mix")?, Buffer::new(bed.context(), Place::Host, 4)?);
        output.host_view()?.fill(0_u32);
        let args = [Arg::write(&mut output), Arg::read(&input), Arg::value(&5_u32)];
        // SAFETY: The kernel adds one word of the input, and the value, to each word of the output.
        unsafe { queue.submit_with_event(Command::Launch(&Launch::new(&mix, [4, 1, 1], &args)), &[]) }?.wait()?;

        assert_eq!(output.host_view()?, [5; 4]);
        Ok(())
    })
}

#[test]
fn what_was_written_through_its_address_is_read_back() -> Result<()> {
    with_each_fresh_buffer(|bed, queue, output| {
        let (store, args) = (kernel(bed, "store")?, [Arg::Pointer(output.as_ptr().cast()), Arg::value(&7_u32)]);
        // SAFETY: The kernel writes one word for each work-item, and the buffer outlives the wait.
        unsafe { queue.submit_with_event(Command::Launch(&Launch::new(&store, [2, 1, 1], &args)), &[]) }?.wait()?;

        assert_eq!(queue.read_to_vec(&output)?, [7, 7, 0, 0]);
        Ok(())
    })
}

#[test]
fn a_write_in_pieces_needs_no_zeros_unless_it_fails_part_way() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, ones) = (queue_on(&bed, 0, modes()[0])?, vec![1_u8; (2 << 20) + 1]);
    let new = || Buffer::new(bed.context(), Place::Device(bed.device()), ones.len());

    let mut whole = new()?;
    queue.write(&mut whole, &ones)?;
    assert!(queue.read_to_vec(&whole)? == ones);
    assert_eq!(bed.monitor().calls_to("zeCommandListAppendMemoryFill"), 0);

    drop(whole);
    let mut cut = new()?;
    bed.monitor().fail_call("zeCommandListAppendMemoryCopy", 2, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    queue.write(&mut cut, &ones).unwrap_err();
    assert!(queue.read_to_vec(&cut)?.iter().all(|&byte| byte == 0));
    Ok(())
}

#[test]
fn a_graph_that_overwrites_a_buffer_first_needs_no_zeros() -> Result<()> {
    with_each_fresh_buffer(|bed, queue, mut output| {
        let mut graph = queue.capture(|queue| queue.fill(&mut output, 7))?;
        let fills = bed.monitor().calls_to("zeCommandListAppendMemoryFill");

        graph.replay(queue)?;

        assert_eq!(bed.monitor().calls_to("zeCommandListAppendMemoryFill"), fills);
        assert_eq!(queue.read_to_vec(&output)?, [7; 4]);
        Ok(())
    })
}
