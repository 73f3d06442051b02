//! The commands of Redis 8 and Valkey 9 that do not exist here. A rule may name them, to no effect.

/// The commands that need keys, and those of Redis's functions.
pub const KEY_COMMANDS: &str = "\
    append bitcount bitfield bitfield_ro bitop bitpos blmove blmpop blpop brpop brpoplpush \
    bzmpop bzpopmax bzpopmin copy decr decrby del delex digest dump \
    exists expire expireat expiretime fcall fcall_ro flushall flushdb function geoadd \
    geodist geohash geopos georadius georadius_ro georadiusbymember georadiusbymember_ro \
    geosearch geosearchstore get getbit getdel getex getrange getset hdel hexists hexpire \
    hexpireat hexpiretime hget hgetall hgetdel hgetex hincrby hincrbyfloat hkeys hlen hmget \
    hmset hpersist hpexpire hpexpireat hpexpiretime hpttl hrandfield hscan hset hsetex hsetnx \
    hstrlen httl hvals incr incrby incrbyfloat increx keys lcs lindex linsert llen lmove lmpop \
    lpop lpos lpush lpushx lrange lrem lset ltrim mget migrate move mset msetex msetnx object \
    persist pexpire pexpireat pexpiretime pfadd pfcount pfdebug pfmerge pfselftest psetex pttl \
    randomkey rename renamenx restore rpop rpoplpush rpush rpushx sadd scan scard sdiff \
    sdiffstore set setbit setex setnx setrange sinter sintercard sinterstore sismember smembers \
    smismember smove sort sort_ro spop srandmember srem sscan strlen substr sunion sunionstore \
    touch ttl type unlink unwatch wait waitaof watch xack xackdel xadd xautoclaim xcfgset xclaim \
    xdel xdelex xgroup xidmprecord xinfo xlen xnack xpending xrange xread xreadgroup xrevrange \
    xsetid xtrim zadd zcard zcount zdiff zdiffstore zincrby zinter zintercard zinterstore \
    zlexcount zmpop zmscore zpopmax zpopmin zrandmember zrange zrangebylex zrangebyscore \
    zrangestore zrank zrem zremrangebylex zremrangebyrank zremrangebyscore zrevrange \
    zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion zunionstore";

const OTHER_COMMANDS: &str = "\
    acl|deluser acl|dryrun acl|genpass acl|getuser acl|save acl|setuser arcount ardel ardelrange \
    arget argetrange argrep arinfo arinsert arlastitems arlen armget armset arnext arop arring \
    arscan arseek arset asking bgrewriteaof bgsave client|import-source client|pause \
    client|unblock client|unpause clusterscan cluster|addslots cluster|addslotsrange \
    cluster|bumpepoch cluster|cancelslotmigrations cluster|count-failure-reports \
    cluster|countkeysinslot cluster|delslots cluster|delslotsrange cluster|failover \
    cluster|flushslot cluster|flushslots cluster|forget cluster|getkeysinslot \
    cluster|getslotmigrations cluster|links cluster|meet cluster|migrateslots cluster|migration \
    cluster|myshardid cluster|replicas cluster|replicate cluster|reset cluster|saveconfig \
    cluster|set-config-epoch cluster|setslot cluster|slaves cluster|slot-stats cluster|syncslots \
    commandlog command|getkeysandflags config|rewrite debug delifeq failover hotkeys lastsave \
    latency|doctor latency|graph lolwut memory module psync replconf replicaof restore-asking \
    save slaveof swapdb sync trimslots vadd vcard vdim vemb vgetattr vinfo vismember vlinks \
    vrandmember vrange vrem vsetattr vsim";

/// The modules that come with Redis: each one's category, and how its commands begin.
const MODULES: [(&str, &str); 8] = [
    ("bloom", "bf."),
    ("cms", "cms."),
    ("cuckoo", "cf."),
    ("json", "json."),
    ("search", "ft."),
    ("tdigest", "tdigest."),
    ("timeseries", "ts."),
    ("topk", "topk."),
];

pub fn is_command(name: &str) -> bool {
    let mut known = KEY_COMMANDS.split(' ').chain(OTHER_COMMANDS.split(' '));
    known.any(|known| known == name) || MODULES.iter().any(|(_, start)| name.starts_with(start))
}

/// A rule may name any subcommand or argument of these, such as `script|kill`.
pub fn is_scripting(name: &str) -> bool {
    ["eval", "eval_ro", "evalsha", "evalsha_ro", "script"].contains(&name)
}

pub fn is_module_category(name: &str) -> bool {
    MODULES.iter().any(|&(category, _)| category == name)
}
