//! The broker's account of itself.

use crate::raw::Raw;

pub struct Info(String);

impl Info {
    pub fn ask(connection: &mut Raw) -> Self {
        Self(connection.ask("INFO everything"))
    }

    pub fn number(&self, name: &str) -> f64 {
        crate::info::field(&self.0, name).parse().unwrap()
    }

    /// What an idle broker, whose one client is the asker, would not report.
    pub fn leftovers(&self) -> Vec<String> {
        let idle_figures = [
            ("connected_clients", 1.0),
            ("pubsub_clients", 0.0),
            ("pubsub_channels", 0.0),
            ("pubsub_patterns", 0.0),
            ("pubsubshard_channels", 0.0),
            ("client_budget_used", 0.0),
        ];
        let totals = (idle_figures.into_iter())
            .filter(|&(name, idle)| self.number(name) != idle)
            .map(|(name, _)| format!("{name}:{}", self.number(name)));
        let shards = Vec::from_iter(self.0.lines().filter(|line| line.starts_with("shard_")));
        assert_eq!(shards.len() as f64, self.number("shards"));
        let is_idle = |shard: &&str| {
            let mut zeros = [",subscriptions=0,", ",backlog_bytes=0,"].into_iter();
            zeros.all(|zero| shard.contains(zero))
        };
        let busy_shards = shards.into_iter().filter(|shard| !is_idle(shard));
        totals.chain(busy_shards.map(String::from)).collect()
    }

    pub fn summary(&self) -> String {
        let cpu_seconds = self.number("used_cpu_sys") + self.number("used_cpu_user");
        format!(
            "{} connections, {} evicted, peak {:.1} MiB, {:.2} cores",
            self.number("total_connections_received"),
            self.number("evicted_clients"),
            self.number("used_memory_peak") / f64::from(1 << 20),
            cpu_seconds / self.number("uptime_in_seconds"),
        )
    }
}
