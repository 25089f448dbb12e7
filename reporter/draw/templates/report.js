const tip = document.getElementById("tip");

function showTip(event) {
  const text = event.target.closest("[data-tip]")?.getAttribute("data-tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = "0";
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = Math.max(4, Math.min(event.clientX + 12, room)) + "px";
  tip.style.top = Math.max(4, event.clientY - tip.offsetHeight - 8) + "px";
}

function sortBy(heading, descends) {
  const isNumeric = heading.classList.contains("number");
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descends ? "descending" : "ascending");

  const body = heading.closest("table").tBodies[0];
  const compare = (first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    if (!isNumeric) return (descends ? -1 : 1) * ((a.textContent > b.textContent) - (a.textContent < b.textContent));
    // Unknown figures stay at the bottom either way.
    return !a.dataset.order - !b.dataset.order || (descends ? -1 : 1) * (a.dataset.order - b.dataset.order || 0);
  };
  // A ranking has hidden rows, among which are the first in every other order.
  const shown = body.querySelectorAll("tr:not([hidden])").length;
  const rows = Array.from(body.rows).sort(compare);
  rows.forEach((row, place) => (row.hidden = place >= shown));
  body.append(...rows);
}

document.body.addEventListener("pointermove", showTip);
document.body.addEventListener("pointerdown", showTip);
document.addEventListener("scroll", () => (tip.hidden = true));
document.addEventListener("click", (event) => {
  const heading = event.target.closest("th");
  if (!heading?.querySelector("button")) return;
  const before = heading.getAttribute("aria-sort");
  sortBy(heading, before ? before === "ascending" : heading.classList.contains("number"));
});
