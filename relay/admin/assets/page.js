// Keeps the page current. The server renders everything; this fetches the page
// again and changes only what differs, so focus, scrolling and a half-selected
// command survive.

const intervalMs = 2000;
const timeoutMs = 5000;

const pause = document.getElementById("pause");
const silence = document.getElementById("silence");
let paused = false;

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

function patch(shown, next) {
  if (shown.isEqualNode(next)) return;
  if (shown.nodeName !== next.nodeName || shown.nodeType !== Node.ELEMENT_NODE) {
    shown.replaceWith(next);
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!next.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) shown.setAttribute(name, value);

  const before = [...shown.childNodes];
  const after = [...next.childNodes];
  after.forEach((node, i) => (before[i] ? patch(before[i], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

function sample(page) {
  return {
    delivered: Number(page.getElementById("delivered").dataset.count),
    ms: Date.parse(page.querySelector("#clock time").dateTime),
  };
}

// Only the browser has seen two moments, so the rate is worked out here.
function addRate(next) {
  const [from, to] = [sample(document), sample(next)];
  const rate = ((to.delivered - from.delivered) * 1000) / (to.ms - from.ms);
  if (Number.isFinite(rate) && rate >= 0) {
    const number = rate.toLocaleString("en", { maximumFractionDigits: rate < 10 ? 1 : 0 });
    next.getElementById("rate").textContent = `${number} a second`;
  }
}

function show(next) {
  const warning = next ? "" : "The relay does not answer. These figures are its last.";
  if (silence.textContent !== warning) silence.textContent = warning;
  document.body.classList.toggle("silent", !next);
  document.title = next?.title ?? "No answer · kdelay";
  if (!next) return;

  addRate(next);
  for (const region of document.querySelectorAll("[data-live]")) {
    patch(region, next.getElementById(region.id));
  }
}

pause.hidden = false;
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
});

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, intervalMs));
  // A forgotten tab costs the relay and Kafka nothing.
  if (paused || document.hidden) continue;
  const next = await load();
  if (!paused) show(next);
}
