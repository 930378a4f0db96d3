// Keeps the page current. The server renders everything; this fetches the page
// again and changes only what differs, so focus, scrolling and a half-selected
// command survive.

const intervalMs = 2000;
const timeoutMs = 5000;

// The reasons why the figures are not live. None may leave the last verdict standing.
const PAUSED = { tone: "warn", state: "Not refreshing", warning: "The refresh is paused. These figures are old." };
const HIDDEN = { tone: "warn", state: "Not refreshing", warning: "These figures are from when this tab was last in view." };
const SILENT = { tone: "bad", state: "No answer", warning: "The relay does not answer. These figures are its last." };

const pause = document.getElementById("pause");
const silence = document.getElementById("silence");
let paused = false;
let wake = () => {};

// Unlike fetch, XMLHttpRequest gives a parsed document, so no string is ever
// turned into markup here.
function load() {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", location.href);
    request.responseType = "document";
    request.timeout = timeoutMs;
    // A proxy's login or error page is no answer either.
    request.onloadend = () => resolve(request.response?.getElementById("clock") ? request.response : null);
    request.send();
  });
}

// Names each child by its id or data-key, and by its place among those alike.
function keyedChildren(parent) {
  const counts = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const name = `${node.nodeName} ${node.id || node.dataset?.key || ""}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    return [`${name} ${counts.get(name)}`, node];
  }));
}

function patch(shown, next) {
  if (shown.isEqualNode(next)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.data = next.data;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (name !== "open" && !next.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }

  const before = keyedChildren(shown);
  const after = keyedChildren(next);
  before.forEach((node, key) => after.has(key) || node.remove());
  arrange(shown, [...after].map(([key, node]) => {
    if (before.has(key)) patch(before.get(key), node);
    return before.get(key) ?? node;
  }));
}

// Puts children in order. A moved element loses its focus and selection, so text
// moves around elements, and all else around the one that has the focus.
function arrange(parent, children) {
  let place = parent.firstChild;
  for (const child of children) {
    const nextElement = place instanceof Text ? place.nextElementSibling : place;
    if (child === place || child === nextElement || child.contains(document.activeElement)) {
      place = child.nextSibling;
    } else {
      parent.insertBefore(child, place);
    }
  }
}

function sample(page) {
  return {
    delivered: Number(page.getElementById("delivered").dataset.count),
    ms: Date.parse(page.querySelector("#clock time").dateTime),
  };
}

// Only the browser has seen two moments, so the rate is worked out here. Across
// a gap it would be an average of the past.
function addRate(next) {
  const [from, to] = [sample(document), sample(next)];
  const rate = ((to.delivered - from.delivered) * 1000) / (to.ms - from.ms);
  if (Number.isFinite(rate) && rate >= 0 && to.ms - from.ms <= intervalMs + timeoutMs) {
    const number = rate.toLocaleString("en", { maximumFractionDigits: rate < 10 ? 1 : 0 });
    next.getElementById("rate").textContent = `${number} a second`;
  }
}

// The table's headings stick to the top of its frame, which can itself slide
// under the header.
function placeHeadings() {
  const frameTop = document.getElementById("table")?.getBoundingClientRect().top ?? Infinity;
  const covered = Math.max(0, document.querySelector("header").getBoundingClientRect().bottom - frameTop);
  document.documentElement.style.setProperty("--table-covered", `${Math.floor(covered)}px`);
}

function freeze({ tone, state, warning }) {
  if (silence.textContent === warning) return;
  const pill = Object.assign(document.createElement("span"), { className: `pill ${tone}`, textContent: state });
  document.getElementById("state").replaceChildren(pill);
  Object.assign(silence, { className: `banner ${tone}`, textContent: warning });
  document.body.classList.add("frozen");
  document.title = `${state} · kdelay`;
}

function inSight(element) {
  const { x, y, width, height } = element.getClientRects()[0] ?? new DOMRect();
  return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}

function show(next) {
  silence.textContent = "";
  document.body.classList.remove("frozen");
  document.title = next.title;

  const focused = document.activeElement;
  const frame = focused.parentElement?.closest("[tabindex]");
  const wasInSight = focused.matches("a:focus-visible") && inSight(focused);
  addRate(next);
  for (const region of document.querySelectorAll("[data-live]")) {
    patch(region, next.getElementById(region.id));
  }
  if (wasInSight && !inSight(focused)) focused.scrollIntoView({ block: "nearest", inline: "nearest" });
  // What had the focus is gone. The keyboard stays nearby, but on no other topic.
  if (!focused.isConnected) (frame?.isConnected ? frame : document.getElementById("main")).focus({ preventScroll: true });
}

// A forgotten tab costs the relay and Kafka nothing.
const idle = () => paused || document.hidden;

function follow() {
  if (idle()) freeze(paused ? PAUSED : HIDDEN);
  else wake();
}

pause.hidden = false;
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume refresh" : "Pause refresh";
  follow();
});
document.addEventListener("visibilitychange", follow);
document.addEventListener("scroll", placeHeadings);
const resizes = new ResizeObserver(placeHeadings);
resizes.observe(document.querySelector("header"));
resizes.observe(document.getElementById("main"));
follow();

for (;;) {
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, intervalMs);
  });
  if (idle()) continue;
  const next = await load();
  if (idle()) continue;
  if (next) show(next);
  else freeze(SILENT);
}
