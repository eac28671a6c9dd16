// The phone's end of the relay. All machines on one ntfy server share one connection to it.

import { Opener, seal } from "./envelope.js";

const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [1000, 30_000];
/** The server sends a line every 45 seconds. */
const SILENCE_MS = 100_000;
const SEND_MS = 10_000;
const MAX_LINE = 16_384;

export class RelayTrouble extends Error {}

/** @param {Response} response */
function ensureAccepted({ ok, status }) {
  if (status === 429) throw new RelayTrouble("The relay takes no more from this phone for now.");
  if (!ok) throw new RelayTrouble(`The relay answered with status ${status}.`);
}

class Server {
  #relay;
  /** @type {Map<string, { opener: Opener, readers: Set<Reader> }>} */
  #topics = new Map();
  #connection = new AbortController();
  /** From when on the server is asked for the messages that it has kept. */
  #since = "all";
  #isStarting = false;
  isConnected = false;

  /** @param {Relay} relay */
  constructor(relay) {
    this.#relay = relay;
  }

  /**
   * A header would cost a request more, since a browser asks first whether it may send one.
   * @param {string} path
   */
  #address(path) {
    const { server, token } = this.#relay;
    const url = new URL(path, server);
    if (token) url.searchParams.set("auth", btoa(`Bearer ${token}`).replaceAll("=", ""));
    return url;
  }

  /**
   * @param {Channel} channel
   * @param {Reader} reader
   * @param {AbortSignal} signal ends its reading
   */
  listen(channel, reader, signal) {
    const topic = this.#topics.get(channel.inbound) ?? { opener: new Opener(channel), readers: new Set() };
    topic.readers.add(reader);
    signal.addEventListener("abort", () => topic.readers.delete(reader));
    if (this.#topics.has(channel.inbound)) return;
    this.#topics.set(channel.inbound, topic);
    this.#since = "all";
    this.reconnect();
  }

  /** Calls that come together make one connection. */
  reconnect() {
    if (this.#isStarting) return;
    this.#isStarting = true;
    setTimeout(() => {
      this.#isStarting = false;
      this.#connection.abort();
      this.#connection = new AbortController();
      for (const [name, { readers }] of this.#topics) if (!readers.size) this.#topics.delete(name);
      if (this.#topics.size) this.#stayConnected(this.#connection.signal);
    });
  }

  /** @param {boolean} isConnected */
  #announce(isConnected) {
    this.isConnected = isConnected;
    for (const { readers } of this.#topics.values()) for (const reader of readers) reader.onConnection?.();
  }

  /** @param {AbortSignal} signal */
  async #stayConnected(signal) {
    for (let pause = FIRST_PAUSE_MS; !signal.aborted; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
      const began = Date.now();
      await this.#read(signal).catch(() => {});
      if (signal.aborted) return;
      this.#announce(false);
      if (Date.now() - began > LONGEST_PAUSE_MS) pause = FIRST_PAUSE_MS;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  /** @param {AbortSignal} signal */
  async #read(signal) {
    const silence = new AbortController();
    let timer = setTimeout(() => silence.abort(), SEND_MS);
    const url = this.#address(`${[...this.#topics.keys()].join()}/json?since=${this.#since}`);
    const response = await fetch(url, { cache: "no-store", signal: AbortSignal.any([signal, silence.signal]) });
    ensureAccepted(response);
    this.#announce(true);
    const stream = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let unread = ""; unread.length < MAX_LINE; ) {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), SILENCE_MS);
      const chunk = (await stream?.read())?.value;
      if (chunk === undefined) return;
      const lines = (unread + chunk).split("\n");
      unread = lines.pop() ?? "";
      // What the machine did not write fails to open, and is dropped.
      for (const line of lines) await this.#take(line).catch(() => {});
    }
  }

  /** @param {string} line */
  async #take(line) {
    const { topic, message, time } = JSON.parse(line);
    const known = this.#topics.get(topic);
    const signed = await known?.opener.take(message);
    if (!known || !signed) return;
    if (!this.#isStarting) this.#since = String(Number(time) - 1);
    for (const reader of [...known.readers]) await reader.onMessage(signed);
  }

  /**
   * @param {Channel} channel
   * @param {Signed} request
   */
  async publish(channel, request) {
    const options = { method: "POST", body: await seal(channel, request), signal: AbortSignal.timeout(SEND_MS) };
    const response = await fetch(this.#address(`${channel.outbound}?firebase=no`), options).catch(() => {
      throw new RelayTrouble("The relay cannot be reached.");
    });
    ensureAccepted(response);
  }
}

/** @type {Map<string, Server>} */
const servers = new Map();

/** @param {Relay} relay */
export function serverOf(relay) {
  const name = `${relay.server} ${relay.token}`;
  const server = servers.get(name) ?? new Server(relay);
  servers.set(name, server);
  return server;
}

// A phone that has slept cannot rely on its connections.
for (const event of ["online", "visibilitychange"]) {
  addEventListener(event, () => document.hidden || servers.forEach((server) => server.reconnect()));
}
