"use strict";

const MAX_ZOOM = 64;
const GRID_FROM = 16; // the zoom from which pixels get outlines
const REMOVED_SIGMA = 40; // a third of the way from gray to white, so that the removed view rarely clips
const MAX_GAIN = 16;
const DRAG_FROM = 5; // CSS pixels: a click or a tap wobbles less
const MIDDLE = 1; // the variant with the options that were given

const byId = (id) => document.getElementById(id);
const named = (name) => [...document.getElementsByName(name)];
const [frames, variants, views, forms] = ["frame", "variant", "view", "form"].map(named);
const chosen = (inputs) => inputs.findIndex((input) => input.checked);
const checked = (inputs) => inputs[chosen(inputs)];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const stage = byId("stage");
const handle = byId("split");
const canvas = stage.querySelector("canvas");
const aspect = Number(canvas.dataset.aspect);

// `zoom` is screen pixels to a row of the picture, or null to fit it. x and y are the place at the view's centre,
// from 0 to 1. `tick` counts the frames of the loop, and is null for the still.
const state = { zoom: null, x: 0.5, y: 0.5, split: 0.5, held: false, tick: null };

// Pictures

const place = () => checked(frames).parentElement;
const loop = () => place().querySelectorAll(".loop");
const isOverlayView = () => chosen(views) > 1;
const still = () => place().querySelector(".still").children;

// The original, and then each variant.
function pictures() {
  return state.tick === null ? still() : loop()[state.tick % loop().length].children;
}

function pixelsOf(image) {
  const [width, height] = [image.naturalWidth, image.naturalHeight];
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, width, height);
}

// One for all variants of a frame and for its loop, so that they can be compared.
function removedGain() {
  if (!place().dataset.gain) {
    const [original, middle] = [0, 1 + MIDDLE].map((at) => pixelsOf(still()[at]).data);
    const energy = original.reduce((sum, value, at) => sum + (value - middle[at]) ** 2, 0);
    const sigma = Math.sqrt(energy / (original.length * 0.75));
    place().dataset.gain = clamp(2 ** Math.floor(Math.log2(REMOVED_SIGMA / sigma)), 1, MAX_GAIN);
  }
  return Number(place().dataset.gain);
}

let removed = { of: null };
function removedFrom(before, after) {
  if (removed.of !== after) {
    const pixels = pixelsOf(before);
    const [result, kept, gain] = [pixels.data, pixelsOf(after).data, removedGain()];
    for (let at = 0; at < result.length; at++) {
      if (at % 4 < 3) result[at] = 128 + gain * (result[at] - kept[at]);
    }
    const picture = new OffscreenCanvas(pixels.width, pixels.height);
    picture.getContext("2d").putImageData(pixels, 0, 0);
    removed = { of: after, picture };
  }
  return removed.picture;
}

// Drawing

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
  const view = state.held ? "original" : checked(views).value;
  const overlay = place().querySelector(`img.${view}`);
  describe();
  if (document.readyState !== "complete" || !stage.clientWidth) return;
  const [before, after] = [pictures()[0], pictures()[1 + chosen(variants)]];
  canvas.width = Math.round(stage.clientWidth * devicePixelRatio);
  canvas.height = Math.round(stage.clientHeight * devicePixelRatio);
  const where = placement();
  const { zoom, left, top, width, height, from, to } = where;
  const split = Math.round(from + (to - from) * state.split);

  const context = canvas.getContext("2d");
  const paint = (image) => context.drawImage(image, left, top, width, height);
  context.imageSmoothingEnabled = zoom < 1 || (zoom < 2 && (aspect !== 1 || zoom !== 1));
  context.imageSmoothingQuality = "high";
  paint(view === "removed" ? removedFrom(before, after) : before);
  if (view === "compare") {
    context.save();
    context.clip(new Path2D(`M${split} 0H${canvas.width}V${canvas.height}H${split}Z`));
    paint(after);
    context.restore();
  }
  if (overlay) paint(overlay);
  if (zoom >= GRID_FROM) drawGrid(context, where);

  stage.classList.toggle("comparing", view === "compare");
  stage.classList.toggle("zoomed", width > canvas.width || height > canvas.height);
  stage.classList.toggle("tall", height > canvas.height);
  byId("scale").textContent = `${Math.round(zoom * 100)}%`;
  placeTags(view, overlay, where, split);
}

