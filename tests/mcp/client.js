// Drives `warden mcp serve` as an agent's host would, and answers cards as the owner. Its argument is the user's id.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const uid = Number(process.argv[2]);
process.setgid(uid);
process.setuid(uid);
const sh = (script) => execFileSync("sh", ["-ec", script], { encoding: "utf8" }).trim();

const web = { start: { command: "/usr/bin/python3", args: ["-m", "http.server", "8123", "--bind", "127.0.0.1"] } };
const tools = { check_shell: true, check_file: true, check_network: true, recipe_describe: true, recipe_prepare: true };
Object.assign(tools, { recipe_request_approval: true, guardrail_run_recipe: true, template: true, http_request: { ports: [8123] } });
Object.assign(tools, { service_start: true, service_stop: true, service_status: true });
const grant = (more = {}) => writeFileSync("../grant.json", JSON.stringify({ version: 1, agent: "helper", tools, services: { web }, ...more }));
grant();

const client = new Client({ name: "host", version: "1" }, { capabilities: { elicitation: {} } });
let forms = 0;
client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { decision: forms++ ? "deny" : "approve" } }));
await client.connect(new StdioClientTransport({ command: "warden", args: ["mcp", "serve", "--grant", "../grant.json", "--agent", "helper"] }));
const call = async (name, given = {}) => JSON.parse((await client.callTool({ name: `warden_${name}`, arguments: given })).content[0].text);
const gives = async (name, given, key, wanted) => {
  const result = await call(name, given);
  assert.equal(result[key], wanted, JSON.stringify(result));
  return result;
};

assert.equal((await client.listTools()).tools.length, 13);
await gives("grant_status", {}, "agent", "helper");
await gives("check_shell", { command: "git reset --hard" }, "verdict", "ask");
await gives("check_file", { path: "~/.ssh/id_ed25519", access: "read" }, "verdict", "deny");
await gives("check_network", { url: "https://example.com/" }, "allowed", false);
await gives("check_shell", { command: "ls", repo_path: ".." }, "code", "delegation_denied");
assert.equal((await call("recipe_describe")).recipes.length, 25);

// A step may write all that the grant covers, and not the rest of the project.
sh("mkdir -p part/deep");
grant({ repo_path: "part" });
assert.match((await call("recipe_prepare", { recipe: "git-branch-cleanup", repo_path: "deep" })).steps[0].bounds, /writes: part;/);
grant();

// A card's yes is for one run, of the inputs that it showed. No argument and no form stands in for it.
sh("git branch merged");
const cleanup = { recipe: "git-branch-cleanup", inputs: { dry_run: true } };
await gives("run_recipe", { ...cleanup, approved: true, decision: "approve" }, "code", "approval_required");
const { approval_request_id } = await call("recipe_request_approval", cleanup);
await gives("run_recipe", { ...cleanup, approval_request_id }, "code", "approval_required");
sh(`warden approve ${approval_request_id}`);
await gives("run_recipe", { ...cleanup, inputs: { dry_run: false }, approval_request_id }, "code", "approval_request_denied");
assert.equal((await gives("run_recipe", { ...cleanup, approval_request_id }, "status", "success")).worker.stdout, "merged\n");
await gives("run_recipe", { ...cleanup, approval_request_id }, "code", "approval_request_denied");
assert.equal(forms, 0);

grant({ allow_elicitation: true });
await gives("run_recipe", cleanup, "status", "success");
await gives("run_recipe", cleanup, "code", "host_approval_denied");

tools.guardrail_run_recipe = (await call("recipe_prepare", cleanup)).grant_snippet;
const run = { command: "touch", args: ["{{inputs.name}}"] };
const inputs = { name: { type: "string", pattern: "^[a-z]+$" } };
const template = { version: 1, kind: "template", name: "mark", description: "Marks", trust_class: "reviewed_internal", risk: "green", inputs, run };
writeFileSync("mark.json", JSON.stringify(template));
const mark = { template: "mark.json", inputs: { name: "marked" } };
tools.template = (await call("template", { ...mark, action: "prepare" })).grant_snippet;
grant();
await gives("run_recipe", cleanup, "status", "success");
await gives("run_recipe", { ...cleanup, inputs: { dry_run: false } }, "code", "delegation_denied");
await gives("template", { ...mark, action: "run" }, "status", "success");
assert(existsSync("marked"));
writeFileSync("mark.json", JSON.stringify({ ...template, run: { ...run, command: "rm" } }));
await gives("template", { ...mark, action: "run" }, "code", "approval_required");

const page = { url: "http://127.0.0.1:8123/file" };
await gives("service_start", { service_id: "web" }, "running", true);
await gives("http_request", page, "body", sh("cat file") + "\n");
await gives("http_request", { ...page, method: "POST" }, "code", "delegation_denied");
await gives("http_request", { url: "http://127.0.0.1:8124/" }, "code", "delegation_denied");
await gives("service_stop", { service_id: "web" }, "running", false);
await gives("http_request", page, "code", "request_failed");

grant({ expires_at: "2020-01-01T00:00:00Z" });
await gives("service_status", { service_id: "web" }, "code", "delegation_denied");
await client.close();
assert.match(sh("warden audit --path .warden/audit.jsonl query --event mcp_tool_denied"), /expired/);
