// Keys, signatures and hashes, all through WebCrypto.

const { subtle } = crypto;

/** @param {string} text */
export const bytes = (text) => new TextEncoder().encode(text);

/** @param {ArrayBuffer} buffer */
export const hex = (buffer) => Array.from(new Uint8Array(buffer), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** @param {string} text */
const unhex = (text) => Uint8Array.from(text.match(/../g) ?? [], (pair) => parseInt(pair, 16));

/** @param {string} text */
export const hash = async (text) => hex(await subtle.digest("SHA-256", bytes(text)));

/**
 * The private key cannot be exported, not even by this app.
 * @param {string} service
 * @returns {Promise<Keys>}
 */
export async function makeIdentity(service) {
  const { privateKey, publicKey } = await subtle.generateKey("Ed25519", false, ["sign", "verify"]);
  return { privateKey, key: hex(await subtle.exportKey("raw", publicKey)), service };
}

/**
 * @param {Keys} keys
 * @param {"request" | "replace"} purpose
 * @param {string} text
 * @returns {Promise<Signed>}
 */
export async function sign({ privateKey, key }, purpose, text) {
  return { key, text, signature: hex(await subtle.sign("Ed25519", privateKey, bytes(`warden ${purpose}\n${text}`))) };
}

/**
 * Whether the daemon that this identity was paired with signed this.
 * @param {Identity} identity
 * @param {"reply" | "card"} purpose
 * @param {Signed} signed
 */
export async function isAuthentic({ service }, purpose, { key, text, signature }) {
  if (!(await hash(key)).startsWith(service)) return false;
  const publicKey = await subtle.importKey("raw", unhex(key), "Ed25519", false, ["verify"]);
  return subtle.verify("Ed25519", publicKey, unhex(signature), bytes(`warden ${purpose}\n${text}`));
}

/**
 * @param {Pairing} pairing
 * @param {"pair" | "code"} purpose
 */
export async function mac({ secret, key }, purpose) {
  return hex(await hmac(bytes(secret), `warden ${purpose}\n${key}`));
}

/**
 * @param {BufferSource} key
 * @param {string} text
 */
export async function hmac(key, text) {
  return subtle.sign("HMAC", await subtle.importKey("raw", key, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]), bytes(text));
}

/** @returns {Promise<Exchange>} */
export async function beginExchange() {
  const { privateKey, publicKey } = /** @type {CryptoKeyPair} */ (await subtle.generateKey("X25519", false, ["deriveBits"]));
  return { privateKey, key: hex(await subtle.exportKey("raw", publicKey)) };
}

/**
 * The secret that this phone and the daemon now share.
 * @param {Exchange} ours
 * @param {string} theirs
 */
export async function finishExchange(ours, theirs) {
  const publicKey = await subtle.importKey("raw", unhex(theirs), "X25519", false, []);
  return new Uint8Array(await subtle.deriveBits({ name: "X25519", public: publicKey }, ours.privateKey, 256));
}
