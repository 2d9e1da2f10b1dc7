"use strict";

const MAX_ZOOM = 64;
const GRID_FROM = 16;
const REMOVED_SIGMA = 40;
const MAX_GAIN = 16;

const byId = (id) => document.getElementById(id);
const [frames, strengths, views] = ["frame", "strength", "view"].map((name) => [...document.getElementsByName(name)]);
const chosen = (inputs) => inputs.findIndex((input) => input.checked);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const stage = byId("stage");
const handle = byId("split");
const canvas = stage.querySelector("canvas");
const aspect = Number(canvas.dataset.aspect);

// `zoom` is screen pixels to a row of the picture, or null to fit it. x and y are the place at the view's centre,
// from 0 to 1.
const state = { zoom: null, x: 0.5, y: 0.5, split: 0.5, held: false };
let removed = { of: null };

function pictures() {
  const images = frames[chosen(frames)].parentElement.querySelectorAll("img");
  return [images[0], images[1 + chosen(strengths)]];
}

function pixelsOf(image) {
  const [width, height] = [image.naturalWidth, image.naturalHeight];
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, width, height);
}

// As much contrast as rarely clips. It is set by the middle strength, so that the three can be compared.
function gainFor(original, middle) {
  const energy = original.reduce((sum, value, at) => sum + (value - middle[at]) ** 2, 0);
  const sigma = Math.sqrt(energy / (original.length * 0.75));
  return clamp(2 ** Math.floor(Math.log2(REMOVED_SIGMA / sigma)), 1, MAX_GAIN);
}

function removedFrom(before, after) {
  if (removed.of !== after) {
    const pixels = pixelsOf(before);
    const [result, kept] = [pixels.data, pixelsOf(after).data];
    const gain = gainFor(result, pixelsOf(before.parentElement.querySelectorAll("img")[2]).data);
    for (let at = 0; at < result.length; at++) {
      if (at % 4 < 3) result[at] = 128 + gain * (result[at] - kept[at]);
    }
    const picture = new OffscreenCanvas(pixels.width, pixels.height);
    picture.getContext("2d").putImageData(pixels, 0, 0);
    removed = { of: after, picture, gain };
  }
  return removed.picture;
}

// Where the picture lies on the canvas.
function placement() {
  const { naturalWidth: columns, naturalHeight: rows } = pictures()[0];
  const room = Math.min(canvas.width / (columns * aspect), canvas.height / rows, MAX_ZOOM);
  const fit = room > 1 ? Math.floor(room) : room; // uneven pixels would look like a pattern in the grain
  const zoom = state.zoom ?? fit;
  const [width, height] = [columns * aspect, rows].map((size) => Math.max(1, Math.round(size * zoom)));
  const within = (centre, size, view) => clamp(centre, Math.min(view / size, 1) / 2, 1 - Math.min(view / size, 1) / 2);
  state.x = within(state.x, width, canvas.width);
  state.y = within(state.y, height, canvas.height);
  const left = Math.round(canvas.width / 2 - state.x * width);
  const top = Math.round(canvas.height / 2 - state.y * height);
  const [from, to] = [Math.max(left, 0), Math.min(left + width, canvas.width)];
  return { columns, rows, fit, zoom, left, top, width, height, from, to };
}

function draw() {
  const [before, after] = pictures();
  if (!before.complete || !after.complete || !stage.clientWidth) return;
  canvas.width = Math.round(stage.clientWidth * devicePixelRatio);
  canvas.height = Math.round(stage.clientHeight * devicePixelRatio);
  const place = placement();
  const { zoom, left, top, width, height, from, to } = place;
  const showsRemoved = chosen(views) === 1 && !state.held;
  const split = Math.round(from + (to - from) * (state.held ? 1 : state.split));

  const context = canvas.getContext("2d");
  context.imageSmoothingEnabled = zoom < 1 || (zoom < 2 && aspect !== 1);
  context.imageSmoothingQuality = "high";
  context.drawImage(showsRemoved ? removedFrom(before, after) : after, left, top, width, height);
  if (!showsRemoved) {
    context.save();
    context.clip(new Path2D(`M0 0H${split}V${canvas.height}H0Z`));
    context.drawImage(before, left, top, width, height);
    context.restore();
  }
  if (zoom >= GRID_FROM) drawGrid(context, place);

  stage.classList.toggle("removed", showsRemoved);
  stage.classList.toggle("held", state.held);
  stage.classList.toggle("zoomed", width > canvas.width || height > canvas.height);
  const [side, above] = [from, Math.max(top, 0)].map((pixels) => pixels / devicePixelRatio);
  Object.assign(handle.style, { left: `${split / devicePixelRatio}px`, top: `${above}px`, bottom: `${above}px` });
  const inset = stage.clientWidth - 2 * side > 240 ? [side, above] : [0, 0]; // tags stay off a tiny picture
  for (const edge of ["left", "right"]) {
    Object.assign(byId(edge).style, { [edge]: `${inset[0] + 12}px`, top: `${inset[1] + 12}px` });
  }
  handle.setAttribute("aria-valuenow", Math.round(state.split * 100));
  byId("right").textContent = showsRemoved ? `What was removed, contrast \u00d7${removed.gain}` : "After";
  byId("scale").textContent = `${Math.round(zoom * 100)}%`;
  byId("command").textContent = strengths[chosen(strengths)].value;
}

