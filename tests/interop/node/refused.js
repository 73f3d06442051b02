// The node's link is down, and the application must be told so.

const assert = require("node:assert/strict");
const { Cluster, Redis } = require("ioredis");
const { createClient, createCluster } = require("redis");
const { fail, main } = require("./program");

main(async (socket) => {
  const clients = [
    new Redis(socket).on("error", fail),
    new Cluster([socket]).on("error", fail),
    await createClient({ socket }).on("error", fail).connect(),
    await createCluster({ rootNodes: [{ socket }] })
      .on("error", fail)
      .connect(),
  ];
  for (const client of clients) {
    await assert.rejects(client.publish("news", "refused"), { message: /^NOLINK / });
  }
});
