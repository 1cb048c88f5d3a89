//! What a program that prints the library's messages shows its user.

use std::{env, fs};

use ur_context::{Context, Place, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::process::{errors_of, file_in, folder};

const MIB: usize = 1 << 20;

fn small_device() -> TestBed {
    assert!(ur_context::print_messages(|_, _| ()));
    TestBed::soft(SoftOptions::new().capacity(1 << 30)).configure(|config| config.with_vars(env::vars_os()).unwrap())
}

/// Fails to allocate so many times, and then leaks a block.
fn run_out(times: usize) -> Result<()> {
    let bed = small_device();
    let place = Place::Device(bed.device());
    bed.context().allocate(place, 100, 0)?;
    (0..times).for_each(|_| assert!(bed.context().allocate(place, 2048 * MIB, 0).is_err()));
    Ok(())
}

#[test]
fn a_report_says_where_the_memory_is_and_who_holds_it() {
    let errors = errors_of(&[], || {
        let bed = small_device();
        let (place, other) = (Place::Device(bed.device()), bed.new_context(bed.devices()));
        other.allocate(place, 64 * MIB, 0)?;
        for size in [200 * MIB, 200 * MIB, 300 * MIB, 1000, 1000] {
            bed.context().allocate(place, size, 0)?;
        }
        assert!(bed.context().allocate(place, 512 * MIB, 0).is_err());
        Ok(())
    });

    assert!(
        errors.starts_with("zectx: 512.0 MiB (536870912 bytes) requested, but out of device memory on device 0, "),
        "{errors}"
    );
    let holders = "400.0 MiB in 2 blocks of 209715200 bytes\n     300.0 MiB in 1 block of 314572800 bytes\n       2.0 KiB in 2 blocks of up to";
    for part in
        ["700.0 MiB live, 0 B waiting", "64.0 MiB in other contexts, 0 B in other processes", holders, "ZECTX_TRACE="]
    {
        assert!(errors.contains(part), "{part} is not in {errors}");
    }
}

#[test]
fn a_report_names_labels_and_the_setting_that_would_help() {
    let folder = folder();
    let errors = errors_of(&[("ZECTX_BUDGET", "100M"), ("ZECTX_TRACE", &file_in(&folder, "trace.csv"))], || {
        let bed = small_device();
        let place = Place::Device(bed.device());
        let block = bed.context().allocate(place, 80 * MIB, 0)?;
        bed.context().label(block.as_ptr().wrapping_add(5), "weights\x1b[0m");
        assert!(bed.context().allocate(place, 40 * MIB, 0).is_err());
        Ok(())
    });

    assert!(errors.contains(r#"80.0 MiB in 1 block labelled "weights\u{1b}[0m""#), "{errors}");
    assert!(errors.contains("ZECTX_BUDGET allows 100.0 MiB"), "{errors}");
}

#[test]
fn a_message_that_repeats_is_limited_and_hides_no_other() {
    let errors = errors_of(&[], || run_out(100));

    assert!((5..10).contains(&errors.matches("requested, but out of").count()), "{errors}");
    assert!(errors.contains("zectx: warning: blocks were never freed"), "{errors}");
}

#[test]
fn the_level_chooses_the_messages() {
    for (level, expected) in [(" Off ", [false; 3]), ("error", [true, false, false]), ("DEBUG", [true; 3])] {
        let errors = errors_of(&[("ZECTX_LOG", level), ("UR_LOG_LEVEL_ZERO", "level:warning")], || run_out(1));

        assert_eq!(
            ["out of device memory", "zectx: warning:", "zectx: debug:"].map(|part| errors.contains(part)),
            expected,
            "{errors}"
        );
    }
    let errors = errors_of(&[("ZECTX_LOG", "loud")], || run_out(1));
    assert!(errors.contains("\"loud\" in ZECTX_LOG is ignored") && errors.contains("out of device memory"), "{errors}");
}

#[test]
fn the_unified_runtimes_variable_chooses_the_level_and_the_file() {
    let folder = folder();
    let file = file_in(&folder, "log");

    let errors =
        errors_of(&[("UR_LOG_LEVEL_ZERO", &format!("level:error;flush:info;output:file,{file}"))], || run_out(1));

    let log = fs::read_to_string(file).unwrap();
    assert!(errors.is_empty() && log.starts_with("zectx: 2.0 GiB") && !log.contains("warning"), "{errors}{log}");
}

#[test]
fn a_file_that_cannot_be_recorded_to_is_named() {
    for variable in ["ZECTX_TRACE", "ZECTX_TIMELINE"] {
        let errors = errors_of(&[(variable, "/nonexistent/file")], || {
            assert!(Context::new(small_device().devices()).is_err());
            Ok(())
        });

        assert!(
            errors.starts_with("zectx: ") && errors.contains(&format!("/nonexistent/file ({variable})")),
            "{errors}"
        );
    }
}
