fn main() -> std::process::ExitCode {
    sledger::main()
}
