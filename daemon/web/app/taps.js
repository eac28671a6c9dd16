// Decides whether a tap was meant for what it landed on. It counts only on something that has stayed in
// the same place on the screen, and in view, for long enough to be seen there.

/** How long that takes. Anything that could have misled the finger starts it again. */
const SETTLE_MS = 800;

/** Watches one card or dialog. */
export class TapGuard {
  #box;
  #onSettled;
  /** Where it was last seen, or "" while it cannot be read. */
  #place = "";
  #readyAt = Infinity;
  #timer = 0;
  #wasPressedEarly = false;

  /**
   * @param {HTMLElement} box
   * @param {() => void} onSettled is called when it may have become ready
   */
  constructor(box, onSettled) {
    this.#box = box;
    this.#onSettled = onSettled;
    // A finger that came down too early does not count by lifting later.
    box.addEventListener("pointerdown", (event) => {
      onSettled();
      this.#wasPressedEarly = event.timeStamp < this.#readyAt;
    });
    box.addEventListener("keydown", (event) => (this.#wasPressedEarly = event.repeat));
    for (const end of ["click", "pointercancel"]) box.addEventListener(end, () => (this.#wasPressedEarly = false));
  }

  get isReady() {
    return performance.now() >= this.#readyAt;
  }

  /** Starts the wait again. */
  restart() {
    clearTimeout(this.#timer);
    this.#readyAt = this.#place ? performance.now() + SETTLE_MS : Infinity;
    if (this.#place) this.#timer = setTimeout(this.#onSettled, SETTLE_MS + 10);
  }

  /**
   * Looks at where it is now.
   * @param {boolean} isReadable
   */
  update(isReadable) {
    const { top, left, width, height } = this.#box.getBoundingClientRect();
    const zoom = visualViewport ? [visualViewport.offsetTop, visualViewport.offsetLeft, visualViewport.height] : [];
    const place = isReadable && !document.hidden ? [top, left, width, height, ...zoom].map(Math.round).join() : "";
    if (place === this.#place) return;
    this.#place = place;
    this.restart();
  }

  /**
   * Whether this click counts. Either way the wait starts again, so a drumming finger answers nothing.
   * @param {Event} click
   */
  accepts(click) {
    const counts = !this.#wasPressedEarly && click.timeStamp >= this.#readyAt;
    this.restart();
    return counts;
  }
}

/**
 * Whether all of an element is on the screen, and clear of `cover`.
 * @param {Element} shown
 * @param {Element} cover
 */
export function isInView(shown, cover) {
  const { top, bottom, height } = shown.getBoundingClientRect();
  const over = cover.getBoundingClientRect();
  const isCovered = over.height > 0 && over.top < bottom && over.bottom > top;
  return height > 0 && top >= -1 && bottom <= innerHeight + 1 && !isCovered;
}

/**
 * Calls `onMove` when things may have moved on the screen, and `onReturn` when the owner has looked away.
 * @param {() => void} onMove
 * @param {() => void} onReturn
 */
export function watchScreen(onMove, onReturn) {
  for (const event of ["scroll", "resize"]) {
    addEventListener(event, onMove, { passive: true });
    visualViewport?.addEventListener(event, onMove, { passive: true });
  }
  new ResizeObserver(() => requestAnimationFrame(onMove)).observe(document.body);
  for (const event of ["visibilitychange", "pageshow", "focus", "blur"]) addEventListener(event, onReturn);
}
