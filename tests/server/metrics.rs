//! `/metrics`, `/healthz` and `/readyz`, and the files that name metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Instant;

use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use rustix::process::{Resource, Signal};

use crate::broker::{Broker, eventually, free_port, limit};
use crate::common::array;
use crate::raw::Raw;

const SCRAPE: &str = "GET /metrics HTTP/1.1";

/// A broker of two shards, with few descriptors, and its metrics port.
struct Watched {
    broker: Broker,
    port: u16,
}

impl Watched {
    fn start(flags: &[&str]) -> Self {
        let port = AtomicU16::new(0);
        let broker = Broker::start_with(|command| {
            let fresh_port = free_port();
            port.store(fresh_port, Ordering::Relaxed);
            command.args(["--shards", "2", "--metrics-port", &fresh_port.to_string()]);
            command.args(flags);
            limit(command, Resource::Nofile, 128);
        });
        let port = port.into_inner();
        Self { broker, port }
    }

    fn send(&self, request: &str) -> Raw {
        let mut connection = Raw::connect(self.port);
        connection.send(format!("{request}\r\nHost: localhost\r\n\r\n"));
        connection
    }

    fn health(&self) -> (u16, String) {
        self.get("/healthz")
    }

    fn get(&self, path: &str) -> (u16, String) {
        let response = Response::read(self.send(&format!("GET {path} HTTP/1.1")));
        (response.status, response.body)
    }

    fn scrape(&self) -> Samples {
        Samples::read(self.send(SCRAPE))
    }

    fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.broker.pid()))
            .unwrap()
            .count()
    }
}

struct Response {
    status: u16,
    head: String,
    body: String,
}

impl Response {
    fn read(mut connection: Raw) -> Self {
        let text = String::from_utf8(connection.rest()).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Self {
            status,
            head: head.into(),
            body: body.into(),
        }
    }
}

/// Values by name and labels, without the prefix that all must have.
#[derive(Debug)]
struct Samples(BTreeMap<String, f64>);

impl Samples {
    fn read(connection: Raw) -> Self {
        let Response { status, head, body } = Response::read(connection);
        assert!(
            status == 200 && head.contains("text/plain; version=0.0.4"),
            "{head}"
        );
        let lines = body.lines().filter(|line| !line.starts_with('#'));
        let samples = lines.map(|line| {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let series = series.strip_prefix("corecast_").unwrap();
            (series.into(), value.parse().unwrap())
        });
        Self(samples.collect())
    }

    /// Of one series, or of all the series of a name.
    #[track_caller]
    fn sum(&self, wanted: &str) -> f64 {
        let found = self
            .0
            .iter()
            .filter(|(series, _)| *series == wanted || name_of(series) == wanted);
        let sum = found
            .map(|(_, value)| *value)
            .reduce(|sum, value| sum + value);
        sum.unwrap_or_else(|| panic!("no {wanted} in {self:?}"))
    }

    #[track_caller]
    fn expect(&self, expected: &[(&str, usize)]) {
        for &(series, value) in expected {
            assert_eq!(self.sum(series), value as f64, "{series}");
        }
    }
}

fn name_of(series: &str) -> &str {
    series.split('{').next().unwrap()
}

fn threads_named(broker: &Broker, prefix: &str) -> Vec<Pid> {
    let tasks = fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
    let named = tasks.map(Result::unwrap).filter(|task| {
        fs::read_to_string(task.path().join("comm"))
            .unwrap()
            .starts_with(prefix)
    });
    let ids = named.map(|task| task.file_name().to_str().unwrap().parse().unwrap());
    ids.map(Pid::from_raw).collect()
}

/// Stops a core, as a debugger would, with its executor's helper, which has the same name.
struct Frozen(Vec<Pid>);

