// How messages pass the relay: encrypted, and from the machine also compressed and in pieces. docs/phone-protocol.md has the format.

import { bytes, hex, hmac } from "./keys.js";

const { subtle } = crypto;
const NONCE_BYTES = 12;
const TOPIC_DIGITS = 24;
/** A piece begins with its message's id, its own number, how many there are, and its length. */
const [NUMBER, COUNT, LENGTH, CONTENT] = [8, 9, 10, 12];
const PADDING = 256;
const MAX_UNFINISHED = 16;

/**
 * @param {Uint8Array} secret
 * @returns {Promise<Channel>}
 */
export async function channelOf(secret) {
  const key = await subtle.digest("SHA-256", new Uint8Array([...bytes("warden relay\n"), ...secret]));
  /** @param {string} purpose */
  const topic = async (purpose) => hex(await hmac(key, purpose)).slice(0, TOPIC_DIGITS);
  const cipher = await subtle.importKey("raw", await hmac(key, "cipher"), "AES-GCM", false, ["encrypt", "decrypt"]);
  return { outbound: await topic("to machine"), inbound: await topic("to device"), cipher };
}

/**
 * @param {Channel} channel
 * @param {Signed} request
 */
export async function seal({ cipher, outbound }, request) {
  const [iv, text] = [crypto.getRandomValues(new Uint8Array(NONCE_BYTES)), JSON.stringify(request)];
  const padded = bytes(text.padEnd(Math.ceil(text.length / PADDING) * PADDING));
  const sealed = await subtle.encrypt({ name: "AES-GCM", iv, additionalData: bytes(outbound) }, cipher, padded);
  return btoa(String.fromCharCode(...iv, ...new Uint8Array(sealed)));
}

/** Puts the machine's messages together, in whatever order their pieces come. */
export class Opener {
  #channel;
  /** @type {Map<string, Map<number, ArrayBuffer>>} */
  #unfinished = new Map();

  /** @param {Channel} channel */
  constructor(channel) {
    this.#channel = channel;
  }

  /**
   * Gives the message that this piece completes, if any. It throws if the machine did not write the piece.
   * @param {string} message
   * @returns {Promise<Signed | undefined>}
   */
  async take(message) {
    const sealed = Uint8Array.from(atob(message), (character) => character.charCodeAt(0));
    const how = { name: "AES-GCM", iv: sealed.subarray(0, NONCE_BYTES), additionalData: bytes(this.#channel.inbound) };
    const piece = await subtle.decrypt(how, this.#channel.cipher, sealed.subarray(NONCE_BYTES));
    const [id, header] = [hex(piece.slice(0, NUMBER)), new DataView(piece)];
    const pieces = this.#unfinished.get(id) ?? new Map();
    pieces.set(header.getUint8(NUMBER), piece.slice(CONTENT, CONTENT + header.getUint16(LENGTH)));
    if (pieces.size < header.getUint8(COUNT)) {
      this.#unfinished = new Map([...this.#unfinished.set(id, pieces)].slice(-MAX_UNFINISHED));
      return undefined;
    }
    this.#unfinished.delete(id);
    const whole = new Blob(Array.from(pieces.keys(), (_, number) => pieces.get(number)));
    return new Response(whole.stream().pipeThrough(new DecompressionStream("deflate"))).json();
  }
}
