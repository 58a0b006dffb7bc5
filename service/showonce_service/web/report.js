// Have I taught enough? The server's advice, the accuracy of each class and the confusion matrix.

import { call } from "./api.js";
import { bar, fillBar } from "./bars.js";
import { focusClass } from "./classes.js";
import { byId, count, element, naturally, pause, quote, sentence } from "./dom.js";
import { counts, model, session, sessionPath, watchSession } from "./session.js";

const MATRIX_CLASSES = 10;
const MILLISECONDS_BETWEEN_REPORTS = 700; // recording changes the session several times a second
const NO_REPORT = { teach_next: null, classes: [], confused: [], confusion: {} };

let shownUpdate; // unlike a version, it does not repeat in a new session of this name
let loading = false;

async function keepCurrent() {
  if (loading) return;
  loading = true;
  try {
    while (shownUpdate !== session.updated) {
      const { updated } = session;
      render(await latestReport());
      shownUpdate = updated;
      await pause(MILLISECONDS_BETWEEN_REPORTS);
    }
  } finally {
    loading = false;
  }
}

function latestReport() {
  if (!model.can_forget) return { ...NO_REPORT, advice: `The ${model.name} model cannot score itself.` };
  if (!counts.size) return { ...NO_REPORT, advice: "Teach two classes to see how well it tells them apart." };
  return call("GET", `${sessionPath}/report`);
}

function render({ advice, teach_next: next, classes, confused, confusion }) {
  byId("advice").textContent = sentence(advice);
  Object.assign(byId("teach-next"), {
    hidden: next === null,
    textContent: `Teach ${quote(next)} next`,
    onclick: () => focusClass(next),
  });
  const scored = classes.some(({ accuracy }) => accuracy !== null);
  byId("accuracies").hidden = byId("confusion").hidden = !scored;
  if (!scored) return;
  const sorted = classes.toSorted((a, b) => naturally(a.label, b.label));
  byId("accuracies").replaceChildren(...sorted.map(accuracyBar));
  const mostConfusedFirst = new Set([
    ...confused.flatMap(({ labels }) => labels),
    ...sorted.map(({ label }) => label),
  ]);
  const labels = [...mostConfusedFirst].slice(0, MATRIX_CLASSES).sort(naturally);
  byId("confusion").replaceChildren(matrix(labels, confusion, classes.length));
}

function accuracyBar({ label, accuracy, scored }) {
  const basis = accuracy === null ? "too few" : `of ${count(scored, "image")}`;
  return fillBar(bar(label, element("span", { className: "hint" }, basis)), accuracy);
}

function matrix(labels, confusion, classCount) {
  const takenFor = new Map(
    Object.entries(confusion).map(([label, row]) => [label, new Map(Object.entries(row))]),
  );
  const heading = (label, scope) => element("th", { scope, title: label }, element("span", {}, label));
  const row = (taught) => {
    const images = takenFor.get(taught) ?? new Map();
    const total = [...images.values()].reduce((sum, number) => sum + number, 0);
    const cells = labels.map((label) => {
      const number = images.get(label) ?? 0;
      const cell = element("td", { className: label === taught ? "right" : "wrong" }, String(number));
      cell.style.setProperty("--share", number && Math.sqrt(number / total)); // so that one mistake shows
      return cell;
    });
    return element("tr", {}, heading(taught, "row"), ...cells);
  };
  const cut = classCount > labels.length ? ` These are the ${labels.length} most confused classes.` : "";
  const columns = labels.map((label) => heading(label, "col"));
  return element(
    "table",
    { className: labels.length > 4 ? "crowded" : "" },
    element(
      "caption",
      { className: "hint" },
      `Rows are what you taught, columns what it was taken for.${cut}`,
    ),
    element("thead", {}, element("tr", {}, element("td"), ...columns)),
    element("tbody", {}, ...labels.map(row)),
  );
}

watchSession(keepCurrent);
