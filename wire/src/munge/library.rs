//! libmunge, loaded when it is first needed, so that nothing here depends on it otherwise.

#![allow(unsafe_code, reason = "calls libmunge")]

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    os::unix::ffi::OsStrExt,
    ptr, slice,
    sync::OnceLock,
};

use libloading::Library;

use super::Munge;
use crate::Error;

// From munge.h.
const OPT_CIPHER_TYPE: c_int = 0;
const OPT_SOCKET: c_int = 8;
const OPT_UID_RESTRICTION: c_int = 9;
const CIPHER_AES128: c_int = 4;

type RawContext = *mut c_void;

struct Functions {
    ctx_create: unsafe extern "C" fn() -> RawContext,
    ctx_destroy: unsafe extern "C" fn(RawContext),
    ctx_set: unsafe extern "C" fn(RawContext, c_int, ...) -> c_int,
    ctx_strerror: unsafe extern "C" fn(RawContext) -> *const c_char,
    encode: unsafe extern "C" fn(*mut *mut c_char, RawContext, *const c_void, c_int) -> c_int,
    decode: unsafe extern "C" fn(
        *const c_char,
        RawContext,
        *mut *mut c_void,
        *mut c_int,
        *mut u32,
        *mut u32,
    ) -> c_int,
    _library: Library,
}

fn functions() -> Result<&'static Functions, Error> {
    static LOADED: OnceLock<Result<Functions, libloading::Error>> = OnceLock::new();
    // SAFETY: libmunge runs no code when loaded, each type is that of munge.h, and it stays loaded.
    let loaded = LOADED.get_or_init(|| unsafe {
        let library = Library::new("libmunge.so.2")?;
        Ok(Functions {
            ctx_create: *library.get(b"munge_ctx_create")?,
            ctx_destroy: *library.get(b"munge_ctx_destroy")?,
            ctx_set: *library.get(b"munge_ctx_set")?,
            ctx_strerror: *library.get(b"munge_ctx_strerror")?,
            encode: *library.get(b"munge_encode")?,
            decode: *library.get(b"munge_decode")?,
            _library: library,
        })
    });
    loaded
        .as_ref()
        .map_err(|error| Error::Munge(format!("cannot load libmunge.so.2 ({error}); install munge")))
}

pub fn encode(munge: &Munge, secret: &[u8], reader: u32) -> Result<Vec<u8>, Error> {
    let context = Context::new(munge)?;
    let length = c_int::try_from(secret.len()).map_err(|error| Error::Munge(error.to_string()))?;
    let mut credential = ptr::null_mut();
    // SAFETY: the context is live, the options take an int and a uid_t, and `secret` has `length` bytes.
    // On success `credential` is a C string that is ours to free.
    unsafe {
        context.check((context.api.ctx_set)(context.raw, OPT_CIPHER_TYPE, CIPHER_AES128))?;
        context.check((context.api.ctx_set)(context.raw, OPT_UID_RESTRICTION, reader))?;
        context.check((context.api.encode)(&mut credential, context.raw, secret.as_ptr().cast(), length))?;
        let copy = CStr::from_ptr(credential).to_bytes().to_vec();
        libc::free(credential.cast());
        Ok(copy)
    }
}

pub fn decode(munge: &Munge, credential: &[u8]) -> Result<(u32, Vec<u8>), Error> {
    let credential = CString::new(credential).map_err(|_| Error::Foreign)?;
    let context = Context::new(munge)?;
    let (mut secret, mut length, mut uid, mut gid) = (ptr::null_mut(), 0, u32::MAX, u32::MAX);
    // SAFETY: the context is live and every pointer is valid. `secret` is then null, or has `length`
    // bytes and is ours to free, also after a failure such as a replay.
    unsafe {
        let status = (context.api.decode)(
            credential.as_ptr(),
            context.raw,
            &mut secret,
            &mut length,
            &mut uid,
            &mut gid,
        );
        let copy = match usize::try_from(length) {
            Ok(length) if !secret.is_null() => slice::from_raw_parts(secret.cast::<u8>(), length).to_vec(),
            _ => Vec::new(),
        };
        libc::free(secret);
        context.check(status).map(|()| (uid, copy))
    }
}

struct Context {
    api: &'static Functions,
    raw: RawContext,
}

impl Context {
    fn new(munge: &Munge) -> Result<Self, Error> {
        let api = functions()?;
        // SAFETY: it takes no arguments, and its result is checked.
        let raw = unsafe { (api.ctx_create)() };
        if raw.is_null() {
            return Err(Error::Munge("out of memory".into()));
        }
        let context = Self { api, raw };
        if let Some(socket) = &munge.socket {
            let socket = CString::new(socket.as_os_str().as_bytes())
                .map_err(|error| Error::Munge(error.to_string()))?;
            // SAFETY: the context is live, and this option takes a C string, which munge copies.
            context.check(unsafe { (api.ctx_set)(raw, OPT_SOCKET, socket.as_ptr()) })?;
        }
        Ok(context)
    }

    fn check(&self, status: c_int) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the context is live. It gives null, or a C string that lives until the next call.
        let message = unsafe {
            let text = (self.api.ctx_strerror)(self.raw);
            (!text.is_null()).then(|| CStr::from_ptr(text))
        };
        Err(Error::Munge(
            message.map_or(format!("error {status}"), |message| message.to_string_lossy().into_owned()),
        ))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is live, and is not used again.
        unsafe { (self.api.ctx_destroy)(self.raw) };
    }
}
