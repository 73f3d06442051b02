// What the programs share. Each is run as `node PROGRAM HOST PORT [ARGUMENT...]`.

const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");

const PATIENCE_MILLISECONDS = 20_000;

async function waitUntil(condition, description) {
  const deadline = Date.now() + PATIENCE_MILLISECONDS;
  while (!(await condition())) {
    assert(Date.now() < deadline, `gave up waiting until ${description}`);
    await sleep(5);
  }
}

/** Collects what listeners are given, in order. */
class Inbox {
  #received = [];

  add = (...item) => this.#received.push(item);

  async expect(expected) {
    const description = `${JSON.stringify(expected.at(-1))} arrives`;
    await waitUntil(() => this.#received.length >= expected.length, description);
    assert.deepEqual(this.#received.splice(0), expected);
  }
}

/** For "error" events: clients would otherwise hide a fault by reconnecting. */
function fail(error) {
  console.error(error);
  process.exit(1);
}

/** Exits at once: Socket.IO's adapter keeps the timer of an answered request running. */
function succeed() {
  process.stdout.write("delivered\n", () => process.exit(0));
}

function main(check) {
  const [host, port, ...rest] = process.argv.slice(2);
  assert(host && Number(port), "usage: node PROGRAM HOST PORT [ARGUMENT...]");
  check({ host, port: Number(port) }, ...rest).then(succeed, fail);
}

const NUMBERS = Array.from({ length: 200 }, (_, number) => String(number));

module.exports = { Inbox, NUMBERS, fail, main, waitUntil };
