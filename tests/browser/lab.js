// A small internet. The phone and each machine have a network namespace, from which only a hub can be reached.
// The hub has a real ntfy server, with the public one's limits, and a server of static files.

import assert from "node:assert/strict";
import { X509Certificate, createHash } from "node:crypto";
import { execFileSync, execSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, readlinkSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { inspect, open, shows } from "./rig.js";

export const [APP, RELAY] = ["https://app.example.com/", "https://relay.example.com/"];
const PLACE = "/var/lib/rig/lab";
const STATIC_SERVER = `import http.server, ssl
server = http.server.ThreadingHTTPServer(("203.0.113.2", 443), http.server.SimpleHTTPRequestHandler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("../cert.pem", "../key.pem")
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()`;

const asRoot = (script) => execSync(`set -e; ${script}`, { cwd: PLACE, encoding: "utf8", stdio: "pipe" }).trim();
const started = [];
const daemons = [];
process.on("exit", () => [...started.map(({ pid }) => pid), ...daemons].forEach((pid) => execSync(`kill -KILL ${pid} 2> /dev/null || :`)));

function start(command, args, options = {}) {
  const child = spawn(command, args, { cwd: PLACE, stdio: "ignore", ...options });
  child.unref();
  started.push(child);
  return child;
}

export async function until(what, attempt) {
  for (const end = Date.now() + 60_000; ; await sleep(50)) {
    const found = await Promise.resolve().then(attempt).catch(() => false);
    if (found) return found;
    assert.ok(Date.now() < end, `gave up waiting until ${what}`);
  }
}

/** Gives the id of a process that holds a new network and host name. */
async function namespace() {
  const { pid } = start("unshare", ["--net", "--uts", "sleep", "infinity"]);
  await until("it has a network", () => readlinkSync(`/proc/${pid}/ns/net`) !== readlinkSync("/proc/self/ns/net"));
  asRoot(`nsenter -t ${pid} -n ip link set lo up`);
  return pid;
}

let hub;
let links = 0;

/** The hub forwards nothing, so no two of its neighbours can reach each other. */
function connect(pid) {
  const number = ++links;
  asRoot(`ip link add link${number} netns ${hub} type veth peer name uplink netns ${pid}
    nsenter -t ${hub} -n sh -ec 'ip address add 10.9.${number}.1/24 dev link${number}; ip link set link${number} up'
    nsenter -t ${pid} -n sh -ec 'ip address add 10.9.${number}.2/24 dev uplink; ip link set uplink up; ip route add default via 10.9.${number}.1'`);
}

const curl = (...args) => execFileSync("nsenter", ["-t", hub, "-n", "curl", "-fsS", "--cacert", `${PLACE}/cert.pem`, ...args], { encoding: "utf8", stdio: "pipe" });

export const relay = {
  async start(...options) {
    const settings = ["--listen-http=-", "--listen-https=203.0.113.1:443", "--cert-file=cert.pem", "--key-file=key.pem", "--cache-file=cache.db"];
    const limits = ["--visitor-message-daily-limit=250", "--visitor-request-limit-exempt-hosts=203.0.113.1"];
    this.server = start("nsenter", ["-t", hub, "-n", process.env.WARDEN_NTFY, "serve", ...settings, ...limits, ...options]);
    await until("ntfy is up", () => curl(`${RELAY}v1/health`));
  },
  async stop() {
    this.server.ref();
    this.server.kill("SIGKILL");
    await once(this.server, "exit");
  },
  /** Every message that it has, oldest first, with all of its columns. */
  stored() {
    const query = "import json, sqlite3; db = sqlite3.connect('cache.db'); db.row_factory = sqlite3.Row; print(json.dumps([dict(row) for row in db.execute('select * from messages order by id')], default=str))";
    return JSON.parse(execFileSync("/usr/bin/python3", ["-c", query], { cwd: PLACE, encoding: "utf8" }));
  },
  /** As the relay's operator could. */
  inject: (topic, message) => curl("--data-raw", message, RELAY + topic),
};

/** Gives the phone's page. */
export async function build(...relayOptions) {
  assert.ok(process.env.WARDEN_NTFY, "THIS TEST NEEDS AN NTFY SERVER: use scripts/test");
  mkdirSync(PLACE);
  hub = await namespace();
  asRoot(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=hub \
      -addext subjectAltName=DNS:app.example.com,DNS:relay.example.com -addext basicConstraints=critical,CA:FALSE
    rm -f /etc/hosts; printf '127.0.0.1 localhost\\n203.0.113.1 relay.example.com\\n203.0.113.2 app.example.com\\n' > /etc/hosts
    nsenter -t ${hub} -n sh -ec 'ip address add 203.0.113.1 dev lo; ip address add 203.0.113.2 dev lo; echo 0 > /proc/sys/net/ipv4/ip_forward'
    wardend app export site`);
  connect(process.pid);
  start("nsenter", ["-t", hub, "-n", "/usr/bin/python3", "-c", STATIC_SERVER], { cwd: `${PLACE}/site` });
  await relay.start(...relayOptions);
  await until("the app is served", () => curl(APP));
  const key = new X509Certificate(readFileSync(`${PLACE}/cert.pem`)).publicKey.export({ type: "spki", format: "der" });
  return open({ args: [`--ignore-certificate-errors-spki-list=${createHash("sha256").update(key).digest("base64")}`] });
}

/** It has a home folder of its own, with a copy of the rig's project. */
export async function machine(name, project = "project") {
  const [pid, home] = [await namespace(), `/var/lib/rig/${name}`];
  connect(pid);
  asRoot(`nsenter -t ${pid} -u hostname ${name}; cp -a ../home ${home}; [ ${project} = project ] || mv ${home}/project ${home}/${project}`);
  const enter = ["-t", pid, "-n", "-u", "-S", "65534", "-G", "65534"];
  const options = { cwd: `${home}/${project}`, env: { ...process.env, HOME: home, SSL_CERT_FILE: `${PLACE}/cert.pem` } };
  return {
    name,
    address: `10.9.${links}.2`,
    sh: (script) => execFileSync("nsenter", [...enter, "sh", "-ec", script], { ...options, encoding: "utf8", stdio: "pipe" }).trim(),
    status() {
      return JSON.parse(this.sh("wardend status --json || [ $? = 1 ]"));
    },
    /** Has its daemon ended with the test. */
    adoptDaemon() {
      daemons.push(this.status().pid);
    },
    hasWork() {
      return this.sh("cat file") === "uncommitted work";
    },
    /** Starts `warden run`, and promises its status and all that it printed. */
    async run(...words) {
      const child = spawn("nsenter", [...enter, "warden", "run", ...words], { ...options, stdio: ["ignore", "pipe", "pipe"] });
      started.push(child);
      let output = "";
      for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => (output += chunk));
      const [status] = await once(child, "close");
      return { status, output };
    },
    async pair(page, screenshot) {
      const command = ["wardend", "pair", "--json", "--name", "Phone", "--app", APP, "--relay", RELAY];
      const child = spawn("nsenter", [...enter, ...command], { ...options, stdio: ["pipe", "pipe", "inherit"] });
      const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
      const line = async () => JSON.parse((await lines.next()).value);
      await page.goto((await line()).link);
      this.adoptDaemon();
      await shows(page, (await line()).code);
      await shows(page, "confirm it there");
      if (screenshot) await inspect(page, screenshot);
      child.stdin.write("y\n");
      assert.equal((await line()).paired, true);
      await page.locator("#pairing").waitFor({ state: "hidden" });
      await page.locator("#machines h3", { hasText: name }).waitFor({ state: "attached" });
      await shows(page, "Live");
    },
  };
}