function drawGrid(context, { columns, rows, left, top, width, height }) {
  context.fillStyle = "#0002";
  for (let x = 1; x < columns; x++) context.fillRect(Math.round(left + (x * width) / columns), top, 1, height);
  for (let y = 1; y < rows; y++) context.fillRect(left, Math.round(top + (y * height) / rows), width, 1);
}

// The point that is `dx` and `dy` screen pixels from the view's centre stays where it is.
function zoomTo(zoom, dx = 0, dy = 0) {
  const old = placement();
  state.zoom = zoom;
  const change = 1 - old.zoom / (zoom ?? old.fit);
  state.x += (dx / old.width) * change;
  state.y += (dy / old.height) * change;
  draw();
}

function zoomStep(direction, ...anchor) {
  const { zoom, fit } = placement();
  const next = 2 ** (direction > 0 ? Math.floor(Math.log2(zoom)) + 1 : Math.ceil(Math.log2(zoom)) - 1);
  zoomTo(next < Math.min(fit, 1) ? null : Math.min(next, MAX_ZOOM), ...anchor);
}

function move(dx, dy) {
  const { width, height } = placement();
  state.x += dx / width;
  state.y += dy / height;
  draw();
}

function slideTo(split) {
  state.split = clamp(split, 0, 1);
  draw();
}

function choose(inputs, index) {
  const input = inputs[(index + inputs.length) % inputs.length];
  input.checked = true;
  if (inputs === frames) input.parentElement.scrollIntoView({ block: "nearest", inline: "nearest" });
  draw();
}

function hold(held) {
  state.held = held;
  draw();
}

function fromCentre(event) {
  const box = canvas.getBoundingClientRect();
  return [event.clientX - box.x - box.width / 2, event.clientY - box.y - box.height / 2].map((each) => each * devicePixelRatio);
}

function slideToPointer(event) {
  const { from, to } = placement();
  slideTo((fromCentre(event)[0] + canvas.width / 2 - from) / (to - from));
}

stage.addEventListener("pointerdown", (down) => {
  if (down.button !== 0) return;
  const target = down.target;
  const slides = target === handle || !stage.classList.contains("zoomed");
  let last = fromCentre(down);
  target.setPointerCapture(down.pointerId);
  target.onpointermove = (event) => {
    const now = fromCentre(event);
    if (slides) slideToPointer(event);
    else move(last[0] - now[0], last[1] - now[1]);
    last = now;
  };
  target.onlostpointercapture = () => (target.onpointermove = null);
  target.onpointermove(down);
});
stage.addEventListener("dblclick", (event) => zoomStep(event.shiftKey ? -1 : 1, ...fromCentre(event)));

let wheeled = 0; // a touchpad sends many small steps
stage.addEventListener("wheel", (event) => {
  if (state.zoom === null && event.deltaY > 0 && !event.ctrlKey) return; // the page scrolls
  event.preventDefault();
  wheeled += event.deltaY * (event.deltaMode ? 40 : 1) * (event.ctrlKey ? 4 : 1);
  if (Math.abs(wheeled) < 50) return;
  zoomStep(-wheeled, ...fromCentre(event));
  wheeled = 0;
}, { passive: false });

const KEYS = {
  1: () => choose(strengths, 0),
  2: () => choose(strengths, 1),
  3: () => choose(strengths, 2),
  r: () => choose(views, chosen(views) + 1),
  n: () => choose(frames, chosen(frames) + 1),
  p: () => choose(frames, chosen(frames) - 1),
  b: () => hold(true),
  ",": () => slideTo(state.split - 0.05),
  ".": () => slideTo(state.split + 0.05),
  "+": () => zoomStep(1),
  "=": () => zoomStep(1),
  "-": () => zoomStep(-1),
  0: () => zoomTo(null),
};
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

function actionFor(key, target) {
  if (target === handle && (key === "home" || key === "end")) return () => slideTo(key === "end" ? 1 : 0);
  if (!Object.hasOwn(ARROWS, key)) return KEYS[key];
  const [dx, dy] = ARROWS[key];
  if (target === handle) return () => slideTo(state.split + 0.05 * (dx - dy));
  if (target.type === "radio") return null; // they choose within the group
  if (stage.classList.contains("zoomed")) return () => move((dx * canvas.width) / 8, (dy * canvas.height) / 8);
  return dx ? () => slideTo(state.split + 0.05 * dx) : null;
}

addEventListener("keydown", (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey) && actionFor(event.key.toLowerCase(), event.target);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("keyup", (event) => event.key.toLowerCase() === "b" && hold(false));
addEventListener("blur", () => hold(false));
addEventListener("change", draw);
addEventListener("load", draw);
new ResizeObserver(draw).observe(stage);

byId("in").onclick = KEYS["+"];
byId("out").onclick = KEYS["-"];
byId("fit").onclick = KEYS[0];
byId("actual").onclick = () => zoomTo(1);
byId("copy").onclick = async ({ target }) => {
  try {
    await navigator.clipboard.writeText(byId("command").textContent);
    target.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(byId("command"));
    target.textContent = "Selected";
  }
  setTimeout(() => (target.textContent = "Copy"), 1500);
};
