use std::process::ExitCode;

use corecast::config::{self, Invocation};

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
        Invocation::Serve(config) => {
            tracing_subscriber::fmt().with_target(false).init();
            corecast::runtime::serve(&config)?;
        }
    }
    Ok(())
}
