//! Starts the fresh processes that a setup calls for, on loopback and without persistence, and
//! says how to reach them. They end when the deployment is dropped.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use corecast_loadgen::{Endpoint, Protocol, Target, TlsOptions};
use itertools::Itertools;
use tempfile::TempDir;

use crate::column::Column;
use crate::contender::{Nodes, Setup, Transport};
use crate::process::{Process, words};
use crate::servers::{Kind, Server};

const HOST: &str = "127.0.0.1";
const USER: &str = "bench";
const PASSWORD: &str = "not-a-secret";
/// A NATS cluster takes some seconds to elect its leader.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// The largest setup has three NATS servers with two ports each, and two nodes with one.
const MAX_PORTS: usize = 8;

pub struct Deployment {
    /// The first node's plain TCP port, which every setup opens.
    pub port: u16,
    /// Where and how the load generator connects.
    pub target: Target,
    processes: Vec<Process>,
    free_ports: Vec<u16>,
    /// What a further node needs in order to join, if the nodes are linked.
    link_settings: Vec<String>,
    /// The folder that holds the Unix socket and the certificate.
    folder: TempDir,
}

impl Deployment {
    /// Returns once messages can pass. A `first_port` of 0 leaves the ports to the kernel.
    pub fn start(server: &Server, setup: Setup, column: Column, first_port: u16) -> Result<Self> {
        let mut free_ports = free_ports(first_port)?;
        let port = free_ports.remove(0);
        let mut this = Self {
            port,
            target: plain_target(server.kind, setup, port),
            processes: Vec::new(),
            free_ports,
            link_settings: Vec::new(),
            folder: tempfile::tempdir()?,
        };
        let mut settings = settings(server.kind, setup, column);
        settings.extend(this.open_transport(setup.transport)?);
        settings.extend(this.declare_user(setup.channel_rules));
        match setup.nodes {
            Nodes::One => this.launch(server, port, &settings, "")?,
            Nodes::TwoOverNats {
                nats,
                nats_servers,
                ack,
            } => {
                settings.extend(words(&format!("--nats-ack {ack}")));
                let nats_ports = this.launch_nats(nats, nats_servers)?;
                this.launch_linked_nodes(server, &settings, &nats_ports)?;
            }
            Nodes::TwoInRedisCluster => this.launch_redis_cluster(server, &settings)?,
            Nodes::Bridged {
                redis,
                is_from_redis,
            } => {
                let mut ports = this.two_node_ports();
                ports.rotate_left(is_from_redis.into());
                let [port, redis_port] = ports;
                this.launch(
                    redis,
                    redis_port,
                    &self::settings(redis.kind, setup, column),
                    "",
                )?;
                let bridge = format!("--bridge-url redis://{HOST}:{redis_port}");
                this.launch(server, port, &settings, &bridge)?;
                this.await_fields([port; 2], "INFO bridge", &["bridge_state:up"])?;
            }
        }
        Ok(this)
    }

    /// Starts one more linked node, and returns its port.
    pub fn add_node(&mut self, server: &Server) -> Result<u16> {
        let port = self.take_port();
        self.launch(server, port, &self.link_settings.clone(), "")?;
        Ok(port)
    }

