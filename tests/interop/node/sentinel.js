// Finds a node through two sentinels, ends that node, and goes on with the other.

const assert = require("node:assert/strict");
const { Redis } = require("ioredis");
const { createSentinel } = require("redis");
const { main, waitUntil } = require("./program");

const name = "any-name";
// Errors are expected while the first node is gone.
const ignore = () => {};

const CLIENTS = {
  ioredis: async (sentinels, protocol) => {
    const client = new Redis({ sentinels, name, protocol }).on("error", ignore);
    client.listen = (channel, listener) => client.on("message", listener).subscribe(channel);
    return client;
  },
  "node-redis": async (sentinelRootNodes, RESP) => {
    const client = createSentinel({ sentinelRootNodes, name, RESP }).on("error", ignore);
    await client.connect();
    return {
      listen: (channel, listener) => client.subscribe(channel, listener),
      publish: (channel, payload) => client.publish(channel, payload),
    };
  },
};

main(async (first, otherHost, pid, library, protocol) => {
  const connect = () => CLIENTS[library]([first, { ...first, host: otherHost }], Number(protocol));
  const [publisher, subscriber] = [await connect(), await connect()];
  const heard = new Set();
  await subscriber.listen("news", (...details) => details.forEach((detail) => heard.add(detail)));
  assert.equal(await publisher.publish("news", "before"), 1);
  await waitUntil(() => heard.has("before"), "the first node delivers");

  process.kill(Number(pid), "SIGKILL");
  await waitUntil(async () => {
    await publisher.publish("news", "after").catch(ignore);
    return heard.has("after");
  }, "the second node delivers");
});