function drawGrid(context, { columns, rows, left, top, width, height }) {
  context.fillStyle = "#0002";
  for (let x = 1; x < columns; x++) context.fillRect(Math.round(left + (x * width) / columns), top, 1, height);
  for (let y = 1; y < rows; y++) context.fillRect(left, Math.round(top + (y * height) / rows), width, 1);
}

function placeTags(view, overlay, { from, top }, split) {
  const [side, above, line] = [from, Math.max(top, 0), split].map((pixels) => pixels / devicePixelRatio);
  Object.assign(handle.style, { left: `${line}px`, top: `${above}px`, bottom: `${above}px` });
  handle.setAttribute("aria-valuenow", Math.round(state.split * 100));

  const [left, right] = [byId("left"), byId("right")];
  right.textContent = view === "removed" ? `What was removed, contrast \u00d7${removedGain()}` : view === "compare" ? "After" : (overlay?.alt ?? "Off in this frame");
  const inset = stage.clientWidth - 2 * side > 240 ? [side, above] : [0, 0]; // tags stay off a tiny picture
  for (const tag of [left, right]) Object.assign(tag.style, { [tag.id]: `${inset[0] + 12}px`, top: `${inset[1] + 12}px` });
  // A tag goes as soon as any of it would lie over the other picture.
  const showsBefore = state.split > 0 && left.offsetLeft + left.offsetWidth <= line;
  const showsAfter = state.split < 1 && right.offsetLeft >= line;
  left.classList.toggle("gone", view === "compare" ? !showsBefore : view !== "original");
  right.classList.toggle("gone", view === "compare" ? !showsAfter : view === "original");
}

function describe() {
  const variant = checked(variants).dataset;
  const playing = state.tick !== null;
  const notes = [checked(views).dataset.note, isOverlayView() ? "" : variant.note, place().dataset.zone, playing ? place().dataset.loop : ""];
  setText("note", notes.filter(Boolean).join(" "));
  setText("command", variant[checked(forms).value]);
  setText("play", playing ? "Stop" : "Play loop");
  byId("play").disabled = !loop().length;
}

// Only if it differs, or a running loop would undo the user's selection.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

// Actions

// The point that is `dx` and `dy` screen pixels from the view's centre stays where it is.
function zoomTo(zoom, dx = 0, dy = 0) {
  const old = placement();
  const bounded = clamp(zoom ?? old.fit, Math.min(old.fit, 1), MAX_ZOOM);
  state.zoom = zoom === null || (bounded === old.fit && bounded < 1) ? null : bounded;
  const change = 1 - old.zoom / bounded;
  state.x += (dx / old.width) * change;
  state.y += (dy / old.height) * change;
  draw();
}

function zoomStep(direction, ...anchor) {
  const power = Math.log2(placement().zoom);
  zoomTo(2 ** (direction > 0 ? Math.floor(power) + 1 : Math.ceil(power) - 1), ...anchor);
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
  changed();
}

// Overlays are of the still alone.
function changed() {
  if (isOverlayView() || !loop().length) state.tick = null;
  draw();
}

function hold(held) {
  state.held = held;
  draw();
}

let animation;
function togglePlaying() {
  cancelAnimationFrame(animation);
  state.tick = state.tick === null && loop().length ? 0 : null;
  if (state.tick === 0 && isOverlayView()) views[0].checked = true;
  draw();
  let due = null;
  const period = 1000 / Number(canvas.dataset.rate);
  // A slow machine plays slowly and skips nothing: a skipped frame would hide a speck.
  const advance = (now) => {
    if (state.tick === null) return;
    due ??= now + period;
    if (now >= due) {
      due = Math.max(due + period, now);
      state.tick++;
      draw();
    }
    animation = requestAnimationFrame(advance);
  };
  animation = requestAnimationFrame(advance);
}

// Mouse and touch

function fromCentre(event) {
  const box = canvas.getBoundingClientRect();
  return [event.clientX - box.x - box.width / 2, event.clientY - box.y - box.height / 2].map((each) => each * devicePixelRatio);
}

const pointers = new Map(); // the place of each that is down
let gesture = null;

