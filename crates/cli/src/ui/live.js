// Keeps the page current by fetching it again. The server has escaped all text in it.

const PAUSE_MS = 1000;
const PATIENCE_MS = 10000;

/**
 * The keyboard's place, for as long as the page lacks it: a link may be missing from one version.
 * @type {{ focused: HTMLElement, place: number } | null}
 */
let keyboard = null;

/**
 * What identifies a link or a folded list from one version of the page to the next.
 * @param {Element} element
 * @returns {string}
 */
function identity(element) {
  return `${element.tagName} ${element.getAttribute("data-id") ?? element.getAttribute("href")}`;
}

/**
 * @param {Element} root
 * @param {Element} like
 * @returns {HTMLElement[]}
 */
function twins(root, like) {
  const all = /** @type {NodeListOf<HTMLElement>} */ (root.querySelectorAll(like.tagName));
  return [...all].filter((element) => identity(element) === identity(like));
}

/**
 * Swaps the content, keeping the keyboard's place and whatever was unfolded.
 * @param {HTMLElement} old
 * @param {HTMLElement} fresh
 * @returns {void}
 */
function swap(old, fresh) {
  for (const open of old.querySelectorAll("details[open]")) {
    twins(fresh, open).forEach((twin) => twin.setAttribute("open", ""));
  }
  const focused = document.activeElement;
  if (focused instanceof HTMLElement && focused !== document.body) {
    const place = twins(old, focused).indexOf(focused);
    keyboard = place >= 0 ? { focused, place } : null;
  }
  old.replaceWith(fresh);
  if (keyboard) {
    const candidates = twins(fresh, keyboard.focused);
    const twin = candidates[keyboard.place] ?? candidates[0];
    twin?.focus({ preventScroll: true });
    if (twin) keyboard = null;
  }
}

/** @returns {Promise<void>} */
async function follow() {
  const live = /** @type {HTMLInputElement} */ (document.getElementById("live"));
  const lost = /** @type {HTMLElement} */ (document.getElementById("lost"));
  let shown = "";
  for (;;) {
    await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    if (document.hidden || !live.checked) continue;
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
      const text = await response.text();
      if (text !== shown) {
        const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
        const old = document.querySelector("main");
        if (!fresh || !old) throw new Error("the answer is not a page");
        if (!fresh.isEqualNode(old)) swap(old, fresh);
        shown = text;
      }
      lost.hidden = true;
    } catch {
      lost.hidden = false;
    }
  }
}

void follow();
