// Draws the learning curves and the task stream. Text only ever goes into text nodes.

const SERIES = 7; // the colours that the style sheet has
const CHART_HEIGHT = 264; // as in the style sheet
const AXIS_HEIGHT = 18; // of the task stream

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function ticks(low, high, smallest = 0) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = Math.max([1, 2, 5, 10].map((m) => m * power).find((s) => (high - low) / s <= 6), smallest);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

const number = (value, digits, notation = "standard") =>
  value.toLocaleString("en", { maximumSignificantDigits: digits, notation: Math.abs(value) < 1e15 ? notation : "scientific" });
const figureText = (value) => (Math.abs(value) < 1e4 ? number(value, 5) : number(Math.round(value), 12));

export function drawChart(figure, curves) {
  const width = figure.clientWidth;
  const height = CHART_HEIGHT;
  const points = Object.values(curves).flat();
  const last = Math.max(2, ...points.map(([step]) => step));
  const [least, most] = [Math.min, Math.max].map((extreme) => extreme(...points.map(([, value]) => value)));
  const margin = Math.max((most - least) * 0.06, Math.abs(most) * 1e-4) || 1;
  const [low, high] = [least - margin, most + margin];
  const x = (step) => 56 + ((step - 1) / (last - 1)) * (width - 70);
  const y = (value) => 6 + ((high - value) / (high - low)) * (height - 30);

  const caption = html("figcaption", {});
  const chart = svg("svg", { role: "img", "aria-label": Object.keys(curves).join(" and ") + " by iteration" });
  for (const value of ticks(low, high)) {
    chart.append(
      svg("line", { x1: x(1), x2: x(last), y1: y(value), y2: y(value) }),
      svg("text", { x: x(1) - 8, y: y(value) + 4, "text-anchor": "end" }, number(value, 6, most < 1e5 ? "standard" : "compact")),
    );
  }
  for (const step of ticks(1, last, 1)) {
    chart.append(svg("text", { x: x(step), y: height - 6, "text-anchor": "middle" }, number(step, 6)));
  }
  Object.entries(curves).forEach(([name, curve], index) => {
    const key = html("span", {}, `${name} ${figureText(curve.at(-1)[1])}`);
    const line = svg("g", { "data-curve": name }, svg("polyline", { points: curve.map(([s, v]) => `${x(s)},${y(v)}`).join(" ") }));
    for (const [step, value] of curve.length <= 40 ? curve : curve.slice(-1)) {
      line.append(svg("circle", { cx: x(step), cy: y(value), r: 2.5 }, svg("title", {}, `${step}: ${figureText(value)}`)));
    }
    key.style.color = line.style.color = `var(--series-${index % SERIES})`;
    caption.append(key);
    chart.append(line);
  });
  figure.append(caption, chart);
}

const secondsText = (seconds) => (seconds < 0.99 ? `${number(1000 * seconds, 2)} ms` : `${number(seconds, 3)} s`);

/** The count and time of each kind of task, the longest first. */
function totalsOf(tasks) {
  const totals = new Map();
  for (const { key, start, stop } of tasks) {
    const { count, seconds } = totals.get(key) ?? { count: 0, seconds: 0 };
    totals.set(key, { key, count: count + 1, seconds: seconds + stop - start });
  }
  return [...totals.values()].sort((a, b) => b.seconds - a.seconds);
}

/** The kinds of task that took longest get a colour, which `colours` keeps for as long as they stay among those. */
function assignColours(totals, colours) {
  const longest = totals.slice(0, SERIES).map(({ key }) => key);
  for (const key of colours.keys()) if (!longest.includes(key)) colours.delete(key);
  for (const key of longest.filter((key) => !colours.has(key))) {
    const used = new Set(colours.values());
    colours.set(key, [...Array(SERIES).keys()].find((series) => !used.has(series)));
  }
}

export function drawTasks(canvas, legend, tasks, colours) {
  const totals = totalsOf(tasks);
  assignColours(totals, colours);
  const style = getComputedStyle(canvas);
  const fills = new Map(totals.map(({ key }) => [key, style.getPropertyValue(`--series-${colours.get(key) ?? "other"}`)]));
  const entries = totals.map(({ key, count, seconds }) => {
    const swatch = html("i", {});
    swatch.style.background = fills.get(key);
    const total = `${number(count, 9)} ${count === 1 ? "task" : "tasks"}, ${secondsText(seconds)}`;
    return html("li", {}, swatch, `${key} `, html("span", { class: "quiet" }, total));
  });
  const [coloured, others] = legend.querySelectorAll("ul");
  coloured.replaceChildren(...entries.slice(0, SERIES));
  others.replaceChildren(...entries.slice(SERIES));
  others.parentElement.hidden = entries.length <= SERIES;

  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  canvas.onpointermove = null;
  if (!tasks.length) return;
  const first = Math.min(...tasks.map((task) => task.start));
  const span = Math.max(...tasks.map((task) => task.stop - first), 0.01);
  const threads = [...new Set(tasks.map((task) => task.thread))].sort();
  const rows = new Map(threads.map((thread, row) => [thread, row]));
  const rowHeight = (height - AXIS_HEIGHT) / threads.length;
  const x = (time) => ((time - first) / span) * width;
  const taskWidth = (task) => Math.max(x(task.stop) - x(task.start), 1);

  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  for (const task of tasks) {
    context.fillStyle = fills.get(task.key);
    context.fillRect(x(task.start), rows.get(task.thread) * rowHeight, taskWidth(task), 0.9 * rowHeight);
  }
  context.fillStyle = style.getPropertyValue("--quiet");
  context.font = `11px ${style.fontFamily}`;
  for (const seconds of ticks(0, span)) {
    const text = `${number(seconds, 6)} s`;
    const left = x(first + seconds);
    context.fillRect(left, height - AXIS_HEIGHT, 1, 6);
    if (left + context.measureText(text).width < width) context.fillText(text, left, height - 1);
  }
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const thread = threads[Math.floor(offsetY / rowHeight)];
    const task = tasks.findLast((t) => t.thread === thread && x(t.start) <= offsetX && offsetX <= x(t.start) + taskWidth(t));
    canvas.title = task ? `${task.key}: ${secondsText(task.stop - task.start)}` : "";
  };
}