function fingers() {
  const [a, b] = pointers.values();
  return { gap: Math.max(1, Math.hypot(a[0] - b[0], a[1] - b[1])), centre: [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2] };
}

// What a drag does is settled by its first few pixels.
function dragKind(event, dx, dy) {
  if (Math.hypot(dx, dy) < DRAG_FROM * devicePixelRatio) return null;
  const sideways = event.pointerType !== "touch" || Math.abs(dx) > Math.abs(dy);
  const zoomed = stage.classList.contains("zoomed");
  if (stage.classList.contains("comparing") && sideways && (gesture.onHandle || !zoomed)) return "slide";
  return zoomed ? "pan" : "nothing";
}

stage.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  if (event.isPrimary) pointers.clear();
  pointers.set(event.pointerId, fromCentre(event));
  if (pointers.size === 1) {
    gesture = { kind: null, start: fromCentre(event), split: state.split, onHandle: event.target === handle };
  } else {
    slideTo(gesture.split); // one finger always lands first
    Object.assign(gesture, { kind: "pinch", zoom: placement().zoom, gap: fingers().gap });
  }
});

addEventListener("pointermove", (event) => {
  if (!pointers.has(event.pointerId)) return;
  const [last, now] = [pointers.get(event.pointerId), fromCentre(event)];
  pointers.set(event.pointerId, now);
  gesture.kind ??= dragKind(event, now[0] - gesture.start[0], now[1] - gesture.start[1]);
  if (gesture.kind === "pinch") {
    zoomTo((gesture.zoom * fingers().gap) / gesture.gap, ...fingers().centre);
  } else if (gesture.kind === "pan") {
    move(last[0] - now[0], last[1] - now[1]);
  } else if (gesture.kind === "slide") {
    const { from, to } = placement();
    const share = (x) => (x + canvas.width / 2 - from) / (to - from);
    slideTo(share(now[0]) + (gesture.onHandle ? gesture.split - share(gesture.start[0]) : 0));
  }
});

function lift(event) {
  if (!pointers.delete(event.pointerId)) return;
  if (event.type === "pointercancel") slideTo(gesture.split); // the browser took it for scrolling
  if (gesture.kind !== "pinch") return;
  gesture.kind = "nothing";
  if (state.zoom > 1) zoomTo(state.zoom > gesture.zoom ? Math.ceil(state.zoom) : Math.floor(state.zoom));
}
addEventListener("pointerup", lift);
addEventListener("pointercancel", lift);
// Or the browser would take an upright pinch for scrolling.
stage.addEventListener("touchmove", (event) => event.touches.length > 1 && event.cancelable && event.preventDefault(), { passive: false });
stage.addEventListener("dblclick", (event) => zoomStep(event.shiftKey ? -1 : 1, ...fromCentre(event)));

// The bare wheel always scrolls the page. A touchpad's pinch comes as many small steps with Ctrl.
let wheeled = 0;
stage.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  wheeled += event.deltaY * (event.deltaMode ? 40 : 1);
  if (Math.abs(wheeled) < 12) return;
  zoomStep(-wheeled, ...fromCentre(event));
  wheeled = 0;
}, { passive: false });

// After a click the keys do what the footer says. After Tab they work the control that has the focus.
let pointing = false;
addEventListener("pointerdown", () => (pointing = true));
addEventListener("click", (event) => {
  if (pointing && event.target.matches("input, button, #split")) canvas.focus({ preventScroll: true });
});

// Keys

const KEYS = {
  ...Object.fromEntries(variants.map((_, at) => [at + 1, () => choose(variants, at)])),
  ...Object.fromEntries(views.slice(1).map((view, at) => [view.dataset.key, () => choose(views, view.checked ? 0 : at + 1)])),
  l: togglePlaying,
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
  return dx && stage.classList.contains("comparing") ? () => slideTo(state.split + 0.05 * dx) : null;
}

addEventListener("keydown", (event) => {
  pointing = false;
  const action = !(event.ctrlKey || event.metaKey || event.altKey) && actionFor(event.key.toLowerCase(), event.target);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("keyup", (event) => event.key.toLowerCase() === "b" && hold(false));
addEventListener("blur", () => hold(false));
addEventListener("change", changed);
addEventListener("load", draw);
new ResizeObserver(draw).observe(stage);

byId("play").onclick = togglePlaying;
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
