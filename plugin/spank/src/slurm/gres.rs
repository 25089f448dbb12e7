//! The node's GPUs as gres.conf or AutoDetect has them, from the lists that Slurm's GRES plugins keep in slurmstepd.
//!
//! Nothing public tells which device file a GPU's number stands for. No pointer in these structs is followed,
//! so a release that moved their members would cost figures, and no job.

use std::{
    ffi::{CStr, CString, c_void},
    iter,
    mem::{self, offset_of},
};

use super::{bindings::*, configuration};
use sledger_gpu::DeviceFile;

/// `name` is `gpu`, `shard` or `mps`. Slurm fills the list before it loads SPANK plugins, and never changes it.
pub fn device_files(name: &str) -> Vec<DeviceFile> {
    let Some(function) = symbol(name, c"gres_p_get_devices") else { return Vec::new() };
    // SAFETY: in every release, this takes no arguments and gives null or a list of `gres_device_t`.
    let devices = unsafe { items(mem::transmute::<*mut c_void, extern "C" fn() -> *mut c_void>(function)()) };
    const _: () = assert!(offset_of!(gres_device_t, dev_num) < 24, "only the fixed beginning may be read");
    let file = |item: *mut c_void| {
        let device = item.cast::<gres_device_t>();
        // SAFETY: each item is a `gres_device_t`, of which only numbers are read.
        let (index, major, minor, number) = unsafe {
            ((*device).index, (*device).dev_desc.major, (*device).dev_desc.minor, (*device).dev_num)
        };
        Some(DeviceFile { index: index.try_into().ok()?, major, minor, number: number.try_into().ok() })
    };
    devices.into_iter().filter_map(file).collect()
}

/// How many shards each GPU is cut into, by its index among the shards' device files.
pub fn shard_counts() -> Vec<u64> {
    let Some(list) = symbol("shard", c"shared_info") else { return Vec::new() };
    // SAFETY: the variable is null or a list of `shared_dev_info_t`, of which only a number is read.
    unsafe {
        let each = items(*list.cast::<*mut c_void>());
        each.into_iter().map(|item| (*item.cast::<shared_dev_info_t>()).count).collect()
    }
}

/// Whether `ConstrainDevices` is in force. The cards that slurmstepd may open do not tell: those are the whole job's.
pub fn confines_steps() -> bool {
    // SAFETY: it only looks up a C string.
    let function = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"gres_use_local_device_index".as_ptr()) };
    // SAFETY: in every release, this takes no arguments and gives a bool. Slurm has called it for the step's
    // variables, and it keeps its answer.
    function.is_null() || unsafe { mem::transmute::<*mut c_void, extern "C" fn() -> bool>(function)() }
}

/// Of a GRES plugin that Slurm has loaded. None is loaded here.
fn symbol(plugin: &str, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the configuration stays as it is in slurmstepd. Its PluginDir is null or a C string.
    let folders = unsafe { CStr::from_ptr(Some((*configuration()?).plugindir).filter(|it| !it.is_null())?) };
    folders.to_str().ok()?.split(':').find_map(|folder| {
        let path = CString::new(format!("{folder}/gres_{plugin}.so")).ok()?;
        // SAFETY: both only look up a C string. Slurm's own handle keeps the plugin loaded after ours is closed.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()?;
            let found = libc::dlsym(handle, name.as_ptr());
            libc::dlclose(handle);
            (!found.is_null()).then_some(found)
        }
    })
}

/// # Safety
/// `list` is null or one of Slurm's lists.
unsafe fn items(list: *mut c_void) -> Vec<*mut c_void> {
    if list.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller promises a list, and the iterator is used only until it is destroyed.
    unsafe {
        let iterator = slurm_list_iterator_create(list.cast());
        let items =
            iter::from_fn(|| Some(slurm_list_next(iterator)).filter(|item| !item.is_null())).collect();
        slurm_list_iterator_destroy(iterator);
        items
    }
}
