// Moves a fleet of Socket.IO processes from Redis to the broker and back, as docs/migration.md says.
// Every process broadcasts all the time, and has one visitor. The argument is Redis's port.

const assert = require("node:assert/strict");
const { fork } = require("node:child_process");
const { once } = require("node:events");
const http = require("node:http");
const { createAdapter } = require("@socket.io/redis-adapter");
const { createClient } = require("redis");
const { Server } = require("socket.io");
const { io } = require("socket.io-client");
const { fail, main, waitUntil } = require("./program");

const FLEET_SIZE = 3;
const BROADCAST_MILLISECONDS = 10;

const connect = (address) => createClient({ socket: address }).on("error", fail).connect();

/** One process of the fleet. It answers each order with the number of its broadcasts. */
async function serve(address) {
  const [publisher, subscriber] = await Promise.all([connect(address), connect(address)]);
  const web = http.createServer().listen(0, address.host);
  await once(web, "listening");
  const server = new Server(web, { adapter: createAdapter(publisher, subscriber) });
  await subscriber.ping();
  let count = 0;
  let timer;
  process.on("disconnect", () => process.exit(0));
  process.on("message", (order) => {
    if (order === "start") {
      timer = setInterval(() => server.emit("news", process.pid, count++), BROADCAST_MILLISECONDS);
    } else if (order === "stop") {
      clearInterval(timer);
    }
    process.send(count);
  });
  process.send(web.address().port);
  await once(process, "disconnect");
}

async function ask(site, order) {
  site.child.send(order);
  return (await once(site.child, "message"))[0];
}

/** Adds a process, whose visitor must get all that is broadcast from now on, once and in order. */
async function join(fleet, { host, port }) {
  const child = fork(__filename, [host, port]);
  const [webPort] = await once(child, "message");
  const visitor = io(`http://${host}:${webPort}`, { transports: ["websocket"] });
  const [first, next] = [new Map(), new Map()];
  visitor.on("disconnect", (reason) => assert.equal(reason, "io client disconnect"));
  visitor.on("news", (sender, number) => {
    if (!first.has(sender)) first.set(sender, number);
    assert.equal(number, next.get(sender) ?? number);
    next.set(sender, number + 1);
  });
  await once(visitor, "connect");
  const due = new Map();
  for (const other of fleet) due.set(other.child.pid, await ask(other, "count"));
  const site = { child, visitor, first, next, due };
  fleet.push(site);
  await ask(site, "start");
}

/** Waits until every visitor has what has been broadcast so far, and at least one of each sender. */
async function check(fleet) {
  for (const sender of fleet) {
    const [pid, count] = [sender.child.pid, await ask(sender, "count")];
    for (const { first, next, due } of fleet) {
      await waitUntil(() => next.get(pid) >= count, `broadcast ${count} of ${pid} arrives`);
      assert(first.get(pid) <= (due.get(pid) ?? 0), `the first broadcasts of ${pid} are missing`);
    }
  }
}

async function replaceEach(fleet, address) {
  for (let moved = 0; moved < FLEET_SIZE; moved++) {
    await join(fleet, address);
    await check(fleet);
    await ask(fleet[0], "stop");
    await check(fleet);
    const { visitor, child } = fleet.shift();
    visitor.close();
    child.disconnect();
  }
}

async function move(broker, redisPort) {
  const redis = { ...broker, port: Number(redisPort) };
  const admin = await connect(broker);
  async function setBridge(url, state) {
    await admin.configSet("bridge-url", url);
    const isReached = async () => (await admin.info("bridge")).includes(`bridge_state:${state}`);
    await waitUntil(isReached, `the bridge's state is ${state}`);
  }

  const fleet = [];
  while (fleet.length < FLEET_SIZE) await join(fleet, redis);
  await admin.configSet("bridge-patterns", "socket.io*");
  for (const destination of [broker, redis]) {
    await setBridge(`redis://${redis.host}:${redis.port}`, "up");
    await replaceEach(fleet, destination);
    await setBridge("", "none");
    await check(fleet);
  }
}

main(process.send ? serve : move);
