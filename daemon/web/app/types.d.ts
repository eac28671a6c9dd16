// The shapes in docs/phone-protocol.md, and what the app stores.

type Answer = "deny" | "once" | "run" | "always" | "folder" | "always_folder";
type Signed = { key: string; text: string; signature: string };
type Head = { seq: number; hash: string };

type Card = {
  id: string;
  run: string;
  version: string;
  user: string;
  created: string;
  expires: string;
  waits_until: string;
  waiting: boolean;
  run_active: boolean;
  what: string;
  program: string;
  folder: string;
  rule: string;
  reason: string;
  risk: "low" | "medium" | "high";
  parents: string[];
  environment: string[];
  grants: string;
  always: string | null;
  wider: string | null;
  wider_always: string | null;
  may_approve: boolean;
  agent: string | null;
  project: string | null;
  tool_call: string | null;
  undo: "needless" | "possible" | "impossible" | null;
  stakes: string[];
  diff: string[];
  stakes_incomplete: boolean;
};
/** A card whose signature is good, with the hash of its text. */
type CheckedCard = Card & { hash: string };
type Run = {
  id: string;
  user: string;
  agent: string | null;
  command: string;
  folder: string;
  started: string;
  ended: string | null;
  exit_status: number | null;
  doing: string | null;
  cards: number;
  refusals: number;
  waiting: boolean;
  paused: "owner" | { ceiling: string } | null;
  changed_files: number | null;
  usage: Record<"seconds" | "cpu_seconds" | "memory" | "peak_memory" | "requests", number> | null;
};
type ReviewedFile = { title: string; diff: string[]; cut: number };
type Review = { state: string; summary: string[]; sections: { title: string; lines: string[] }[]; files: ReviewedFile[]; more_files: number };
type Ending = { run: string; what: string; time: string; answer: Answer | null; by: string | null; agent: string | null; project: string | null };
type Device = { id: string; name: string; users: string[]; push: boolean; push_details: boolean };

type View = {
  host: string;
  device: Device;
  cards: Signed[];
  more_cards: number;
  runs: Run[];
  ended_runs: Run[];
  history: Ending[];
  push_key: string | null;
  alerts: string[];
};

type Wish = { op: string } & Record<string, unknown>;

type Reply = { nonce: string | null; now: string } & (
  | { outcome: "done" }
  | { outcome: "unconfirmed"; exchange: string | null }
  | { outcome: "cards"; waiting: [string, string][]; fresh: Signed[]; more_cards: number }
  | { outcome: "review"; review: Review }
  | { outcome: "view"; view: View; digest: string; head: Head; journal: "kept" | "pruned" | "lost" | null }
  | { outcome: "refused"; cause: "unknown" | "revoked" | "expired" | "spent" | "other"; reason: string }
);

/** `service` is the fingerprint of the daemon's key, from the pairing link. */
type Keys = { privateKey: CryptoKey; key: string; service: string };
type Exchange = { privateKey: CryptoKey; key: string };

/** The topics on which the phone sends and listens, and the key of their messages. */
type Channel = { outbound: string; inbound: string; cipher: CryptoKey };
type Relay = { server: string; token: string | null };
type Route = Relay & { channel: Channel };
type Reader = { onMessage: (signed: Signed) => Promise<void>; onConnection?: () => void };

/** A machine is reached at its `url`, or through a `relay`. */
type Identity = Keys & { url?: string; relay?: Route };
/** Through the relay, it has `exchange` until it has a channel of its own. */
type Pairing = Identity & { secret: string; exchange?: Exchange; began: number };

type Standing = "connecting" | "live" | "unreachable" | "revoked" | "unknown" | "forged";

/** What the phone last knew of a machine. `cardsTime` and `viewTime` are by the machine's clock, and the others by the phone's. */
type Memory = {
  name?: string;
  view?: View;
  viewTime?: number;
  askedAt?: number;
  /** The id and version of each card that waits. */
  waiting?: string[];
  cards?: CheckedCard[];
  moreCards?: number;
  cardsTime?: number;
  cardsHeard?: number;
  head?: Head;
  warning?: string;
};

type Stored = {
  identities: Identity[];
  [name: `memory ${string}`]: Memory;
  pairing: Pairing;
  /** How many messages the app has sent to relays today without a tap. */
  unasked: { day: string; count: number };
  /** Release 0.1.0 stored these three. */
  identity: Keys;
  head: Head;
  warning: string;
};
