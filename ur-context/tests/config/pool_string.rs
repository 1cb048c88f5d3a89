use proptest::prelude::*;
use ur_context::MemoryKind::{self, Device, Host, Shared, SharedReadOnly};
use ur_context::{Config, Error, Place};
use zectx_testkit::{SoftOptions, TestBed};

use crate::{refusal, setting, with};

const NAME: &str = "UR_L0_USM_ALLOCATOR";
const KINDS: [MemoryKind; 4] = [Host, Device, Shared, SharedReadOnly];
const K: usize = 1 << 10;
const M: usize = 1 << 20;

fn for_every_kind(change: impl Fn(Config, MemoryKind) -> Config) -> Config {
    KINDS.into_iter().fold(Config::default(), change)
}

#[test]
fn empty_fields_keep_the_defaults() {
    for text in ["", "1", ";;", "1;;", "device:", ";;,,", "1;unlimited;unlimited,4,0"] {
        assert_eq!(with(NAME, text), Config::default(), "{text}");
    }
}

#[test]
fn each_field_sets_what_it_names() {
    let small = |config: Config, kind| config.with_max_poolable(kind, M).with_slab_min(kind, 64 * K);
    let unpooled = Config::default().with_max_poolable(Shared, 0).with_capacity(Shared, 0).with_slab_min(Shared, 2 * M);
    let cases = [
        ("0", Config::default().with_pooling(false)),
        (
            "1;32M;host:1M,4,64K;device:1M,4,64K;shared:0,0,2M",
            small(small(unpooled, Host), Device).with_idle_limit(32 * M),
        ),
        (";;8m,2", for_every_kind(|config, kind| config.with_max_poolable(kind, 8 * M).with_capacity(kind, 2))),
        ("device:,8", Config::default().with_capacity(Device, 8)),
        ("read_only_shared:,,1M", Config::default().with_slab_min(SharedReadOnly, M)),
        ("1;4294967296", Config::default().with_idle_limit(4 << 30)),
    ];
    for (text, expected) in cases {
        assert_eq!(with(NAME, text), expected, "{text}");
    }
}

#[test]
fn a_later_section_overrides_an_earlier_one() {
    let expected = for_every_kind(|config, kind| config.with_max_poolable(kind, M)).with_max_poolable(Device, 2 * M);
    assert_eq!(with(NAME, ";;1M;device:16M;device:2M"), expected);
}

#[test]
fn an_empty_middle_field_copies_nothing_between_kinds() {
    let expected = for_every_kind(|config, kind| config.with_max_poolable(kind, M).with_slab_min(kind, 128 * K));
    assert_eq!(with(NAME, ";;host:,9;shared:,0;1M,,128K"), expected.with_capacity(Host, 9).with_capacity(Shared, 0));
}

#[test]
fn enable_and_total_count_wherever_they_stand() {
    assert_eq!(with(NAME, "host:1M;0;device:2M;8M"), with(NAME, "0;8M;host:1M;device:2M"));
}

#[test]
fn case_and_spaces_are_forgiven() {
    assert_eq!(with(NAME, " On ; 32 MiB ; DEVICE : 1m , 2 , 64 k ; "), with(NAME, "1;32M;device:1M,2,64K"));
}

#[test]
fn an_error_points_at_the_bad_field() {
    let cases = [
        ("1;1M,4,64K", 3, "(total)"),
        ("64M", 1, "(enable)"),
        (";;gpu:1M", 3, "\"gpu\" (kind)"),
        ("1;;devise:1M", 4, "\"devise\" (kind)"),
        (";;host:k", 8, "\"k\" (max_poolable)"),
        ("host:1M, x", 10, "\"x\" (capacity)"),
        ("host:1M,4,12Q", 11, "\"12Q\" (slab_min)"),
        ("host:1,2,3,4", 12, "fourth field"),
        ("1;99999999999999999999G", 3, "64 bits"),
        ("-1", 1, "negative"),
    ];
    for (text, position, cause) in cases {
        let error = refusal(NAME, text);
        let message = error.to_string();
        assert_eq!((error.variable, error.value.as_str(), error.position), (NAME, text, position), "{message}");
        assert!(message.contains(cause) && message.contains("read_only_shared"), "{message}");
    }
}

#[test]
fn spelling_out_another_kinds_default_changes_nothing() {
    let outcomes = ["shared:1M,4,2M", "device:unlimited,4,0;shared:1M,4,2M", "shared:1M,4,2M;device:unlimited,4,0"]
        .map(|text| {
            let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_vars([(NAME, text)]).unwrap());
            let blocks = [(); 4].map(|()| bed.context().allocate(Place::Shared(bed.device()), 64, 0).unwrap());
            // SAFETY: No command has used the blocks.
            blocks.into_iter().for_each(|block| unsafe { bed.context().free(block.as_ptr()) }.unwrap());
            (bed.context().config().clone(), bed.monitor().call_counts())
        });

    let shared_only = Config::default().with_decay(None).with_max_poolable(Shared, M).with_slab_min(Shared, 2 * M);
    assert_eq!(outcomes[0].0, shared_only);
    assert!(outcomes[0].1["zeMemAllocShared"] > 0);
    assert_eq!([&outcomes[1], &outcomes[2]], [&outcomes[0]; 2]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_string_reads_back_from_its_description_or_is_refused_in_place(
        text in "(([01]|[0-9]{1,21}[kMg]?|host:|device:|shared:|read_only_shared:|[ é:.x-])?[;,]?){0,8}"
    ) {
        match Config::from_vars([(NAME, &text)]) {
            Ok(config) => prop_assert_eq!(with(NAME, &setting(&config, NAME).value), config),
            Err(Error::Config(error)) => prop_assert!((1..=text.chars().count() + 1).contains(&error.position)),
            Err(other) => prop_assert!(false, "{other}"),
        }
    }

    #[test]
    fn a_section_changes_only_the_fields_that_it_gives(
        sections in prop::collection::vec((0..5usize, any::<[Option<usize>; 3]>()), 0..6)
    ) {
        let (mut text, mut expected) = (";".to_owned(), Config::default());
        for (chosen, fields @ [max_poolable, capacity, slab_min]) in sections {
            text += [";host:", ";device:", ";shared:", ";read_only_shared:", ";"][chosen];
            text += &fields.map(|field| field.map_or(String::new(), |number| number.to_string())).join(",");
            for &kind in KINDS.get(chosen..=chosen).unwrap_or(&KINDS) {
                expected = max_poolable.into_iter().fold(expected, |config, size| config.with_max_poolable(kind, size));
                expected = capacity.into_iter().fold(expected, |config, slabs| config.with_capacity(kind, slabs));
                expected = slab_min.into_iter().fold(expected, |config, size| config.with_slab_min(kind, size));
            }
        }
        prop_assert_eq!(with(NAME, &text), expected);
    }
}
