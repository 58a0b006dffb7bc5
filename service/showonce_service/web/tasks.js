// Starts fine-tuning tasks, follows them, and cancels or rolls them back.

import { call, info } from "./api.js";
import { ask } from "./dialogs.js";
import { button, byId, count, element, hint, pause, percent, sentence, setChildren, setText } from "./dom.js";
import { acceptDrops, labelByFolder, pick } from "./files.js";
import { say, warn, withProgress } from "./notices.js";
import { noteSkipped } from "./review.js";
import { adopt, loadSession, model, session, sessionPath, watchSession } from "./session.js";
import { clearUndo } from "./undo.js";
import { upload } from "./uploads.js";

const TASKS_SHOWN = 3;
const MILLISECONDS_BETWEEN_POLLS = 1000;
const STATES = {
  open: "Not started",
  queued: "Waiting",
  running: "Tuning",
  done: "Done",
  failed: "Failed",
  cancelled: "Cancelled",
};
const tasksPath = `${sessionPath}/tasks`;
const rows = new Map();
let tasks = [];
let following = false;
let outageNotice;

const isUnderWay = ({ state }) => state === "queued" || state === "running";

async function start(finds) {
  const examples = labelByFolder(finds);
  const classes = new Set(examples.map(({ label }) => label).filter(Boolean)).size;
  const limit = info.limits.max_task_images;
  if (!classes) return warn("A task needs a folder of images for each class.");
  if (examples.length > limit) return warn(`A task takes at most ${count(limit, "image")}.`);
  const agreed = await ask({
    title: `Fine-tune on ${count(examples.length, "image")} in ${count(classes, "class", "classes")}?`,
    words:
      "The server keeps these images until the task ends, and after that a few reduced copies for each class, " +
      "until the class or the session is deleted. The session goes on answering meanwhile.",
    action: "Start task",
  });
  if (!agreed) return;
  await withProgress("Uploading", (progress) => submit(examples, progress), examples.length).finally(follow);
}

async function submit(examples, progress) {
  let task;
  let started = false;
  const send = async (form) => {
    task = await call("POST", task ? `${tasksPath}/${task.id}/images` : `${tasksPath}?start=false`, form);
  };
  try {
    await upload(examples, { send, skip: noteSkipped, progress });
    if (!task || progress.stopped) return say("No task was started.");
    tasks.push(await call("POST", `${tasksPath}/${task.id}/start`)); // it may end before the first poll
    started = true;
    const skipped = examples.length - task.images;
    say(
      `Started a task on ${count(task.images, "image")}.${skipped ? ` Skipped ${count(skipped, "file")}.` : ""}`,
    );
  } finally {
    if (task && !started) await call("DELETE", `${tasksPath}/${task.id}`); // or its images would stay on the server
  }
}

async function cancel(id) {
  await call("DELETE", `${tasksPath}/${id}`);
  await loadTasks();
}

async function rollBack(id) {
  const question = { title: "Roll back this task?", action: "Roll back", dangerous: true };
  const request = (discard) => call("POST", `${tasksPath}/${id}/rollback?discard=${discard}`);
  if (!(await ask({ ...question, words: "The session returns to how it was before the task." }))) return;
  try {
    adopt(await request(false));
  } catch (error) {
    if (error.code !== "conflict") throw error;
    const words = "The session has changed since the task. Rolling back discards those changes too.";
    if (!(await ask({ ...question, words, action: "Discard and roll back" }))) return;
    adopt(await request(true));
  }
  clearUndo();
  say("Rolled the task back.");
  await loadTasks();
}

async function follow() {
  await loadTasks();
  if (following) return;
  following = true;
  try {
    while (tasks.some(isUnderWay)) {
      await pause(MILLISECONDS_BETWEEN_POLLS);
      await poll();
    }
  } finally {
    following = false;
  }
}

/** A task outlives a restart of the server, and so must its progress bar. */
async function poll() {
  try {
    await loadTasks();
    outageNotice?.remove();
  } catch (error) {
    if (!error.mayPass) throw error;
    outageNotice = warn(error.message);
  }
}

async function loadTasks() {
  const latest = await call("GET", tasksPath);
  const awaited = new Set(tasks.filter(isUnderWay).map(({ id }) => id));
  const ended = latest.findLast((task) => awaited.has(task.id) && !isUnderWay(task));
  tasks = latest;
  render();
  if (!ended) return;
  say(ended.state === "failed" ? "The task failed." : `The task is ${ended.state}.`);
  if (ended.state !== "done") return;
  clearUndo();
  await loadSession();
}

function render() {
  byId("tasks").hidden = !tasks.length;
  setChildren(byId("tasks"), tasks.slice(-TASKS_SHOWN).reverse().map(renderRow));
}

function renderRow(task) {
  if (!rows.has(task.id)) rows.set(task.id, newRow(task.id));
  const { node, title, bar, words, cancelling, rollingBack } = rows.get(task.id);
  setText(title, `${task.rolled_back ? "Rolled back" : STATES[task.state]} · ${count(task.images, "image")}`);
  setText(words, describe(task));
  Object.assign(bar, { hidden: !isUnderWay(task), value: task.progress });
  cancelling.hidden = !isUnderWay(task) && task.state !== "open";
  rollingBack.hidden = session.restorable_task !== task.id;
  return node;
}

function newRow(id) {
  const title = element("strong");
  const bar = element("progress", { ariaLabel: "Task progress" });
  const words = hint("");
  const cancelling = button("Cancel task", () => cancel(id), "small");
  const rollingBack = button("Roll back", () => rollBack(id), "small");
  const head = element("div", { className: "row spread" }, title, cancelling, rollingBack);
  const node = element("li", { className: "inset stack" }, head, bar, words);
  return { node, title, bar, words, cancelling, rollingBack };
}

function describe(task) {
  const left =
    task.seconds_left &&
    isUnderWay(task) &&
    `about ${count(Math.ceil(task.seconds_left / 60), "minute")} left`;
  const gain =
    task.accuracy_after !== null &&
    `on ${count(task.held_out, "image")} held out, ${percent(task.accuracy_before)} were right before tuning ` +
      `and ${percent(task.accuracy_after)} after`;
  return [left, task.detail, gain, `Images kept: ${task.images_kept}`]
    .filter(Boolean)
    .map(sentence)
    .join(" ");
}

if (model.can_run_tasks) {
  byId("start-task").onclick = async () => {
    const finds = await pick({ webkitdirectory: true });
    if (finds.length) await start(finds);
  };
  acceptDrops(byId("tuning"), start);
  watchSession(render);
  follow();
} else {
  byId("start-task").parentElement.hidden = true;
  byId("tuning-words").textContent = `The ${model.name} model cannot be fine-tuned.`;
}
