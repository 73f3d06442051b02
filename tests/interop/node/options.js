// Subscriptions with an option, before and after each library's own reconnect.

const assert = require("node:assert/strict");
const { Redis } = require("ioredis");
const { createClient } = require("redis");
const { Inbox, NUMBERS, fail, main, waitUntil } = require("./program");

const GROUP = "jobs.*[]group=workers";
const WATCH = "rooms.*[]watch";

// The connections are killed on purpose, so their errors are no fault.
const SUBSCRIBERS = {
  async ioredis(address, protocol, pattern, listener) {
    const client = new Redis({ ...address, protocol }).on("error", () => {});
    client.on("pmessage", (echo, channel, payload) => {
      assert.equal(echo, pattern);
      listener(channel, payload);
    });
    await client.psubscribe(pattern);
  },
  async "node-redis"(socket, RESP, pattern, listener) {
    const client = createClient({ socket, RESP, name: "subscriber" }).on("error", () => {});
    await client.connect();
    await client.pSubscribe(pattern, (payload, channel) => listener(channel, payload));
  },
};

async function killSubscribers(operator) {
  const clients = (await operator.client("list")).split("\n");
  for (const line of clients.filter((client) => / psub=[1-9]/.test(client))) {
    await operator.client("kill", "id", /^id=(\d+)/.exec(line)[1]);
  }
}

async function checkGroup(operator, subscribe) {
  const shares = [[], []];
  for (const share of shares) {
    await subscribe(GROUP, (_, payload) => share.push(Number(payload)));
  }
  for (let round = 0; round < 2; round++) {
    const members = async () => (await operator.pubsub("patterns", "jobs*")).at(1);
    await waitUntil(async () => (await members()) === 2, "both are members");
    await operator.pipeline(NUMBERS.map((number) => ["publish", "jobs.a", number])).exec();
    await waitUntil(() => shares.flat().length >= NUMBERS.length, "all jobs arrive");
    const [first, second] = shares.map((share) => share.splice(0));
    assert.equal(first.length, second.length);
    const all = [...first, ...second].sort((a, b) => a - b);
    assert.deepEqual(all, NUMBERS.map(Number));
    await killSubscribers(operator);
  }
}

async function checkWatch(operator, subscribe) {
  const member = operator.duplicate().on("error", fail);
  await member.subscribe("rooms.1");
  const inbox = new Inbox();
  await subscribe(WATCH, inbox.add);
  for (let round = 0; round < 2; round++) {
    await inbox.expect([
      [WATCH, "reset"],
      ["rooms.1", "1"],
    ]);
    await member.subscribe("rooms.2");
    await member.unsubscribe("rooms.2");
    await inbox.expect([
      ["rooms.2", "1"],
      ["rooms.2", "0"],
    ]);
    await killSubscribers(operator);
  }
}

const CHECKS = { group: checkGroup, watch: checkWatch };

main(async (address, library, protocol, option) => {
  const operator = new Redis({ ...address, protocol: 2 }).on("error", fail);
  const subscribe = (...rest) => SUBSCRIBERS[library](address, Number(protocol), ...rest);
  await CHECKS[option](operator, subscribe);
});
