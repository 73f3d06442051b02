use std::process::ExitCode;

use corecast::config::{self, Invocation, Loaded};
use corecast::runtime::{self, Daemon};

fn main() -> ExitCode {
    match run() {
        Ok(code) => code,
        Err(error) => {
            eprintln!("corecast: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<ExitCode, Box<dyn std::error::Error>> {
    match Invocation::parse(std::env::args_os().skip(1))? {
        Invocation::Help => print!("{}", config::help()),
        Invocation::Version => println!("corecast {}", env!("CARGO_PKG_VERSION")),
        Invocation::Check(config, errors) => {
            let start_errors = runtime::check(&config);
            errors
                .iter()
                .for_each(|error| eprintln!("corecast: {error}"));
            start_errors
                .iter()
                .for_each(|error| eprintln!("corecast: {error}"));
            if !errors.is_empty() || !start_errors.is_empty() {
                return Ok(ExitCode::FAILURE);
            }
            println!("The configuration is valid.");
        }
        Invocation::Serve(loaded) => {
            let Loaded { config, ignored } = *loaded;
            let daemon =
                Daemon::start(&config).map_err(|cause| format!("cannot daemonize: {cause}"))?;
            let _flush_on_drop = corecast::log::start(&config, daemon.is_some());
            if !ignored.is_empty() {
                let names = Vec::from_iter(ignored).join(", ");
                tracing::info!("ignoring directives that do not apply to this broker: {names}");
            }
            return Ok(runtime::serve(&config, daemon)?);
        }
    }
    Ok(ExitCode::SUCCESS)
}
