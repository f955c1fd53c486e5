#![no_main]

libfuzzer_sys::fuzz_target!(init: rillway_fuzz::prepare(env!("CARGO_MANIFEST_DIR"), "syntax"), |input: &[u8]| {
    (rillway_fuzz::target("syntax").run)(input);
});
