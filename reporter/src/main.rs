// An import allocates in one thread and frees in another, which glibc does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Only this crate is compiled again for the static build.
    if cfg!(target_feature = "crt-static") {
        sledger_wire::standalone::switch_on();
    }
    sledger::main()
}
