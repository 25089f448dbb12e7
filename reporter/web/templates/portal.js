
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
  if (isCopied) getSelection().removeAllRanges();
  button.textContent = isCopied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

// Keeps what the reader has typed, opened, sorted, scrolled to and focused.
function show(page) {
  const [main, fresh] = [document, page].map((it) => it.querySelector("main"));
  const all = (selector) => Array.from(main.querySelectorAll(selector));
  const stops = () => all("a, button, summary, [tabindex]");
  const focused = stops().indexOf(document.activeElement);
  const scrolled = all(".table, .picture").map((it) => it.scrollLeft);
  const headings = (section) => Array.from(section?.querySelectorAll("th") ?? []);
  const sorts = all("th[aria-sort]:has(button)").map((it) => {
    const section = it.closest("section");
    return { id: section.id, place: headings(section).indexOf(it), order: it.getAttribute("aria-sort") };
  });
  for (const open of all("details[open]")) page.getElementById(open.id)?.setAttribute("open", "");
  document.title = page.title;
  document.querySelector("nav").replaceWith(page.querySelector("nav"));

  const parts = Array.from(fresh.children);
  const [form, place] = [main.querySelector("form"), parts.findIndex((it) => it.matches("form"))];
  if (place >= 0 && all("input").some((it) => it.value !== it.defaultValue || it === document.activeElement)) {
    for (const part of Array.from(main.children)) if (part !== form) part.remove();
    form.before(...parts.slice(0, place));
    form.after(...parts.slice(place + 1));
  } else {
    main.replaceChildren(...parts);
  }
  main.dataset.refresh = fresh.dataset.refresh ?? "";
  main.toggleAttribute("data-failed", "failed" in fresh.dataset);

  for (const { id, place, order } of sorts) {
    const heading = headings(document.getElementById(id))[place];
    if (heading?.querySelector("button")) sortBy(heading, order === "descending");
  }
  all(".table, .picture").forEach((it, place) => (it.scrollLeft = scrolled[place] ?? 0));
  gatherBars();
  stops()[focused]?.focus({ preventScroll: true });
}

// Text that is selected gets one round in which to be copied.
let hasWaited = false;

// Gives what keeps the page from being current.
async function update() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(40000) }).catch(() => null);
  const page = new DOMParser().parseFromString((await answer?.text().catch(() => "")) ?? "", "text/html");
  if (!page.querySelector("main") && [401, 403].includes(answer?.status)) {
    return "The portal was restarted, or your login has ended. Open the URL that sledger web printed, or log in again.";
  }
  if (!page.querySelector("main")) return "The portal is not answering. This page will keep trying.";
  if (!answer.ok && answer.status !== 404 && !document.querySelector("main[data-failed]")) {
    return `${page.querySelector("h1").textContent}: ${page.querySelector(".verdict")?.textContent} This page will keep trying.`;
  }
  hasWaited = !hasWaited && !getSelection().isCollapsed;
  if (!hasWaited) show(page);
}

async function refresh() {
  try {
    if (document.hidden) return;
    const fault = await update();
    document.getElementById("offline").textContent = fault ? `This may be out of date. ${fault}` : "";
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
