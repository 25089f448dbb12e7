//! Writes to the log of the Slurm program that loaded us. Outside Slurm, as in unit tests, nothing is written.

#![allow(unsafe_code, reason = "calls Slurm's logging functions")]

use std::{
    ffi::{CStr, CString, c_char, c_void},
    fmt::Display,
    mem,
};

type LogFunction = unsafe extern "C" fn(format: *const c_char, ...);

const MAX_CHARS: usize = 1000;

pub fn error(message: impl Display) {
    write(c"slurm_error", &message);
}

pub fn info(message: impl Display) {
    write(c"slurm_info", &message);
}

pub(crate) fn is_inside_slurm() -> bool {
    function(c"slurm_error").is_some()
}

fn function(name: &CStr) -> Option<LogFunction> {
    // SAFETY: `name` is a C string. It names a function that `spank.h` declares with this type, or nothing.
    unsafe {
        mem::transmute::<*mut c_void, Option<LogFunction>>(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()))
    }
}

fn write(level: &CStr, message: &dyn Display) {
    if let Some(log) = function(level) {
        let line = one_line(&message.to_string());
        // SAFETY: the format is ours, and takes exactly one C string.
        unsafe { log(c"sledger: %s".as_ptr(), line.as_ptr()) };
    }
}

/// A message may quote a user, who must not be able to forge a line of the log.
fn one_line(message: &str) -> CString {
    let line: String =
        message.chars().take(MAX_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    CString::new(line).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_one_bounded_line() {
        assert_eq!(one_line("a\nerror: b\0\x1b%n").as_c_str(), c"a error: b  %n");
        assert_eq!(one_line(&"x".repeat(5000)).count_bytes(), MAX_CHARS);
    }
}
