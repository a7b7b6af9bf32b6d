"use strict";
// All is drawn already. Choosing a flow only shows its parts, and hides the others'.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const cell = id => all(".matrix button").find(button => button.dataset.show === id);

function show(id) {
  const button = cell(id);
  if (!button) return false;
  for (const part of all("[data-view]")) part.toggleAttribute("hidden", part.dataset.view !== id);
  for (const other of all(".matrix button")) other.setAttribute("aria-pressed", other === button);
  for (const row of all(".matrix tr")) row.classList.toggle("chosen", row.contains(button));
  button.closest("details")?.setAttribute("open", "");

  const route = document.querySelector(".route:not([hidden])");
  const mark = document.querySelector(".mark:not([hidden])");
  const scene = route.closest("svg");
  for (const other of all(".scene")) other.toggleAttribute("hidden", other !== scene);
  const lit = route.dataset.lit.split(" ");
  for (const shape of all(".shape")) {
    const here = scene.contains(shape), stops = here && shape.dataset.shape === mark?.dataset.stop;
    shape.classList.toggle("lit", here && lit.includes(shape.dataset.shape));
    shape.classList.toggle("stop", stops);
    for (const verdict of ["dropped", "partial", "unknown"]) shape.classList.toggle(verdict, stops && mark.classList.contains(verdict));
  }
  const canvas = document.querySelector(".canvas");
  zoom(scene, canvas, route);
  reveal(canvas, route, mark);
  reveal(document.querySelector(".hops"), document.querySelector(".hops table:not([hidden]) .end"));
  return true;
}

// zoom shrinks a large drawing until the whole path fits, but not past where it can be read.
function zoom(scene, canvas, route) {
  const leastScale = 0.62, room = 72;
  scene.style.width = "";
  const fits = (canvas.clientHeight - room) / route.getBBox().height, full = scene.viewBox.baseVal.width;
  if (canvas.scrollHeight > canvas.clientHeight && fits * full < scene.clientWidth) {
    scene.style.width = Math.min(scene.clientWidth, Math.max(fits, leastScale) * full) + "px";
  }
}

// reveal scrolls a box, and not the page, as little as shows each part. The last part wins.
function reveal(box, ...parts) {
  box.scrollTop = 0;
  for (const part of parts.filter(Boolean)) {
    const outer = box.getBoundingClientRect(), inner = part.getBoundingClientRect();
    if (inner.height === 0) continue;
    if (inner.bottom + 24 > outer.bottom) box.scrollTop += inner.bottom + 24 - outer.bottom;
    else if (inner.top < outer.top) box.scrollTop -= outer.top - inner.top + 24;
    if (inner.width < outer.width) box.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  }
}

function choose(id) {
  if (!show(id)) return;
  try {
    history.replaceState(null, "", "#" + id);
  } catch {
    // A sandboxed viewer keeps no history, and the choice stands without it.
  }
}

document.addEventListener("click", event => {
  const id = event.target.closest("[data-show]")?.dataset.show;
  if (!id) return;
  choose(id);
  cell(id).focus({preventScroll: true});
  // On a narrow screen the drawing does not stand beside the flows.
  const stage = document.getElementById("stage");
  if (getComputedStyle(stage).position === "static") stage.scrollIntoView({block: "nearest"});
});

document.addEventListener("keydown", event => {
  const button = event.target.closest(".matrix button");
  if (!button || event.altKey || event.ctrlKey || event.metaKey) return;
  const rows = all(".matrix tbody tr").filter(row => !row.closest("details:not([open])"));
  const row = rows.indexOf(button.closest("tr")), column = all("button", rows[row]).indexOf(button);
  const to = {
    ArrowUp: [row - 1, column], ArrowDown: [row + 1, column], ArrowLeft: [row, column - 1], ArrowRight: [row, column + 1],
    Home: [0, column], End: [rows.length - 1, column],
  }[event.key];
  if (!to) return;
  event.preventDefault();
  const next = rows[to[0]] && all("button", rows[to[0]])[to[1]];
  if (!next) return;
  choose(next.dataset.show);
  next.focus();
});

addEventListener("hashchange", () => show(location.hash.slice(1)));
if (!show(location.hash.slice(1))) show(document.body.dataset.first);
