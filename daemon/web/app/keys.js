// Keys, signatures and hashes, all through WebCrypto.

const { subtle } = crypto;

/** @param {string} text */
const bytes = (text) => new TextEncoder().encode(text);

/** @param {ArrayBuffer} buffer */
const hex = (buffer) => Array.from(new Uint8Array(buffer), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** @param {string} text */
const unhex = (text) => Uint8Array.from(text.match(/../g) ?? [], (pair) => parseInt(pair, 16));

/** @param {string} text */
export const hash = async (text) => hex(await subtle.digest("SHA-256", bytes(text)));

/**
 * The private key cannot be exported, not even by this app.
 * @param {string} service
 * @returns {Promise<Identity>}
 */
export async function makeIdentity(service) {
  const { privateKey, publicKey } = await subtle.generateKey("Ed25519", false, ["sign", "verify"]);
  return { privateKey, key: hex(await subtle.exportKey("raw", publicKey)), service };
}

/**
 * @param {Identity} identity
 * @param {string} text
 * @returns {Promise<Signed>}
 */
export async function sign({ privateKey, key }, text) {
  return { key, text, signature: hex(await subtle.sign("Ed25519", privateKey, bytes(`warden request\n${text}`))) };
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
 * @param {Stored["pairing"]} pairing
 * @param {"pair" | "code"} purpose
 */
export async function mac({ secret, key }, purpose) {
  const macKey = await subtle.importKey("raw", bytes(secret), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  return hex(await subtle.sign("HMAC", macKey, bytes(`warden ${purpose}\n${key}`)));
}
