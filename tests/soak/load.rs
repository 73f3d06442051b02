//! The healthy clients, who must notice nothing but delay.

use std::time::Duration;

use clap::Parser;
use corecast_loadgen::{Target, Workload};

/// `kind` is `channels` or `patterns`, and also starts each channel's name.
pub fn run(port: u16, kind: &str, rate: usize, duration: Duration) {
    let target = Target::parse_from(["soak", "--host", "127.0.0.1", "--port", &port.to_string()]);
    let flags = format!(
        "soak --{kind} 200 --prefix {kind} --publishers 4 --subscribers 12 --fanout 3 \
         --payload 200 --rate {rate} --warmup 0 --drain-timeout 10s"
    );
    let workload = Workload {
        duration,
        ..Workload::parse_from(flags.split(' '))
    };
    let report = corecast_loadgen::run(&target, &workload, |_| ()).expect("the load starts");
    let latency = report.latency.as_ref();
    let [p50_us, max_us] = latency.map_or([f64::NAN; 2], |l| [l.p50_us, l.max_us]);
    println!(
        "{kind}: {} published, {} delivered, {}; p50 {p50_us:.0} µs, max {max_us:.0} µs; \
         load generator {:.2} cores",
        report.total_published, report.total_delivered, report.faults, report.cpu.loadgen_cores,
    );
    assert_eq!(report.ended_early, None);
    assert!(!report.faults.any(), "a gap in the {kind}");
    assert_eq!(report.unsent, 0, "the broker fell behind");
    assert!(report.total_delivered > 0);
}
