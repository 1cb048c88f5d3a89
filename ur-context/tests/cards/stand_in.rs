//! The driver's plain properties give a version that never changes, and count the EUs of a cut-down chip too high.
//! These tests compare what zectx reports with what the launcher has installed and the stand-in plays.

use std::env;

use zectx_testkit::TestBed;

#[test]
#[ignore = "needs tools/with-stand-in-gpu, with ZECTX_TEST_DRIVER=system"]
fn the_release_has_the_build_number_of_the_installed_package() {
    let package = env::var("STAND_IN_GPU_RELEASE").unwrap();
    let build: u32 = package.split('.').nth(2).unwrap().parse().unwrap();

    let (major, minor, found) = TestBed::new().platform().native().release().numbers();

    assert!((major, minor) > (1, 3), "{major}.{minor} is the version that every release reports");
    assert_eq!(found, build);
}

#[test]
#[ignore = "needs tools/with-stand-in-gpu, with ZECTX_TEST_DRIVER=system"]
fn the_count_of_eus_is_the_cards() {
    let (bed, row) = (TestBed::new(), env::var("STAND_IN_GPU_CARD").unwrap());
    let column = |index| row.split_whitespace().nth(index).unwrap().parse::<u32>().unwrap();
    let (cores, eus_per_core) = (column(7), column(8));

    let tiles = bed.device().sub_devices().len().max(1) as u32;

    assert_eq!(bed.device().native().eu_count().unwrap(), tiles * cores * eus_per_core);
}
