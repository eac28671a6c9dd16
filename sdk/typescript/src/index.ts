/** Ask warden before an agent acts. Every check is journalled, and any failure is a denial. */

import { execFile } from "node:child_process";

export interface Verdict {
  allowed: boolean;
  reason: string;
  /** Whether the owner's yes would allow it. */
  requiresApproval: boolean;
  rule: string;
  advice: string | null;
}

export interface Options {
  /** Where the policy asks, raise a card and wait for the owner. */
  wait?: boolean;
  /** The folder that relative paths start from, and whose workspace applies. */
  cwd?: string;
  /** For a verdict; 15 seconds by default. */
  timeoutMs?: number;
  /** More, for the owner's answer; 10 minutes by default. */
  approvalTimeoutMs?: number;
  signal?: AbortSignal;
  program?: string;
}

function denial(reason: string): Verdict {
  return { allowed: false, reason, requiresApproval: false, rule: "errors deny", advice: null };
}

function read(status: unknown, output: string): Verdict {
  const said = JSON.parse(output) as Partial<Verdict>;
  const [allowed, requiresApproval] = [said.allowed === true, said.requiresApproval === true];
  if (status !== (allowed ? 0 : requiresApproval ? 10 : 16) || typeof said.reason !== "string") {
    throw new Error(`its status ${String(status)} does not fit its answer`);
  }
  return { allowed, reason: said.reason, requiresApproval, rule: String(said.rule), advice: said.advice ?? null };
}

async function check(words: string[], input: () => string, options: Options): Promise<Verdict> {
  try {
    const { wait, cwd, signal, timeoutMs = 15_000, approvalTimeoutMs = 600_000, program = "warden" } = options;
    const given = input();
    if (![given, ...words].every((word) => typeof word === "string")) throw new TypeError("an argument is no string");
    const mode = wait ? `--wait=${Math.ceil(approvalTimeoutMs / 1000)}` : "--record";
    const timeout = Math.max(1, timeoutMs + (wait ? approvalTimeoutMs : 0));
    const [status, output] = await new Promise<[unknown, string]>((resolve, reject) => {
      const settings = { cwd, signal, timeout, killSignal: "SIGKILL", maxBuffer: 16 << 20 } as const;
      const child = execFile(program, ["check", "--json", mode, ...words], settings, (error, printed) => {
        if (error?.killed) reject(new Error("it did not answer in time"));
        else if (error && typeof error.code !== "number") reject(error);
        else resolve([error?.code ?? 0, printed]);
      });
      // Its status tells whether it has read enough.
      child.stdin?.on("error", () => undefined).end(given);
    });
    return read(status, output);
  } catch (error) {
    return denial(`warden could not be asked: ${error instanceof Error ? error.message : String(error)}`);
  }
}

export function checkShell(command: string, options: Options = {}): Promise<Verdict> {
  return check(["shell", "-"], () => command, options);
}

export function checkFile(path: string, operation: "read" | "write", options: Options = {}): Promise<Verdict> {
  return check(["file", "--", path, operation], () => "", options);
}

export function checkNetwork(url: string, options: Options = {}): Promise<Verdict> {
  return check(["network", "--", url], () => "", options);
}

/** Judges all that one call of a harness's tool touches, with one card at most. */
export function checkToolCall(
  harness: "claude" | "codex" | "gemini" | "openclaw",
  tool: string,
  input: unknown,
  options: Options = {},
): Promise<Verdict> {
  return check(["tool", "--", harness, tool], () => JSON.stringify(input), options);
}
