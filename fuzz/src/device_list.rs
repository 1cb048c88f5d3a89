//! A device list holds the numbers of its text and its ranges, no device twice, and reads back from what it prints.
#![no_main]

#[path = "../../src/device_list.rs"]
mod device_list;

use std::collections::HashSet;

use device_list::DeviceList;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse() {
        Ok(DeviceList::All) => assert_eq!(text.trim().to_ascii_lowercase(), "all"),
        Ok(DeviceList::Some(ids)) => {
            assert!(!ids.is_empty());
            assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len());
            let written = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
            let read = ids.iter().flat_map(|id| [Some(id.device), id.sub_device]).flatten();
            let written: Vec<u32> = written.map(|digits| digits.parse().unwrap()).collect();
            if text.contains(['-', '–']) {
                let read: HashSet<_> = read.collect();
                assert!(written.iter().all(|number| read.contains(number)));
            } else {
                assert!(read.eq(written));
            }
            let printed: Vec<_> = ids.iter().map(ToString::to_string).collect();
            assert_eq!(printed.join(",").parse(), Ok(DeviceList::Some(ids)));
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
