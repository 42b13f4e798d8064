//! Variables in text and in URLs: an object's text is never evaluated, and never shapes a URL.

#![no_main]

use policyc::expr::template::Text;
use policyc_fuzz::with_env;

libfuzzer_sys::fuzz_target!(|source: &str| {
    let Ok(text) = Text::compile(source) else { return };
    with_env(|env| {
        if let Ok(rendered) = text.render(env).map(|value| value.to_string()) {
            // A template that reads the whole root gets the canary fairly, and in JSON a tab spells its t.
            assert!(!rendered.contains("tweet $(") || source.contains(['@', '*']) || source.contains("weet"));
        }
        if let Ok(url) = text.render_url(env) {
            for mark in ['?', '&', '#'] {
                assert!(url.matches(mark).count() <= source.matches(mark).count(), "{url}");
            }
        }
    });
});
