use std::process::ExitCode;

/// For Rust alone. It keeps pages for each thread, and the threads of a group's member allocate too little to pay for that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long freed memory is kept for reuse. Under load, the allocator's own second adds tens of megabytes.
const PURGE_DELAY_MS: std::ffi::c_long = 100;

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if cfg!(target_feature = "crt-static") {
        use_built_in_name_services();
    }
    postern::cli::main(postern::produce::Extensions::default())
}

/// A static glibc would load the plugins that the host's `nsswitch.conf` names, which work only with the host's glibc.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn use_built_in_name_services() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        /// From `<nss.h>`.
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both strings end in a NUL, and no other thread has started.
        let status = unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        assert_eq!(status, 0, "glibc has these databases");
    }
}
