//! Lets a plugin that was built for another Slurm stand down, where refusing it would stop the daemon.
//!
//! Slurm opens a plugin, which runs its constructors, and then compares its `plugin_version` with its own. A stale
//! plugin takes on Slurm's number in between, and from then on must call nothing of Slurm's but the log.

#![allow(unsafe_code, reason = "asks the dynamic loader")]

use std::{
    ffi::{CStr, CString, c_int, c_void},
    sync::atomic::{AtomicU32, Ordering},
};

/// What Slurm reads as `plugin_version`: a `uint32_t` that holds a byte for each part of the version.
#[repr(transparent)]
pub struct Version(AtomicU32);

/// The parts that Slurm compares for a SPANK plugin.
pub const RELEASE: u32 = 0xff_ff00;
/// The parts that it compares for any other.
pub const POINT_RELEASE: u32 = 0xff_ffff;

impl Version {
    pub const fn new(built_for: u32) -> Self {
        Self(AtomicU32::new(built_for))
    }

    /// For the constructor. Where Slurm's version cannot be told, Slurm's own check decides.
    pub fn give_way(&self, compared: u32) {
        let built_for = self.0.load(Ordering::Relaxed);
        if let Some(running) = running_slurm().filter(|running| (running ^ built_for) & compared != 0) {
            self.0.store(running, Ordering::Relaxed);
        }
    }

    /// Words for the log, if the plugin has given way.
    pub fn staleness(&self, built_for: u32) -> Option<String> {
        let running = self.0.load(Ordering::Relaxed);
        (running != built_for)
            .then(|| format!("was built for Slurm {}, but this is {}", dotted(built_for), dotted(running)))
    }
}

/// Defines `plugin_version`, and the constructor that sets it. The plugin must be linked with `-Bsymbolic`,
/// or the constructor might write to another plugin's symbol of that name.
#[macro_export]
macro_rules! plugin_version {
    ($built_for:expr, $compared:expr) => {
        #[unsafe(no_mangle)]
        static plugin_version: $crate::version::Version = $crate::version::Version::new($built_for);

        /// Tells `sledger doctor` that this file does not stop a daemon when it is stale.
        #[unsafe(no_mangle)]
        extern "C" fn sledger_give_way() {
            let _ = $crate::catch("give_way", || plugin_version.give_way($compared));
        }

        #[used]
        #[unsafe(link_section = ".init_array")]
        static CONSTRUCTOR: extern "C" fn() = sledger_give_way;
    };
}

fn dotted(version: u32) -> String {
    format!("{}.{:02}.{}", version >> 16, version >> 8 & 0xff, version & 0xff)
}

/// Slurm exports no version, but has checked that of its authentication plugin, which it loads first.
fn running_slurm() -> Option<u32> {
    let is_auth = |path: &&CString| {
        path.to_bytes().rsplit(|byte| *byte == b'/').next().is_some_and(|name| name.starts_with(b"auth_"))
    };
    loaded_files().iter().filter(is_auth).find_map(|path| version_of(path))
}

fn loaded_files() -> Vec<CString> {
    unsafe extern "C" fn add(file: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, whose name is null or a C string, and our own vector.
        unsafe {
            if !(*file).dlpi_name.is_null() {
                (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*file).dlpi_name).into());
            }
        }
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: `add` takes the vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

fn version_of(plugin: &CStr) -> Option<u32> {
    // SAFETY: with RTLD_NOLOAD nothing is loaded or run. A Slurm plugin's `plugin_version` is a `uint32_t`,
    // and is read while the handle is open.
    unsafe {
        let handle = libc::dlopen(plugin.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            return None;
        }
        let version = libc::dlsym(handle, c"plugin_version".as_ptr()).cast::<u32>().as_ref().copied();
        libc::dlclose(handle);
        version
    }
}
