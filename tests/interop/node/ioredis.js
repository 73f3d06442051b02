const assert = require("node:assert/strict");
const { once } = require("node:events");
const { Cluster, Redis } = require("ioredis");
const { Inbox, NUMBERS, fail, main } = require("./program");

const CLIENTS = {
  standalone: (address, protocol) =>
    new Redis({ ...address, protocol, connectionName: "interop", db: 3 }),
  cluster: (address, protocol) =>
    new Cluster([address], { shardedSubscribers: true, redisOptions: { protocol } }),
};

main(async (address, topology, protocol) => {
  const connect = () => CLIENTS[topology](address, Number(protocol)).on("error", fail);
  const clients = [connect(), connect()];
  await Promise.all(clients.map((client) => once(client, "ready")));
  const [publisher, subscriber] = clients;
  const inbox = new Inbox();
  subscriber.on("message", (channel, payload) => inbox.add("message", channel, payload));
  subscriber.on("pmessage", (...details) => inbox.add("pmessage", ...details));
  subscriber.on("smessage", (channel, payload) => inbox.add("smessage", channel, payload));

  assert.equal(await subscriber.subscribe("news"), 1);
  await publisher.pipeline(NUMBERS.map((number) => ["publish", "news", number])).exec();
  await inbox.expect(NUMBERS.map((number) => ["message", "news", number]));

  assert.equal(await subscriber.psubscribe("n*"), 2);
  assert.equal(await publisher.publish("news", "both"), 2);
  await inbox.expect([
    ["message", "news", "both"],
    ["pmessage", "n*", "news", "both"],
  ]);

  assert.equal(await subscriber.unsubscribe("news"), 1);
  assert.equal(await publisher.publish("news", "late"), 1);
  await inbox.expect([["pmessage", "n*", "news", "late"]]);

  for (const channel of ["orders", "{user}:1"]) {
    await subscriber.ssubscribe(channel);
    assert.equal(await publisher.spublish(channel, "grüße\r\n"), 1);
    await inbox.expect([["smessage", channel, "grüße\r\n"]]);
  }

  assert.deepEqual(await Promise.all(clients.map((client) => client.quit())), ["OK", "OK"]);
});
