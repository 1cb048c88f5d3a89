//! What zectx takes a card and its driver's release for.

use ur_context::{QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Card, ListInfo, Release, SoftOptions};

use crate::{fill, on, on_device, queue};

/// The list that a queue with no options gives a command to.
fn default_list(options: SoftOptions) -> Result<ListInfo> {
    let bed = TestBed::soft(options);
    let queue = queue(&bed, QueueOptions::new())?;
    fill(&queue, on_device(&bed, 8)?, 1, &[])?.wait()?;
    Ok(bed.monitor().last_used_list().expect("the queue keeps its list"))
}

#[test]
fn in_order_lists_are_used_from_the_build_that_intels_adapters_trust() -> Result<()> {
    for (release, trusted) in [(Release::V24_39, false), (Release::V25_35, true), (Release::V26_27, true)] {
        assert_eq!(default_list(on(Card::Max1100).release(release))?.in_order, trusted, "{release:?}");
    }
    Ok(())
}

#[test]
fn meteor_lake_alone_gets_batches_by_default() -> Result<()> {
    for &card in Card::ALL {
        assert_eq!(default_list(on(card))?.immediate, card != Card::Mtl, "{card:?}");
    }
    Ok(())
}

#[test]
fn the_driver_is_left_to_offload_copies_on_the_cards_where_that_is_safe() -> Result<()> {
    for &card in Card::ALL {
        // The two tiles of this one are one device here.
        let is_safe = !matches!(card, Card::A770 | Card::Mtl | Card::Lnl | Card::Max1550);
        assert_eq!(default_list(on(card))?.copy_offload, is_safe, "{card:?}");
    }
    Ok(())
}

#[test]
fn the_release_and_the_eus_are_the_true_ones() -> Result<()> {
    let bed = TestBed::soft(on(Card::B570));

    assert_eq!(bed.platform().native().release().numbers(), (1, 15, 39122));
    assert_eq!(bed.device().native().eu_count()?, 144);
    Ok(())
}
