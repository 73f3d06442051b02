const assert = require("node:assert/strict");
const { createClient, createCluster } = require("redis");
const { Inbox, NUMBERS, fail, main } = require("./program");

const CLIENTS = {
  standalone: (socket, RESP) => createClient({ socket, RESP, name: "interop", database: 3 }),
  cluster: (socket, RESP) => createCluster({ rootNodes: [{ socket }], RESP }),
};

main(async (address, topology, protocol) => {
  const connect = () => CLIENTS[topology](address, Number(protocol)).on("error", fail).connect();
  const [publisher, subscriber] = await Promise.all([connect(), connect()]);
  const inbox = new Inbox();
  const listener = (kind) => (payload, channel) => inbox.add(kind, channel, payload);

  await subscriber.subscribe("news", listener("channel"));
  await Promise.all(NUMBERS.map((number) => publisher.publish("news", number)));
  await inbox.expect(NUMBERS.map((number) => ["channel", "news", number]));

  await subscriber.pSubscribe("n*", listener("pattern"));
  assert.deepEqual(await publisher.multi().publish("news", "both").exec(), [2]);
  await inbox.expect([
    ["channel", "news", "both"],
    ["pattern", "news", "both"],
  ]);

  await subscriber.sSubscribe("news", listener("shard"));
  assert.equal(await publisher.sPublish("news", "grüße\r\n"), 1);
  await inbox.expect([["shard", "news", "grüße\r\n"]]);

  await subscriber.unsubscribe("news");
  assert.equal(await publisher.publish("news", "late"), 1);
  await inbox.expect([["pattern", "news", "late"]]);

  await Promise.all([publisher.close(), subscriber.close()]);
});
