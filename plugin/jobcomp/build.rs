//! Compiles the shim against Slurm's source, and binds the struct that it fills.

use sledger_plugin_build::SlurmSource;

fn main() {
    let slurm = SlurmSource::find();
    println!("cargo::rerun-if-changed=src/shim.c");
    // Slurm's headers are not free of warnings, but a call that they do not declare must not be guessed at.
    cc::Build::new()
        .file("src/shim.c")
        .flags(slurm.c_flags())
        .extra_warnings(false)
        .flag("-Werror=implicit-function-declaration")
        .compile("shim");
    // Rust leaves destructors with the threads that called it, so its code must stay after `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    slurm.bind("sledger_job.h", "sledger_.*|SLEDGER_(NO_VALUE|INFINITE)");
}
