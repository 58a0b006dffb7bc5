// What concerns the session as a whole: strictness, head, exports and deleting it.

import { download, info, root, send } from "./api.js";
import { ask } from "./dialogs.js";
import { byId, quote } from "./dom.js";
import { withProgress } from "./notices.js";
import { configure, counts, model, session, sessionId, sessionPath, watchSession } from "./session.js";
import { deleteThumbnails } from "./thumbnails.js";

const strictness = byId("strictness");
const head = byId("head");
const exemplars = byId("with-exemplars");

function render() {
  const hasUsualHead = session.head === "mapping_model";
  strictness.hidden = !model.knows_unknown || !hasUsualHead;
  for (const choice of strictness.elements) choice.checked = choice.value === session.unknown;
  head.hidden = session.usable_heads.length < 2;
  head.control.value = session.head;
  exemplars.hidden = !model.can_run_tasks;
  byId("export-onnx").disabled = !counts.size || !hasUsualHead;
  byId("undo").hidden = !model.can_forget;
  byId("about").textContent = [
    `This session uses the ${model.name} model${session.tuned ? ", fine-tuned" : ""}.`,
    !model.can_forget && "It cannot undo, move an image to another class, or merge classes.",
    !model.knows_unknown && "It never answers “unknown”.",
    "Teaching stores no image on the server; the previews exist only in this browser.",
  ]
    .filter(Boolean)
    .join(" ");
}

const save = (path, suffix) =>
  withProgress("Preparing the file", () => download(`${sessionPath}/${path}`, `${sessionId}.${suffix}`));

strictness.onchange = ({ target }) => configure({ unknown: target.value }).finally(render);
head.onchange = ({ target }) => configure({ head: target.value }).finally(render);
byId("export").onclick = () => save(`export?exemplars=${exemplars.control.checked}`, "showonce");
byId("export-onnx").onclick = () => save("classifier.onnx", "onnx");
byId("delete-session").onclick = async () => {
  const words = "Everything it has learned goes with it. This cannot be undone.";
  if (!(await ask({ title: `Delete ${quote(sessionId)}?`, words, action: "Delete", dangerous: true })))
    return;
  await send("DELETE", sessionPath);
  await deleteThumbnails((id) => id === sessionId);
  location.assign(root);
};
byId("example").textContent =
  `curl ${info.key ? '-H "Authorization: Bearer $KEY" ' : ""}-F images=@photo.jpg ` +
  `"${root}classify?session=${sessionId}"`;
watchSession(render);
