// Shows the jobs that the scheduler streams. The page keeps all of their data, so it still works after the cluster closes.

import { drawChart, drawTasks, html } from "./daskrec-charts.js";

const STATES = {
  running: "Running",
  idle: "Idle",
  done: "Finished",
  stopped: "Stopped",
  failed: "Failed",
  lost: "Contact lost",
  disconnected: "Disconnected",
};
const MESSAGES = {
  lost: "The job did not say how it ended. Its process may have been killed, or the connection cut.",
  disconnected: "The client left while no stage was running.",
};
const MOST_TASKS = 5000;
const LONGEST_PAUSE = 60; // seconds without a task, after which the task stream starts afresh
const RETRY = 1000; // milliseconds

const $ = (id) => document.getElementById(id);
let jobs = new Map();
let connected = true;
let pickedJob = "";
let pickedStage = "";
let frame = 0;
let followedRow = null; // the row of the current stage, as it was last drawn
const unfolded = new Map(); // by stage, where the user has chosen
const rows = new Map(); // by stage; they are updated in place, so that they keep the keyboard's focus

/** Screen readers announce a status again whenever it is written, so only changes are. */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Make these the children of `parent`, without moving any that are in place. */
function setChildren(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, index) => parent.children[index] === child || parent.insertBefore(child, parent.children[index] ?? null));
}

// Receiving

function merged(job = { charts: {}, tasks: [], colours: new Map(), lastStop: 0 }, change) {
  let { tasks, lastStop } = job;
  for (const task of change.tasks) {
    if (task.start > lastStop + LONGEST_PAUSE) tasks = [];
    tasks.push(task);
    lastStop = Math.max(lastStop, task.stop);
  }
  const charts = change.stages.map(({ id }) => [id, change.charts[id] ?? job.charts[id]]).filter(([, found]) => found);
  return { ...job, ...change, charts: Object.fromEntries(charts), tasks: tasks.slice(-MOST_TASKS), lastStop };
}

function connect() {
  const source = new EventSource("daskrec.events");
  let known = new Map(); // a new stream starts from nothing
  source.onmessage = ({ data }) => {
    const { jobs: ids, changes } = JSON.parse(data);
    known = new Map(ids.map((id) => [id, changes[id] ? merged(known.get(id), changes[id]) : known.get(id)]));
    const begun = [...known].filter(([, job]) => job.command || job.stages.length || job.state === "failed");
    if (begun.length) jobs = new Map(begun); // until then, the last cluster's jobs stay in view
    connected = true;
    redraw();
  };
  source.onerror = () => {
    source.close();
    setTimeout(connect, RETRY);
    jobs = new Map([...jobs].map(([id, job]) => [id, outOfContact(job)]));
    connected = false;
    redraw();
  };
}

/** A job as it is shown once the connection is gone: it is not known to be running, nor to have finished. */
function outOfContact(job) {
  if (job.ended) return job;
  const stages = job.stages.map((stage) => (stage.state === "running" ? { ...stage, state: "stopped", upcoming: [] } : stage));
  const state = ["running", "idle"].includes(job.state) ? "lost" : job.state;
  return { ...job, stages, state, upcoming: [], compiling: false };
}

// Drawing

/** The innermost stage that is running. If none is, the last outermost one, or where inside it the job was cut short. */
function currentStage(job) {
  const running = job.stages.findLast((stage) => stage.state === "running");
  if (running) return running;
  let found = job.stages.findLast((stage) => !stage.depth);
  while (found && found.state !== "done") {
    const inner = job.stages.findLast((stage) => stage.parent === found.id);
    if (!inner || inner.state === "done") break;
    found = inner;
  }
  return found;
}

function drawSummary(job) {
  const now = currentStage(job);
  const live = job.state === "running";
  const message = MESSAGES[job.state] ?? job.message;
  $("summary").className = job.state;
  $("message").hidden = !message;
  $("compiling").hidden = !job.compiling;
  const texts = {
    state: STATES[job.state],
    command: job.command,
    message,
    tense: live ? "Stage" : "Last stage",
    stage: now?.path,
    unit: now && job.charts[now.id] ? "Iteration" : "Step",
    steps: now?.steps,
    rate: now?.rate,
    took: job.took,
    scope: live && job.scope ? `Time left in “${job.scope}”` : "Time left",
    left: live ? job.left || "not known yet" : "",
  };
  for (const [id, text] of Object.entries(texts)) setText($(id), text || ($(id).tagName === "DD" ? "–" : ""));
  for (const id of ["steps", "rate", "left"]) $(id).parentElement.hidden = !live && !texts[id];
}

function newRow(id) {
  const parts = {
    fold: html("button", { type: "button", class: "fold" }),
    choose: html("button", { type: "button", class: "name", title: "Show its learning curves" }),
    name: html("span", {}),
    bar: html("progress", {}),
    steps: html("td", {}),
    time: html("td", {}),
  };
  parts.fold.onclick = () => {
    unfolded.set(id, parts.fold.getAttribute("aria-expanded") !== "true");
    redraw();
  };
  parts.choose.onclick = () => {
    pickedStage = pickedStage === id ? "" : id;
    redraw();
  };
  const heading = html("th", { scope: "row" }, parts.fold, parts.choose, parts.name);
  return { ...parts, row: html("tr", {}, heading, html("td", {}, parts.bar), parts.steps, parts.time) };
}

