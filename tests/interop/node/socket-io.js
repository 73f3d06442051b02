// Two Socket.IO servers, each with one visitor, that share nothing but the broker.
// A port after the adapter's name puts the second server on another node.

const assert = require("node:assert/strict");
const { EventEmitter, once } = require("node:events");
const http = require("node:http");
const { createAdapter, createShardedAdapter } = require("@socket.io/redis-adapter");
const { createClient } = require("redis");
const { Server } = require("socket.io");
const { io } = require("socket.io-client");
const { Inbox, NUMBERS, fail, main } = require("./program");

const ADAPTERS = { plain: createAdapter, sharded: createShardedAdapter };

const connect = (socket) => createClient({ socket }).on("error", fail).connect();

async function startSite(address, adapter, room) {
  const [publisher, subscriber] = await Promise.all([address, address].map(connect));
  const web = http.createServer().listen(0, address.host);
  await once(web, "listening");
  const server = new Server(web, { adapter: ADAPTERS[adapter](publisher, subscriber) });

  const inbox = new Inbox();
  const visitor = io(`http://${address.host}:${web.address().port}`, { transports: ["websocket"] });
  visitor.on("news", inbox.add).on("question", (answer) => answer(room));
  const [[socket]] = await Promise.all([once(server, "connection"), once(visitor, "connect")]);
  await socket.join(room);
  // The adapter does not wait for its subscriptions. This reply follows their acks.
  await subscriber.ping();

  async function close() {
    visitor.close();
    await server.close();
    await Promise.all([publisher.close(), subscriber.close()]);
  }
  return { server, inbox, id: socket.id, close };
}

main(async (address, adapter, westPort = address.port) => {
  const east = await startSite(address, adapter, "east");
  const westAddress = { ...address, port: Number(westPort) };
  const west = await startSite(westAddress, adapter, "west");

  NUMBERS.forEach((number) => east.server.emit("news", number));
  for (const site of [east, west]) {
    await site.inbox.expect(NUMBERS.map((number) => [number]));
  }

  const binary = Buffer.from([0, 13, 10, 255]);
  west.server.to("nobody").emit("news", "lost");
  west.server.to("east").emit("news", binary);
  await east.inbox.expect([[binary]]);

  // These wait for as many servers as PUBSUB NUMSUB or SHARDNUMSUB counts.
  const ids = (sockets) => sockets.map((socket) => socket.id).sort();
  assert.deepEqual(ids(await east.server.fetchSockets()), ids([east, west]));
  assert.deepEqual(ids(await east.server.in("west").fetchSockets()), [west.id]);
  const answers = await west.server.timeout(20_000).emitWithAck("question");
  assert.deepEqual(answers.sort(), ["east", "west"]);

  // Whoever hears of a server's coming or going counts it rightly from that moment.
  const [herald, listener] = await Promise.all([westAddress, address].map(connect));
  const news = new EventEmitter();
  await listener.subscribe("fleet", () => news.emit("change"));
  async function expectOnNews(sites) {
    const fetched = once(news, "change").then(() => east.server.fetchSockets());
    const [sockets] = await Promise.all([fetched, herald.publish("fleet", "")]);
    assert.deepEqual(ids(sockets), ids(sites));
  }
  await west.close();
  await expectOnNews([east]);
  for (let round = 0; round < 5; round++) {
    const newcomer = await startSite(westAddress, adapter, "new");
    await expectOnNews([east, newcomer]);
    await newcomer.close();
    await expectOnNews([east]);
  }
  await east.close();
});
