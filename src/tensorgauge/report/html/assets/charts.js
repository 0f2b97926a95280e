// What the charts share: tooltips, legends, axes and redrawing.

const FAMILIES = [
  "matrix",
  "convolution",
  "attention",
  "elementwise",
  "reduction",
  "movement",
  "other",
];

const tooltip = html("div", { id: "tooltip", role: "tooltip", hidden: "" });
document.body.append(tooltip);

/** `linesAt(event)` gives a heading and further lines, or nothing where there is nothing to say. */
function addTooltip(element, linesAt) {
  element.addEventListener("pointerleave", () => (tooltip.hidden = true));
  element.addEventListener("pointermove", (event) => {
    const lines = linesAt(event)?.filter(Boolean);
    tooltip.hidden = !lines;
    if (!lines) return;
    tooltip.replaceChildren(...lines.map((line) => html("div", {}, line)));
    const room = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
    const below = event.clientY + 18 + tooltip.offsetHeight < innerHeight;
    tooltip.style.left = `${clamp(event.clientX + 14, 0, room)}px`;
    tooltip.style.top = `${event.clientY + (below ? 18 : -10 - tooltip.offsetHeight)}px`;
  });
}

/** The item of the drawn element under a pointer, or -1. */
const itemAt = (event) => Number(event.target.closest("[data-item]")?.dataset.item ?? -1);

function itemLines(model, item) {
  if (item < 0) return null;
  const { tree } = model;
  const heading = tree.isLayer(item)
    ? [
        model.name(item),
        `${model.operator(item)} → ${model.tensors(item, "outputs")[0] ?? "nothing"}`,
      ]
    : [tree.labels[item], `${withCommas(tree.sizes[item])} layers`];
  const metrics = [...new Set([model.metric, "flops", "weights"])];
  const figure = (metric) =>
    `${METRICS[metric].title} ${model.describeItem(item, metric)} (${formatShare(model.share(item, metric))})`;
  return [...heading, ...metrics.map(figure)];
}

const swatch = (colour, ...label) => html("span", { class: `key ${colour}` }, html("i"), ...label);
const button = (label, onclick, attributes) =>
  html("button", { type: "button", onclick, ...attributes }, label);

/** Calls `draw` now, and again whenever the size of `element` changes. */
function drawOnResize(element, draw) {
  const measure = () => `${element.clientWidth}x${element.clientHeight}`;
  let size = measure();
  new ResizeObserver(() => {
    if (size === measure()) return;
    size = measure();
    requestAnimationFrame(draw);
  }).observe(element);
  draw();
}

/** `actions` maps the name of a key to what it does while the focus is inside `element`. */
function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey)
      return;
    event.preventDefault();
    actions[event.key]();
  });
}

/** Key actions that call `move` with -1 or 1. */
function arrowKeys(move) {
  const [back, forth] = [() => move(-1), () => move(1)];
  return { ArrowLeft: back, ArrowUp: back, ArrowRight: forth, ArrowDown: forth };
}

const neighbour = (items, item, step) =>
  items[clamp(items.indexOf(item) + step, 0, items.length - 1)];

/** Grid lines and labels for 0 to `top` bytes, with `y` placing a size. */
function byteAxis(top, y, left, right) {
  const step = 2 ** Math.max(Math.ceil(Math.log2(top / 5)), 0);
  return indices(Number.isFinite(top) ? Math.floor(top / step) + 1 : 0).flatMap((i) => [
    svg("line", { class: "grid", x1: left, x2: right, y1: y(i * step), y2: y(i * step) }),
    svg(
      "text",
      { class: "tick end", x: left - 6, y: y(i * step) + 4 },
      withoutZeros(formatBytes(i * step)),
    ),
  ]);
}
