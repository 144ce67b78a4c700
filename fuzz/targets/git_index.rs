#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ravenclaws::fuzzing::git_index(bytes));
