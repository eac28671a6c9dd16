// One paired machine: what the phone knows of it, since when, and whether it can be reached.

import { checkCard } from "./client.js";
import { save } from "./store.js";

/** @param {Card} card */
const versionOf = ({ id, version }) => `${id} ${version}`;

export class Machine {
  /** @type {Standing} */
  standing = "connecting";
  problem = "";
  /** Whether an answer can be sent to it. */
  isReachable = false;
  /** Asks for its runs and its history now. Only a machine behind the relay needs that. */
  refresh = () => {};
  /**
   * The cards that have come by any message, since a relay may reorder those.
   * @type {Map<string, CheckedCard>}
   */
  #known = new Map();
  /** @type {Set<string>} */
  #answered = new Set();
  #onChange;

  /**
   * @param {Identity} identity
   * @param {Memory} memory
   * @param {() => void} onChange
   */
  constructor(identity, memory, onChange) {
    this.identity = identity;
    this.memory = memory;
    this.#onChange = onChange;
    for (const card of memory.cards ?? []) this.#known.set(versionOf(card), card);
  }

  get name() {
    return this.memory.name || this.memory.view?.host || "A machine";
  }

  /** Whether it no longer knows this phone, or is no longer the machine that was paired. */
  get needsPairing() {
    return ["revoked", "unknown", "forged"].includes(this.standing);
  }

  get #waiting() {
    return (this.memory.waiting ?? []).filter((version) => !this.#answered.has(version));
  }

  get cards() {
    return this.needsPairing ? [] : this.#waiting.flatMap((version) => this.#known.get(version) ?? []);
  }

  /** How many of its cards have yet to arrive. */
  get missingCards() {
    return this.#waiting.filter((version) => !this.#known.has(version)).length;
  }

  /** @param {Partial<Memory>} changes */
  async remember(changes) {
    Object.assign(this.memory, changes);
    this.memory.cards = this.cards;
    this.#onChange();
    await save(`memory ${this.identity.service}`, this.memory);
  }

  /**
   * @param {Standing} standing
   * @param {boolean} isReachable
   * @param {string} problem
   */
  setStanding(standing, isReachable, problem = "") {
    Object.assign(this, { standing, isReachable, problem });
    this.#onChange();
  }

  /** @param {Card} card */
  noteAnswered(card) {
    this.#answered.add(versionOf(card));
    return this.remember({});
  }

  /**
   * Takes what a reply says of the cards and the runs, unless something later is known.
   * @param {Reply} reply
   * @param {number} askedAt when this phone asked for it, if it did. Then the machine's clock may have been put back.
   */
  async learn(reply, askedAt = 0) {
    if (reply.outcome !== "view" && reply.outcome !== "cards") return;
    const time = Date.parse(reply.now);
    const isView = reply.outcome === "view";
    const cards = await Promise.all((isView ? reply.view.cards : reply.fresh).map((card) => checkCard(this.identity, card)));
    const { cardsTime = 0, cardsHeard = 0, viewTime = 0 } = this.memory;
    const isLatest = time >= cardsTime || askedAt > cardsHeard;
    for (const card of cards) if (isLatest || !this.#known.has(versionOf(card))) this.#known.set(versionOf(card), card);
    /** @type {Partial<Memory>} */
    const changes = {};
    if (isLatest) {
      const waiting = isView ? cards.map(versionOf) : reply.waiting.map((pair) => pair.join(" "));
      Object.assign(changes, { waiting, moreCards: (isView ? reply.view : reply).more_cards, cardsTime: time, cardsHeard: Date.now() });
    }
    if (isView && (time >= viewTime || askedAt)) Object.assign(changes, { view: { ...reply.view, cards: [] }, viewTime: time });
    if (isView && askedAt) Object.assign(changes, this.#checkJournal(reply));
    await this.remember(changes);
  }

  /**
   * A warning is stored with the new head, which therefore cannot hide it.
   * @param {Extract<Reply, { outcome: "view" }>} reply
   */
  #checkJournal({ head, journal }) {
    const gone = `The journal no longer contains entry ${this.memory.head?.seq}, which this phone saw.`;
    let { warning } = this.memory;
    if (journal === "lost") warning = `${gone} It was cut, rewritten or replaced. Run warden audit verify on the machine.`;
    else if (journal === "pruned") warning ||= `${gone} The machine says that its size limit removed it.`;
    return { head, warning };
  }
}