function stageRow(stage, { charted, chosen, hasInner, open }) {
  if (!rows.has(stage.id)) rows.set(stage.id, newRow(stage.id));
  const { row, fold, choose, name, bar, steps, time } = rows.get(stage.id);
  row.className = chosen ? `${stage.state} chosen` : stage.state;
  row.style.setProperty("--depth", stage.depth);
  fold.hidden = !hasInner;
  fold.setAttribute("aria-expanded", open);
  fold.setAttribute("aria-label", `Stages of ${stage.name}`);
  choose.hidden = !charted;
  choose.setAttribute("aria-pressed", pickedStage === stage.id);
  setText(choose, charted ? stage.name : "");
  setText(name, charted ? "" : stage.name);
  bar.setAttribute("aria-label", stage.name);
  if (stage.share === null && stage.state === "running") bar.removeAttribute("value");
  else bar.value = stage.share ?? 0;
  setText(steps, stage.steps ?? "");
  setText(time, { stopped: "stopped", failed: "failed", upcoming: "to come" }[stage.state] ?? stage.took);
  return row;
}

/** The rows of the stages inside `outer`, and then of those to come. A stage that is done folds its own away. */
function rowsInside(outer, job, chosen) {
  const begun = job.stages.filter((stage) => stage.parent === outer.id);
  const upcoming = outer.upcoming.map((name) => ({ id: `${outer.id}/${name}`, name, depth: outer.depth + 1, state: "upcoming", upcoming: [] }));
  return [...begun, ...upcoming].flatMap((stage) => {
    const inner = rowsInside(stage, job, chosen);
    const open = unfolded.get(stage.id) ?? (stage.state !== "done" || !stage.depth);
    const row = stageRow(stage, { charted: stage.id in job.charts, chosen: stage.id === chosen, hasInner: inner.length > 0, open });
    return open ? [row, ...inner] : [row];
  });
}

/** How far the middle of a row is below the middle of the list's window. */
function offCentre(row) {
  const [inner, outer] = [row, $("scroller")].map((node) => node.getBoundingClientRect());
  return (inner.top + inner.bottom - outer.top - outer.bottom) / 2;
}

/** The list follows the current stage, unless the user has scrolled that out of view or is using the keyboard there. */
function drawStages(job, chosen) {
  const scroller = $("scroller");
  const scrolledAway = followedRow?.isConnected && Math.abs(offCentre(followedRow)) > scroller.clientHeight / 2;
  setChildren($("stages"), rowsInside({ id: "", depth: -1, upcoming: job.upcoming }, job, chosen));
  for (const [id, { row }] of rows) if (!row.isConnected) rows.delete(id);
  const row = rows.get(currentStage(job)?.id)?.row;
  if (row && row !== followedRow && !scrolledAway && !scroller.querySelector(":focus-visible")) scroller.scrollTop += offCentre(row);
  followedRow = row;
}

function drawCurves(job, chosen) {
  const learner = job.stages.find((stage) => stage.id === chosen);
  setText($("learner"), learner ? `Learning curves of “${learner.path}”, by iteration` : "Learning curves");
  const charts = Object.values(job.charts[chosen] ?? {});
  const figures = charts.map(() => html("figure", {}));
  $("charts").replaceChildren(...figures);
  charts.forEach((curves, index) => drawChart(figures[index], curves));
  $("no-charts").hidden = charts.length > 0;
}

function drawJobList(shown) {
  const select = $("jobs");
  const labels = [...jobs].map(([id, job]) => [id, `${job.command || "Python"}, ${new Date(1000 * job.started).toLocaleTimeString()}`]);
  if (select.dataset.labels !== String(labels)) {
    select.dataset.labels = labels;
    select.replaceChildren(new Option("Latest job", ""), ...labels.map(([id, label]) => new Option(label, id)));
    select.value = shown === pickedJob ? pickedJob : "";
  }
  select.hidden = jobs.size < 2;
}

const shownJob = () => (jobs.has(pickedJob) ? pickedJob : [...jobs.keys()].at(-1));

function draw() {
  const id = shownJob();
  const gone = jobs.get(id)?.ended ? "The cluster has closed." : "The cluster has closed or is out of reach.";
  setText($("notice"), connected ? "" : `${gone} The next job at this address will appear here.`);
  $("menu").hidden = !connected;
  if (!id) return;
  const job = jobs.get(id);
  const chosen = pickedStage in job.charts ? pickedStage : Object.keys(job.charts).at(-1);
  drawJobList(id);
  drawSummary(job);
  drawStages(job, chosen);
  drawCurves(job, chosen);
  drawTasks($("stream"), $("task-names"), job.tasks, job.colours);
}

/** A background tab gets no animation frames, but its title is in view. */
function redraw() {
  if (jobs.size) {
    const job = jobs.get(shownJob());
    document.title = `${job.state === "running" && job.left ? `${job.left} left` : STATES[job.state]} · daskrec`;
  }
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(draw);
}

// The theme follows the system's until the button overrides it.

const systemDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  const saved = localStorage.getItem("daskrec-theme");
  const dark = saved ? saved === "dark" : systemDark.matches;
  document.documentElement.classList.toggle("dark", dark);
  $("theme").setAttribute("aria-pressed", dark);
  redraw();
}

$("theme").onclick = () => {
  const dark = !document.documentElement.classList.contains("dark");
  if (dark === systemDark.matches) localStorage.removeItem("daskrec-theme");
  else localStorage.setItem("daskrec-theme", dark ? "dark" : "light");
  applyTheme();
};
$("jobs").onchange = () => {
  pickedJob = $("jobs").value;
  redraw();
};
systemDark.onchange = applyTheme;
addEventListener("resize", redraw);
applyTheme();
connect();
