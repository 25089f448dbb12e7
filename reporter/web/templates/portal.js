
// Every page works without what follows.
document.documentElement.classList.add("scripted");

// A chart is one stop for the Tab key, and the arrows move within it.
function gatherBars() {
  for (const bar of document.querySelectorAll("a.bar ~ a.bar")) bar.tabIndex = -1;
}

function stepThroughBars(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step || !event.target.matches("a.bar")) return;
  const bars = Array.from(event.target.parentNode.querySelectorAll("a.bar"));
  bars[bars.indexOf(event.target) + step]?.focus();
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  // Without HTTPS there may be no clipboard, and then the text stays selected.
  const isCopied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  button.textContent = isCopied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

// Keeps what the reader has opened, scrolled to and focused.
function show(page) {
  const [old, fresh] = [document, page].map((it) => it.querySelector("main"));
  const stops = (main) => Array.from(main.querySelectorAll("a, button, summary, [tabindex]"));
  const focused = stops(old).indexOf(document.activeElement);
  const scrolled = Array.from(old.querySelectorAll(".table, .picture"), (it) => it.scrollLeft);
  for (const open of old.querySelectorAll("details[open]")) page.getElementById(open.id)?.setAttribute("open", "");
  document.title = page.title;
  document.querySelector("nav").replaceWith(page.querySelector("nav"));
  old.replaceWith(fresh);
  fresh.querySelectorAll(".table, .picture").forEach((it, place) => (it.scrollLeft = scrolled[place] ?? 0));
  gatherBars();
  stops(fresh)[focused]?.focus({ preventScroll: true });
}

function isInUse() {
  const isEdited = Array.from(document.querySelectorAll("main input")).some((it) => it.value !== it.defaultValue);
  const isSorted = document.querySelector("th[aria-sort] button");
  return isEdited || isSorted || document.activeElement.matches("main input") || !getSelection().isCollapsed;
}

async function refresh() {
  const banner = document.getElementById("offline");
  try {
    if (document.hidden) return;
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(40000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const isLost = !answer.ok && answer.status !== 404;
    if (!page.querySelector("main") || (isLost && !document.querySelector("main[data-failed]"))) throw new Error();
    banner.textContent = "";
    if (!isInUse()) show(page);
  } catch {
    banner.textContent = "The server is not answering, so this page may be out of date. It will keep trying.";
  } finally {
    refreshLater();
  }
}

function refreshLater() {
  const seconds = document.querySelector("main").dataset.refresh;
  if (seconds) setTimeout(refresh, seconds * 1000);
}

document.addEventListener("keydown", (event) => {
  stepThroughBars(event);
  if (event.key === "Escape") tip.hidden = true;
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    document.getElementById("search").focus();
  }
});
document.addEventListener("focusin", ({ target }) => {
  const box = target.getBoundingClientRect();
  showTip({ target, clientX: box.left, clientY: box.top });
});
document.addEventListener("click", ({ target }) => target.matches(".copy") && copy(target));
// Fields that were left empty stay out of the address.
document.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of Array.from(formData)) if (!value) formData.delete(name);
}, true);
gatherBars();
refreshLater();
