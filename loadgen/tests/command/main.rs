//! Runs the built command against a mock server, and reads its exit status and its JSON.

mod faults;
mod healthy;
mod interface;
mod mock;
mod relay;
mod shapes;
mod transports;

use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::mock::Mock;

const PROTOCOLS: [&str; 3] = ["resp2", "resp3", "nats"];
/// A fixed rate makes the number of messages exact: this is 200.
const BRIEF_LOAD: &str = "--rate 2000 --duration 100ms";

fn loadgen(options: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_corecast-loadgen"));
    command.env_remove("LOADGEN_PASSWORD");
    command.args(options.split_whitespace());
    command
}

fn aimed_at(mock: &Mock, options: &str) -> Command {
    let mut command = loadgen(&format!("--port {} {options}", mock.port));
    if !options.contains("--warmup") {
        command.args(["--warmup", "0"]);
    }
    command
}

struct Outcome {
    status: i32,
    report: Value,
    text: String,
}

fn run(mock: &Mock, options: &str) -> Outcome {
    outcome_of(&mut aimed_at(mock, options))
}

fn outcome_of(command: &mut Command) -> Outcome {
    let Output {
        status,
        stdout,
        stderr,
    } = command.args(["--json", "-"]).output().unwrap();
    let text = String::from_utf8(stderr).unwrap();
    Outcome {
        status: status.code().unwrap(),
        report: serde_json::from_slice(&stdout).expect(&text),
        text,
    }
}

impl Outcome {
    /// Asserts these faults and no others, and the exit status that goes with them.
    #[track_caller]
    fn assert_faults(&self, expected: &[(&str, u64)]) {
        let mut all = json!({
            "lost": 0, "duplicated": 0, "reordered": 0, "misdelivered": 0, "disconnects": 0
        });
        for &(kind, count) in expected {
            all[kind] = count.into();
        }
        assert_eq!(self.report["faults"], all, "{}", self.text);
        assert_eq!(self.status, i32::from(!expected.is_empty()));
    }

    /// Asserts that the run failed for this reason, though every delivery was right.
    #[track_caller]
    fn assert_fails_without_faults(&self, reason: &str) {
        assert_eq!(
            self.report["total_delivered"],
            self.report["total_published"]
        );
        assert!(
            self.text.contains(&format!("FAILED: {reason}")),
            "{}",
            self.text
        );
        assert_eq!(self.status, 1);
    }

    fn latency_ms(&self, figure: &str) -> f64 {
        self.report["latency"][figure].as_f64().unwrap() / 1e3
    }
}
