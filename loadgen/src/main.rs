//! The `corecast-loadgen` command.

fn main() -> std::process::ExitCode {
    corecast_loadgen::cli::main()
}