impl Frozen {
    fn core(broker: &Broker, number: usize) -> Self {
        let threads = threads_named(broker, &format!("core-{number}"));
        for &thread in &threads {
            ptrace::seize(thread, ptrace::Options::empty()).unwrap();
            ptrace::interrupt(thread).unwrap();
            waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap();
        }
        Self(threads)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        for &thread in &self.0 {
            ptrace::detach(thread, None).unwrap();
        }
    }
}

#[test]
fn the_figures_are_exact_after_known_traffic() {
    let watched = Watched::start(&[
        "--maxmemory-clients=8mb",
        "--maxclients=3",
        "--elastic-threads=no",
    ]);
    let [mut reader, mut matcher, mut publisher] = [(); 3].map(|()| watched.broker.connect());
    let (mut received_bytes, mut sent_bytes) = (0, 0);
    let mut ask = |client: &mut Raw, request: &str| {
        received_bytes += request.len() + "\r\n".len();
        sent_bytes += client.ask(request).len();
    };
    ask(&mut reader, "SUBSCRIBE secret");
    ask(&mut reader, "SUBSCRIBE quiet");
    ask(&mut matcher, "PSUBSCRIBE sec*");
    ask(&mut publisher, "NONSENSE");
    ask(&mut publisher, "PUBLISH unheard hello");
    for _ in 0..5 {
        ask(&mut publisher, "PUBLISH secret hello");
    }
    for _ in 0..5 {
        sent_bytes += reader.value().len() + matcher.value().len();
    }
    assert!(
        watched
            .broker
            .connect()
            .rest()
            .starts_with(b"-ERR max number of clients")
    );

    let samples = watched.scrape();
    let build = format!(
        r#"build_info{{version="{}",redis_version="7.2.0"}}"#,
        env!("CARGO_PKG_VERSION")
    );
    samples.expect(&[
        (&build, 1),
        ("shard_up", 2),
        ("publishes_total", 6),
        ("deliveries_total", 10),
        ("transit_seconds_count", 10),
        (r#"transit_seconds_bucket{le="+Inf"}"#, 10),
        ("received_bytes_total", received_bytes),
        ("sent_bytes_total", sent_bytes),
        ("commands_total", 9),
        ("error_replies_total", 1),
        (r#"connections{shard="0"}"#, 1),
        (r#"connections{shard="1"}"#, 2),
        ("connections_limit", 3),
        ("connections_accepted_total", 3),
        ("connections_rejected_total", 1),
        ("subscribers", 2),
        ("subscriptions", 3),
        ("channels", 2),
        ("patterns", 1),
        ("backlog_bytes", 0),
        ("budget_bytes", 8 << 20),
        ("evictions_total", 0),
        ("oversized_requests_total", 0),
        ("log_dropped_lines_total", 0),
    ]);
    for name in [
        "transit_seconds_sum",
        "process_cpu_seconds_total",
        "process_resident_memory_bytes",
        "process_uptime_seconds",
    ] {
        assert!(samples.sum(name) > 0.0, "{name}");
    }
    assert!(!samples.0.keys().any(|series| series.contains("secret")));
}

#[test]
fn denials_are_counted_by_their_reason() {
    let watched = Watched::start(&["--user", "default", "on", "nopass", "+publish"]);
    let mut client = watched.broker.connect();
    for (request, times) in [("AUTH nobody p", 1), ("PING", 2), ("PUBLISH a x", 3)] {
        (0..times).for_each(|_| _ = client.ask(request));
    }
    watched.scrape().expect(&[
        (r#"access_denied_total{reason="login"}"#, 1),
        (r#"access_denied_total{reason="command"}"#, 2),
        (r#"access_denied_total{reason="channel"}"#, 3),
    ]);
}

#[test]
fn backlog_shows_against_the_budget_and_evictions_by_their_reason() {
    for (setting, series) in [
        (
            "maxmemory-clients 4mb",
            r#"evictions_total{reason="budget"}"#,
        ),
        (
            "client-output-buffer-limit 'pubsub 4mb 0 0'",
            r#"evictions_total{reason="output_limit"}"#,
        ),
    ] {
        let watched = Watched::start(&["--maxmemory-clients", "100mb"]);
        let (_stalled, mut publisher) = (
            watched.broker.subscriber(&["news"]),
            watched.broker.connect(),
        );
        publisher.publish_megabytes("news", 24);
        let behind = watched.scrape();
        let backlog_bytes = behind.sum("backlog_bytes");
        assert!(
            backlog_bytes > 8e6 && behind.sum("budget_used_bytes") >= backlog_bytes,
            "{behind:?}"
        );
        assert_eq!(behind.sum("largest_backlog_bytes"), backlog_bytes);

        publisher.converse(&[(&format!("CONFIG SET {setting}"), "+OK|")]);
        publisher.publish_megabytes("news", 1);
        watched.broker.log_line_with("disconnecting");
        watched
            .scrape()
            .expect(&[(series, 1), ("evictions_total", 1), ("backlog_bytes", 0)]);
    }
}

#[test]
fn a_stuck_shard_is_named_and_its_counters_hold() {
    let watched = Watched::start(&["--elastic-threads=no"]);
    let (mut subscriber, mut publisher) = (
        watched.broker.subscriber(&["news"]),
        watched.broker.connect(),
    );
    publisher.converse(&[("PUBLISH news hello", ":1|")]);
    subscriber.expect(array(&["message", "news", "hello"]));
    let before = watched.scrape();
    assert_eq!(watched.health(), (200, "ok\n".into()));

    let frozen = Frozen::core(&watched.broker, 0);
    // More often than the core's queue has room for, after which the next core must still be asked.
    for _ in 0..6 {
        assert_eq!(
            watched.health(),
            (503, "shard 0 has stopped responding\n".into())
        );
    }
    let during = watched.scrape();
    during.expect(&[(r#"shard_up{shard="0"}"#, 0), (r#"shard_up{shard="1"}"#, 1)]);
    for (series, &value) in &before.0 {
        if !series.starts_with("process_") && name_of(series) != "shard_up" {
            assert_eq!(during.sum(series), value, "{series}");
        }
    }

    drop(frozen);
    eventually(|| watched.health().0 == 200);
}

#[test]
fn during_a_shutdown_health_fails_and_metrics_go_on() {
    let watched = Watched::start(&["--shutdown-timeout", "600"]);
    let _stalled = watched.broker.subscriber(&["news"]);
    watched.broker.connect().publish_megabytes("news", 24);
    watched.broker.signal(Signal::TERM);
    watched.broker.log_line_with("stopping");
    assert_eq!(watched.get("/readyz"), (503, "shutting down\n".into()));
    assert_eq!(watched.health(), (503, "shutting down\n".into()));
    assert!(watched.scrape().sum("backlog_bytes") > 0.0);
}

#[test]
fn other_requests_get_the_fitting_status() {
    let watched = Watched::start(&[]);
    let oversized = format!("GET /metrics HTTP/1.1\r\nCookie: {}", "x".repeat(40_000));
    for (request, expected) in [
        ("GET / HTTP/1.1", 404),
        ("POST /metrics HTTP/1.1", 405),
        ("*1\r\n$4\r\nPING", 400),
        (&oversized, 431),
        ("HEAD /healthz HTTP/1.1", 200),
        ("GET /readyz HTTP/1.1", 200),
        ("POST /readyz HTTP/1.1", 405),
        ("GET /metrics?x=y HTTP/1.0", 200),
    ] {
        assert_eq!(
            Response::read(watched.send(request)).status,
            expected,
            "{request:.30}"
        );
    }
}

#[test]
fn silent_connections_are_closed_and_take_no_clients_descriptor() {
    let watched = Watched::start(&[]);
    let maxclients = watched.scrape().sum("connections_limit") as usize;
    let admit = |_| {
        let mut client = watched.broker.connect();
        client.converse(&[("PING", "+PONG|")]);
        client
    };
    let _first = admit(0);
    let idle_files = watched.open_files();
    let mut silent: Vec<_> = (0..40).map(|_| Raw::connect(watched.port)).collect();
    assert_eq!(silent[0].rest(), b"");
    assert!(watched.open_files() <= idle_files + 16);
    let _others: Vec<_> = (1..maxclients).map(admit).collect();
    watched.scrape().expect(&[
        ("connections", maxclients),
        ("connections_rejected_total", 0),
    ]);
}

#[test]
fn a_flood_of_scrapes_shares_four_snapshots_a_second() {
    let watched = Watched::start(&[]);
    let started = Instant::now();
    let waiting: Vec<_> = (0..48).map(|_| watched.send(SCRAPE)).collect();
    // The uptime tells one snapshot from another.
    let uptime = |scraper| {
        Samples::read(scraper)
            .sum("process_uptime_seconds")
            .to_bits()
    };
    let snapshots: BTreeSet<_> = waiting.into_iter().map(uptime).collect();
    // A slow machine only raises the allowance.
    let allowance = 1 + started.elapsed().as_millis() as usize / 250;
    assert!(
        snapshots.len() <= allowance,
        "{} snapshots",
        snapshots.len()
    );
}

#[test]
fn without_a_port_there_is_no_thread() {
    let has_thread = |broker| !threads_named(broker, "metrics").is_empty();
    let (watched, unwatched) = (Watched::start(&[]), Broker::start(2));
    eventually(|| has_thread(&watched.broker));
    assert!(!has_thread(&unwatched));
}

#[test]
fn a_port_that_cannot_be_served_stops_the_start() {
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for (bind, cause, cure) in [
        ("127.0.0.1", "already in use", "another with --metrics-port"),
        (
            "192.0.2.1",
            "cannot listen on 192.0.2.1",
            "give --metrics-bind",
        ),
        ("-192.0.2.1", "nowhere to serve", "give --metrics-bind"),
    ] {
        let flags = [
            "--shards",
            "1",
            "--metrics-port",
            &port,
            "--metrics-bind",
            bind,
        ];
        crate::start_up::assert_refuses(
            free_port(),
            |command| _ = command.args(flags),
            cause,
            cure,
        );
    }
}

fn metrics_named_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
    words
        .filter_map(|word| word.strip_prefix("corecast_"))
        .filter(|name| !name.is_empty())
        .collect()
}

/// Its NATS and its bridged Redis never answer, which is enough for it to have every metric.
fn watched_with_link() -> (Watched, std::net::TcpListener) {
    let nats = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = nats.local_addr().unwrap().to_string();
    let bridge_url = format!("redis://{url}");
    let flags = ["--nats-url", &url, "--bridge-url", &bridge_url];
    (Watched::start(&flags), nats)
}

#[test]
#[cfg_attr(not(feature = "nats"), ignore = "needs the link")]
fn every_metric_that_the_dashboard_and_the_alerts_name_exists() {
    let (watched, _nats) = watched_with_link();
    let samples = watched.scrape();
    let served: BTreeSet<_> = samples.0.keys().map(|series| name_of(series)).collect();
    for file in [
        include_str!("../../deploy/grafana-dashboard.json"),
        include_str!("../../deploy/prometheus-alerts.yml"),
    ] {
        let named = metrics_named_in(file);
        assert!(!named.is_empty());
        assert_eq!(&named - &served, BTreeSet::new());
    }
}

#[test]
#[cfg_attr(not(feature = "nats"), ignore = "needs the link")]
fn the_manual_lists_exactly_the_metrics_that_are_served() {
    let (watched, _nats) = watched_with_link();
    let page = Response::read(watched.send(SCRAPE)).body;
    let declarations: String = page
        .split_inclusive('\n')
        .filter(|line| line.starts_with("# TYPE"))
        .collect();
    let manual = include_str!("../../docs/monitoring.md");
    assert_eq!(metrics_named_in(manual), metrics_named_in(&declarations));
}
