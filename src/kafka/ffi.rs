//! The public functions of librdkafka that the safe wrapper lacks, or gets wrong. All of the library's `unsafe` is here.
#![allow(unsafe_code)]

pub(super) mod member;
pub(super) mod mock;

use std::ffi::{CStr, CString, c_char};

/// A copy of a C string. Null is empty.
///
/// # Safety
/// `string` is null, or live and ended by a NUL.
unsafe fn text(string: *const c_char) -> String {
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned() }
}

/// Names and secrets are checked for control characters when they are read, so none holds a NUL.
fn c_text(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}
