// The shapes in docs/phone-protocol.md, and what the app stores.

type Answer = "deny" | "once" | "run" | "always" | "folder" | "always_folder";
type Signed = { key: string; text: string; signature: string };
type Head = { seq: number; hash: string };

type Card = {
  id: string;
  run: string;
  user: string;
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
};
/** A card whose signature is good, with the hash of its text. */
type CheckedCard = Card & { hash: string };
type Run = { id: string; user: string; command: string; folder: string; started: string };
type Ending = { what: string; time: string; answer: Answer | null; by: string | null };
type Device = { id: string; name: string; users: string[]; push: boolean; push_details: boolean };

type View = {
  host: string;
  device: Device;
  cards: Signed[];
  more_cards: number;
  runs: Run[];
  history: Ending[];
  push_key: string | null;
  alerts: string[];
};

type Reply = { nonce: string | null; now: string } & (
  | { outcome: "done" | "unconfirmed" }
  | { outcome: "view"; view: View; digest: string; head: Head; journal: "kept" | "pruned" | "lost" | null }
  | { outcome: "refused"; cause: "unknown" | "revoked" | "expired" | "other"; reason: string }
);

/** `service` is the fingerprint of the daemon's key, from the pairing link. */
type Identity = { privateKey: CryptoKey; key: string; service: string };

type Stored = {
  identity: Identity;
  pairing: Identity & { secret: string };
  head: Head;
  warning: string;
};
