//! The `seamgate` command.

fn main() -> std::process::ExitCode {
    seamgate::cli::main()
}
