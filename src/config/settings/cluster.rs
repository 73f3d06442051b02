//! How this node joins others, and what it tells cluster clients.

use super::{Setting, yes_or_no};
use crate::config::value::{host, integer, switch};

pub static SETTINGS: &[Setting] = &[
    Setting {
        name: "cluster-enabled",
        shape: "yes/no",
        live: false,
        help: "Answers cluster clients as one node that owns every slot.",
        set: |config, text| switch(text).map(|v| config.cluster_enabled = v),
        get: |config| yes_or_no(config.cluster_enabled),
    },
    Setting {
        name: "cluster-announce-ip",
        shape: "HOST",
        live: true,
        help: "The address that cluster clients are told to use. Empty stands for the one that \
               they connected to.",
        set: |config, text| host(text).map(|v| config.cluster_announce_ip = v),
        get: |config| config.cluster_announce_ip.clone().unwrap_or_default(),
    },
    Setting {
        name: "cluster-announce-port",
        shape: "PORT",
        live: true,
        help: "The port that cluster clients are told to use. 0 stands for `port`.",
        set: |config, text| integer(text, 0..=u16::MAX).map(|v| config.cluster_announce_port = v),
        get: |config| config.cluster_announce_port.to_string(),
    },
];
