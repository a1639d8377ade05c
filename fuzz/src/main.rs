//! Every target in one binary, since the library is slow to build. `FUZZ_TARGET` picks one.

#![no_main]

libfuzzer_sys::fuzz_target!(init: seamgate::fuzzing::prepare(), |input: &[u8]| seamgate::fuzzing::run(input));
