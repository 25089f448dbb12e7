//! libFuzzer's way into the target that `SLEDGER_FUZZ_TARGET` names. `scripts/fuzz` builds and runs it.

#![no_main]

use std::{env, path::PathBuf, sync::LazyLock};

use sledger::fuzz::{Target, target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    target(&env::var("SLEDGER_FUZZ_TARGET").unwrap_or_default()).expect("SLEDGER_FUZZ_TARGET names a target")
});
static SCRATCH: LazyLock<PathBuf> = LazyLock::new(env::temp_dir);

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input, &SCRATCH));
