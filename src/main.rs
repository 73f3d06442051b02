use std::process::ExitCode;

use corecast::config::{self, Invocation, Loaded};

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("corecast: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    match Invocation::parse(std::env::args_os().skip(1))? {
        Invocation::Help => print!("{}", config::help()),
        Invocation::Version => println!("corecast {}", env!("CARGO_PKG_VERSION")),
        Invocation::Serve(loaded) => {
            let Loaded { config, ignored } = *loaded;
            let _flush_on_drop = corecast::log::start(&config);
            if !ignored.is_empty() {
                let names = Vec::from_iter(ignored).join(", ");
                tracing::info!("ignoring directives that do not apply to this broker: {names}");
            }
            corecast::runtime::serve(&config)?;
        }
    }
    Ok(())
}
