//! The commands of Redis that need keys or scripts. They are unknown here like any other,
//! but they show that an application expects more than Pub/Sub, so the first is logged.

use crate::server::Server;

const KEY_COMMANDS: &str = "\
    append bitcount bitfield bitfield_ro bitop bitpos blmove blmpop blpop brpop brpoplpush \
    bzmpop bzpopmax bzpopmin copy dbsize decr decrby del delex digest dump eval eval_ro evalsha \
    evalsha_ro exists expire expireat expiretime fcall fcall_ro flushall flushdb function geoadd \
    geodist geohash geopos georadius georadius_ro georadiusbymember georadiusbymember_ro \
    geosearch geosearchstore get getbit getdel getex getrange getset hdel hexists hexpire \
    hexpireat hexpiretime hget hgetall hgetdel hgetex hincrby hincrbyfloat hkeys hlen hmget \
    hmset hpersist hpexpire hpexpireat hpexpiretime hpttl hrandfield hscan hset hsetex hsetnx \
    hstrlen httl hvals incr incrby incrbyfloat increx keys lcs lindex linsert llen lmove lmpop \
    lpop lpos lpush lpushx lrange lrem lset ltrim mget migrate move mset msetex msetnx object \
    persist pexpire pexpireat pexpiretime pfadd pfcount pfdebug pfmerge pfselftest psetex pttl \
    randomkey rename renamenx restore rpop rpoplpush rpush rpushx sadd scan scard script sdiff \
    sdiffstore set setbit setex setnx setrange sinter sintercard sinterstore sismember smembers \
    smismember smove sort sort_ro spop srandmember srem sscan strlen substr sunion sunionstore \
    touch ttl type unlink unwatch wait waitaof watch xack xackdel xadd xautoclaim xcfgset xclaim \
    xdel xdelex xgroup xidmprecord xinfo xlen xnack xpending xrange xread xreadgroup xrevrange \
    xsetid xtrim zadd zcard zcount zdiff zdiffstore zincrby zinter zintercard zinterstore \
    zlexcount zmpop zmscore zpopmax zpopmin zrandmember zrange zrangebylex zrangebyscore \
    zrangestore zrank zrem zremrangebylex zremrangebyrank zremrangebyscore zrevrange \
    zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion zunionstore";

pub fn explain_first(server: &Server, name: &[u8]) {
    let mut known = KEY_COMMANDS.split(' ');
    if !server.has_seen_key_command()
        && let Some(command) = known.find(|known| known.as_bytes().eq_ignore_ascii_case(name))
        && server.is_first_key_command()
    {
        tracing::warn!(
            "a client sent {} and got \"unknown command\": corecast does Pub/Sub only and stores \
             nothing, so keys and scripts need a Redis of their own",
            command.to_uppercase()
        );
    }
}
