//! Names the two ways in which the server and the load share two CPUs.

/// How the two CPUs are shared.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Column {
    /// The server on one CPU and the load on the other
    A,
    /// The server and the load both on both CPUs
    B,
}

impl Column {
    pub fn title(self) -> &'static str {
        match self {
            Self::A => "Column A: the server on one CPU, the load on another",
            Self::B => "Column B: the server and the load share two CPUs",
        }
    }

    /// How many CPUs each side may use, and so how many shards corecast runs.
    pub fn cpus(self) -> u16 {
        match self {
            Self::A => 1,
            Self::B => 2,
        }
    }
}
