// The first screen: start a session, open one, or import one.

import { call, canTeach, info } from "./api.js";
import { ask } from "./dialogs.js";
import { byId, count, element, hint, quote } from "./dom.js";
import { acceptDrops, pick } from "./files.js";
import { warn, withProgress } from "./notices.js";
import { pathOf } from "./session.js";
import { deleteThumbnails } from "./thumbnails.js";

const MODEL_WORDS = new Map([
  ["small", "Quick on any computer."],
  ["base", "More accurate, and slower without a GPU."],
  ["thesis", "A research model, without undo, “unknown” or fine-tuning."],
]);
const form = byId("new-session");
const nameField = form.elements.name;
const namespace = info.key?.namespace;
const listed = new Set();

const addressOf = (id) => `?${new URLSearchParams({ session: id })}`;
const isReachable = (id) => !namespace || id === namespace || id.startsWith(`${namespace}.`);

function idOf(name) {
  const id = name.trim().replace(/ +/g, "-");
  return isReachable(id) ? id : `${namespace}.${id}`;
}

function unusedId(name) {
  let id = idOf(name);
  for (let number = 2; listed.has(id); number += 1) id = idOf(`${name}-${number}`);
  return id;
}

async function isTaken(id) {
  if (listed.has(id) || byId("more-sessions").hidden) return listed.has(id);
  return call("GET", pathOf(id)).catch((error) => {
    if (error.code !== "session_not_found") throw error;
  });
}

async function listSessions(after) {
  const { sessions, next } = await call("GET", `sessions?${new URLSearchParams(after ? { after } : {})}`);
  for (const { id } of sessions) listed.add(id);
  byId("session-list").append(...sessions.map(sessionLink));
  byId("sessions").hidden = !listed.size;
  Object.assign(byId("more-sessions"), { hidden: !next, onclick: () => listSessions(next) });
  if (!next) await deleteThumbnails((id) => isReachable(id) && !listed.has(id));
}

function sessionLink({ id, classes, model }) {
  const sizes = Object.values(classes);
  const images = sizes.reduce((sum, size) => sum + size, 0);
  const summary = hint(`${count(sizes.length, "class", "classes")} · ${count(images, "image")} · ${model}`);
  return element("li", {}, element("a", { href: addressOf(id) }, element("strong", {}, id), summary));
}

function modelChoice({ name }) {
  const radio = element("input", {
    type: "radio",
    name: "model",
    value: name,
    checked: name === info.default_model,
  });
  const words = element("span", { className: "hint" }, MODEL_WORDS.get(name));
  return element("label", {}, radio, element("strong", {}, name), words);
}

async function importFinds([find]) {
  if (!find) return;
  const { file } = find;
  if (file.type.startsWith("image/")) return warn("Start a session first, then drop images into it.");
  if (file.size > info.limits.max_import_bytes)
    return warn(`${file.name} is larger than this server imports.`);
  const { pattern, title } = nameField;
  const field = element("input", {
    pattern,
    title,
    value: unusedId(file.name.replace(/( \(\d+\))?\.showonce$/, "")),
  });
  const name = await ask({ title: `Import ${file.name}`, label: "Name", field, action: "Import" });
  if (!name) return;
  await withProgress("Importing", () => call("POST", `${pathOf(idOf(name))}/import`, file));
  location.assign(addressOf(idOf(name)));
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const id = idOf(nameField.value);
  if (await isTaken(id))
    return warn(`There is already a session named ${quote(id)}. Open it, or choose another name.`);
  if (canTeach) {
    const settings = { model: new FormData(form).get("model") };
    await withProgress("Loading the model", () => call("PUT", pathOf(id), settings));
  }
  location.assign(addressOf(id));
};

if (canTeach) {
  byId("models").append(...info.models.map(modelChoice));
  byId("import").onclick = async () => importFinds(await pick({}));
  acceptDrops(document.documentElement, importFinds);
  await listSessions();
  nameField.value = unusedId("my-classifier");
} else {
  byId("new-session-title").textContent = "This key can classify, but not teach. Which session?";
  byId("start").textContent = "Open";
  nameField.value = namespace ?? "";
}
byId("home").hidden = false;