    /// The resident memory of the process with this index in [`Self::pids`].
    pub fn resident_bytes(&self, index: usize) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pids()[index]))?;
        let mut words = status.split_whitespace().skip_while(|&it| it != "VmRSS:");
        let kibibytes: f64 = words.nth(1).context("the server has gone")?.parse()?;
        Ok(kibibytes * 1024.0)
    }

    pub fn pids(&self) -> &[i32] {
        &self.target.server_pids
    }

    pub fn check_alive(&mut self) -> Result<()> {
        self.processes.iter_mut().try_for_each(Process::check_alive)
    }

    /// Points the target at the transport, and returns the settings that open it.
    fn open_transport(&mut self, transport: Transport) -> Result<Vec<String>> {
        let [socket, certificate, key] =
            ["socket", "cert.pem", "key.pem"].map(|name| self.folder.path().join(name));
        let mut settings = Vec::new();
        let mut set =
            |name: &str, value: &dyn ToString| settings.extend([name.into(), value.to_string()]);
        match transport {
            Transport::Tcp => {}
            Transport::Unix => {
                set("--unixsocket", &socket.display());
                self.target.socket = Some(socket);
            }
            Transport::Tls => {
                let made = rcgen::generate_simple_self_signed([HOST.into()])?;
                fs::write(&certificate, made.cert.pem())?;
                fs::write(&key, made.signing_key.serialize_pem())?;
                let port = self.take_port();
                set("--tls-port", &port);
                set("--tls-cert-file", &certificate.display());
                set("--tls-key-file", &key.display());
                set("--tls-auth-clients", &"no");
                self.target.port = Some(port);
                self.target.tls.tls = true;
                self.target.tls.cacert = Some(certificate);
            }
        }
        Ok(settings)
    }

    /// Gives the target a user's credentials, and returns the settings that declare that user.
    fn declare_user(&mut self, channel_rules: usize) -> Vec<String> {
        if channel_rules == 0 {
            return Vec::new();
        }
        self.target.user = Some(USER.into());
        self.target.password = Some(PASSWORD.into());
        let others = (1..channel_rules).map(|n| format!("&team.{n}.*")).join(" ");
        words(&format!(
            "--user {USER} on >{PASSWORD} +@all resetchannels {others} &load.*"
        ))
    }

    fn launch_nats(&mut self, nats: &Server, count: usize) -> Result<Vec<u16>> {
        let ports = Vec::from_iter((0..count).map(|_| (self.take_port(), self.take_port())));
        let url = |route_port| format!("nats://{HOST}:{route_port}");
        let routes = ports.iter().map(|&(_, route)| url(route)).join(",");
        for &(port, route_port) in &ports {
            let membership = match count {
                1 => String::new(),
                _ => format!(
                    "--name n{port} --cluster_name bench --cluster {} --routes {routes}",
                    url(route_port)
                ),
            };
            self.launch(nats, port, &words("--jetstream --store_dir ."), &membership)?;
        }
        Ok(ports.into_iter().map(|(port, _)| port).collect())
    }

    /// Each node uses another NATS server, if there are several.
    fn launch_linked_nodes(
        &mut self,
        server: &Server,
        settings: &[String],
        nats_ports: &[u16],
    ) -> Result<()> {
        let ports = self.two_node_ports();
        for (port, nats_port) in ports.into_iter().zip(nats_ports.iter().cycle()) {
            let url = words(&format!("--nats-url nats://{HOST}:{nats_port}"));
            self.link_settings = [settings, &url].concat();
            self.launch(server, port, &self.link_settings.clone(), "")?;
        }
        self.await_fields(ports, "INFO link", &["link_state:up", "link_peers:1"])
    }

    fn launch_redis_cluster(&mut self, server: &Server, settings: &[String]) -> Result<()> {
        let ports = self.two_node_ports();
        let bus_ports = [self.take_port(), self.take_port()];
        for (port, bus_port, slots) in itertools::izip!(ports, bus_ports, ["0 8191", "8192 16383"])
        {
            let membership = format!("--cluster-enabled yes --cluster-port {bus_port}");
            self.launch(server, port, settings, &membership)?;
            send_command(port, &format!("CLUSTER ADDSLOTSRANGE {slots}"))?;
        }
        send_command(
            ports[0],
            &format!("CLUSTER MEET {HOST} {} {}", ports[1], bus_ports[1]),
        )?;
        self.await_fields(
            ports,
            "CLUSTER INFO",
            &["cluster_state:ok", "cluster_known_nodes:2"],
        )
    }

    /// Returns both nodes' ports, and points the subscribers at the second node.
    fn two_node_ports(&mut self) -> [u16; 2] {
        let (host, port) = (HOST.into(), self.take_port());
        self.target.subscriber_addresses = vec![Endpoint::Tcp { host, port }];
        [self.port, port]
    }

    fn launch(
        &mut self,
        server: &Server,
        port: u16,
        settings: &[String],
        membership: &str,
    ) -> Result<()> {
        let bind = if server.kind == Kind::Nats {
            "--addr"
        } else {
            "--bind"
        };
        let own = words(&format!("{bind} {HOST} --port {port} {membership}"));
        let process = Process::start(&server.program, &[&own, settings].concat())?;
        self.target.server_pids.push(process.pid());
        self.processes.push(process);
        self.wait_until("listening", || TcpStream::connect((HOST, port)).is_ok())?;
        if self.target.socket.is_some() || self.target.tls.tls {
            // A server that answers has opened its other listeners too.
            send_command(port, "PING")?;
        }
        Ok(())
    }

    fn await_fields(&mut self, ports: [u16; 2], query: &str, fields: &[&str]) -> Result<()> {
        let has_all = |answer: String| fields.iter().all(|&field| answer.lines().contains(&field));
        self.wait_until(&fields.join(" and "), || {
            ports
                .iter()
                .all(|&port| send_command(port, query).is_ok_and(has_all))
        })
    }

    pub fn wait_until(&mut self, state: &str, is_reached: impl Fn() -> bool) -> Result<()> {
        let started = Instant::now();
        while !is_reached() {
            self.check_alive()?;
            ensure!(
                started.elapsed() < START_TIMEOUT,
                "not {state} after {START_TIMEOUT:?}"
            );
            sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    fn take_port(&mut self) -> u16 {
        self.free_ports.remove(0)
    }
}

fn settings(kind: Kind, setup: Setup, column: Column) -> Vec<String> {
    let mut settings = match kind {
        Kind::Nats => return Vec::new(),
        Kind::Corecast | Kind::Baseline => words(&format!(
            "--shards {}",
            setup.shards.unwrap_or(column.cpus())
        )),
        _ => vec!["--save".into(), String::new()],
    };
    if kind.has_io_threads() {
        settings.extend(words("--io-threads 2"));
    }
    if let Some(microseconds) = setup.busy_poll_us {
        settings.extend(words(&format!("--busy-poll {microseconds}")));
    }
    if setup.has_unlimited_backlog {
        settings.extend(words("--client-output-buffer-limit pubsub 0 0 0"));
    }
    settings
}

fn plain_target(kind: Kind, setup: Setup, port: u16) -> Target {
    Target {
        host: HOST.into(),
        port: Some(port),
        socket: None,
        subscriber_addresses: Vec::new(),
        tls: TlsOptions::default(),
        protocol: match kind {
            Kind::Nats => Protocol::Nats,
            _ if setup.speaks_resp3 => Protocol::Resp3,
            _ => Protocol::Resp2,
        },
        user: None,
        password: None,
        server_pids: Vec::new(),
    }
}

/// Listeners on free ports from `first_port` up, or on any if that is 0.
pub fn listeners(first_port: u16) -> impl Iterator<Item = TcpListener> {
    let ports = (first_port..=u16::MAX).map(move |port| if first_port == 0 { 0 } else { port });
    ports.filter_map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok())
}

fn free_ports(first_port: u16) -> Result<Vec<u16>> {
    // All listeners are open at once, so that their ports differ.
    let held = Vec::from_iter(listeners(first_port).take(MAX_PORTS));
    ensure!(held.len() == MAX_PORTS, "too few ports are free");
    held.iter()
        .map(|listener| Ok(listener.local_addr()?.port()))
        .collect()
}

pub fn send_command(port: u16, command: &str) -> Result<String> {
    let mut connection =
        redis::Client::open((HOST, port))?.get_connection_with_timeout(START_TIMEOUT)?;
    connection.set_read_timeout(Some(START_TIMEOUT))?;
    let answer = redis::Cmd::new().arg(words(command)).query(&mut connection);
    answer.with_context(|| format!("{command} failed"))
}
