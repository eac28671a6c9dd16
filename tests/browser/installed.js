// With a trusted certificate: installation, Web Push through a push service on loopback, and opening offline.

import assert from "node:assert/strict";
import { X509Certificate, createDecipheriv, createECDH, createHash, hkdfSync, randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { buffer } from "node:stream/consumers";

import { button, guarded, killDaemon, open, pair, sh, shows, tap } from "./rig.js";

const config = `${process.env.HOME}/.config/warden`;
sh(`cd ${config}; openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE
    printf 'url = "https://localhost:9443"\\ncertificate = "cert.pem"\\nkey = "key.pem"\\n' > phone.toml`);
process.env.SSL_CERT_FILE = `${config}/cert.pem`;
const [cert, key] = ["cert", "key"].map((name) => readFileSync(`${config}/${name}.pem`));
const service = createServer({ cert, key }).listen(9444, "127.0.0.1");
const [receiver, auth] = [createECDH("prime256v1"), randomBytes(16)];
receiver.generateKeys();

/** The next message that the push service gets, as the browser would decrypt it. */
async function pushed() {
  const [request, response] = await once(service, "request");
  const body = await buffer(request);
  response.writeHead(201).end();
  assert.match(request.headers.authorization, /^vapid t=/);
  const derive = (secret, salt, info, length) => Buffer.from(hkdfSync("sha256", secret, salt, info, length));
  const [salt, sender] = [body.subarray(0, 16), body.subarray(21, 86)];
  const info = Buffer.concat([Buffer.from("WebPush: info\0"), receiver.getPublicKey(), sender]);
  const secret = derive(receiver.computeSecret(sender), auth, info, 32);
  const cipherKey = derive(secret, salt, "Content-Encoding: aes128gcm\0", 16);
  const cipher = createDecipheriv("aes-128-gcm", cipherKey, derive(secret, salt, "Content-Encoding: nonce\0", 12));
  cipher.setAuthTag(body.subarray(-16));
  return Buffer.concat([cipher.update(body.subarray(86, -16)), cipher.final()]).subarray(0, -1).toString();
}

const pin = createHash("sha256").update(new X509Certificate(cert).publicKey.export({ type: "spki", format: "der" }));
const page = await open({ args: [`--ignore-certificate-errors-spki-list=${pin.digest("base64")}`], permissions: ["notifications"] });
// Chromium subscribes only at its maker's push service, which is out of reach.
const keys = { p256dh: receiver.getPublicKey("base64url"), auth: auth.toString("base64url") };
await page.addInitScript((subscription) => {
  PushManager.prototype.subscribe = async () => ({ toJSON: () => subscription });
}, { endpoint: "https://localhost:9444/push", keys });
const tools = await page.context().newCDPSession(page);
const registered = new Promise((resolve) => {
  tools.on("ServiceWorker.workerRegistrationUpdated", ({ registrations: [first] }) => first && resolve(first));
});
await tools.send("ServiceWorker.enable");
await pair(page);
assert.deepEqual((await tools.send("Page.getInstallabilityErrors")).installabilityErrors, []);

for (const [name, hasCommand] of [["Notifications", false], ["Show the command in them", true]]) {
  const saved = page.waitForResponse((response) => response.request().postData()?.includes("p256dh"));
  await button(page, "Settings").click();
  await page.getByRole("switch", { name, exact: true }).click();
  await saved;
  await button(page, "Back").click();
  const [message, run] = [pushed(), guarded("git", "reset", "--hard")];
  const data = await message;
  assert.equal(data.includes("git reset"), hasCommand);
  await button(page, "Deny").waitFor();
  const { registrationId } = await registered;
  await tools.send("ServiceWorker.deliverPushMessage", { origin: new URL(page.url()).origin, registrationId, data });
  const shown = async () => (await (await navigator.serviceWorker.ready).getNotifications()).map(({ body }) => body);
  while (!(await page.evaluate(shown)).includes(JSON.parse(data).body)) await page.waitForTimeout(50);
  await tap(page, "Deny");
  await run;
}

killDaemon();
await shows(page, "Offline");
await page.reload();
await shows(page, "The machine cannot be reached");
await page.context().close();
service.close().closeAllConnections();
