//! Label selectors in kubectl's syntax: what is read is valid, and is written back as the same.

#![no_main]

use policyc::admission::selector;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(read) = selector::parse(text) else { return };
    selector::validate(&read).unwrap();
    assert_eq!(selector::parse(&selector::format(&read)), Ok(read));
});
