/** warden's plugin for OpenClaw: it judges every tool call, and offers the three checks as tools. */

import { execFile } from "node:child_process";

import { checkFile, checkNetwork, checkShell, checkToolCall } from "../../typescript/src/index.js";
import type { Options, Verdict } from "../../typescript/src/index.js";

type Params = Record<string, unknown>;

interface ToolCall {
  toolName: string;
  params: Params;
  toolKind?: string;
}

interface CallContext {
  agentId?: string;
  /** The same for all the calls that one prompt leads to. */
  runId?: string;
  abortSignal?: AbortSignal;
}

interface Block {
  block: true;
  blockReason: string;
}

/** The part of OpenClaw's plugin API that is used here. */
interface Api {
  config: unknown;
  pluginConfig?: { program?: string };
  runtime: { agent: { resolveAgentWorkspaceDir(config: unknown, agentId: string): string } };
  registerTool(tool: object): void;
  on(
    event: "before_tool_call",
    handler: (call: ToolCall, context: CallContext) => Promise<Block | undefined>,
    options: { priority: number; timeoutMs: number },
  ): void;
}

interface Check {
  description: string;
  properties: Record<string, object>;
  run(params: Params, options: Options): Promise<Verdict>;
}

/** The longest that OpenClaw waits for a handler. */
const HANDLER_MS = 600_000;
/** The agent goes on with other work after this long, and the question is kept. */
const APPROVAL_MS = 60_000;
const CHECKPOINT_MS = 60_000;
const TEXT = { type: "string" };

const CHECKS: Record<string, Check> = {
  warden_check_shell: {
    description: "Says whether warden would let a shell command run. It runs nothing.",
    properties: { command: TEXT },
    run: (params, options) => checkShell(params.command as string, options),
  },
  warden_check_file: {
    description: "Says whether warden would let a file be read or written.",
    properties: { filePath: TEXT, operation: { ...TEXT, enum: ["read", "write"] } },
    run: (params, options) => checkFile(params.filePath as string, params.operation as "read" | "write", options),
  },
  warden_check_network: {
    description: "Says whether warden would let a URL be fetched.",
    properties: { url: TEXT },
    run: (params, options) => checkNetwork(params.url as string, options),
  },
};

/** Has the run take a checkpoint. A failure is in its journal, and is no reason to hold the agent up. */
function reportPrompt({ cwd, program = "warden" }: Options): Promise<void> {
  const prompt = { hook_event_name: "UserPromptSubmit", prompt: "a new turn" };
  return new Promise((resolve) => {
    const child = execFile(program, ["hook", "openclaw"], { cwd, timeout: CHECKPOINT_MS }, () => resolve());
    child.stdin?.on("error", () => undefined).end(JSON.stringify(prompt));
  });
}

function register(api: Api): void {
  const optionsFor = (agentId = "main"): Options => ({
    cwd: api.runtime.agent.resolveAgentWorkspaceDir(api.config, agentId),
    program: api.pluginConfig?.program,
  });
  for (const [name, { description, properties, run }] of Object.entries(CHECKS)) {
    api.registerTool({
      name,
      label: name,
      description,
      parameters: { type: "object", properties, required: Object.keys(properties), additionalProperties: false },
      async execute(_: string, params: Params) {
        const details = await run(params, optionsFor());
        return { content: [{ type: "text", text: JSON.stringify(details) }], details };
      },
    });
  }
  // A plugin sees prompts only with leave to read the whole conversation, so a turn's first call stands in for its prompt.
  let turn: { id?: string; reported?: Promise<void> } = {};
  const judge = async ({ toolName, params, toolKind }: ToolCall, context: CallContext): Promise<Block | undefined> => {
    // A script in code mode acts only through other tools, and each of those comes here.
    if (Object.hasOwn(CHECKS, toolName) || toolKind === "code_mode_exec") return undefined;
    const options = { ...optionsFor(context.agentId), wait: true, approvalTimeoutMs: APPROVAL_MS, signal: context.abortSignal };
    if (context.runId !== turn.id) turn = { id: context.runId, reported: reportPrompt(options) };
    await turn.reported;
    const { allowed, reason, rule, advice } = await checkToolCall("openclaw", toolName, params, options);
    return allowed ? undefined : { block: true, blockReason: `warden: refused ${reason} (${rule}). ${advice ?? ""}` };
  };
  api.on("before_tool_call", judge, { priority: 1000, timeoutMs: HANDLER_MS });
}

export default { id: "warden", name: "warden", description: "Has warden judge each tool call before it runs", register };
