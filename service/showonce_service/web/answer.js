// The verdict and its bars, each with a button that teaches the image as that class.

import { canTeach } from "./api.js";
import { bar, fillBar } from "./bars.js";
import { button, byId, naturally, quote, setChildren, setText } from "./dom.js";
import { findsOf } from "./files.js";
import { teachAs, teachFinds } from "./lesson.js";
import { counts } from "./session.js";

let rows = new Map();
let answered; // the image or camera frame that the answer is about

export function showAnswer({ label, confidence, ranking, explanation }, file) {
  const detail = label === null ? "It is not like anything you have taught." : sureness(confidence);
  const legend = explanation ? ` Bright parts spoke most for ${quote(ranking[0].label)}.` : "";
  // While every class has a bar they keep their places, so that no button moves from under the pointer.
  const ordered =
    ranking.length < counts.size ? ranking : ranking.toSorted((a, b) => naturally(a.label, b.label));
  rows = new Map(ordered.map(({ label, probability }) => [label, fillBar(rowOf(label), probability)]));
  for (const [rowLabel, row] of rows) row.classList.toggle("chosen", rowLabel === label);
  render(label ?? "Unknown", detail + legend, file, label === null ? "unknown" : "known");
}

export function showInstead(title, detail, file) {
  rows.clear();
  render(title, detail, file, "none");
}

export function clearAnswer() {
  byId("answer").hidden = true;
}

function render(title, detail, file, kind) {
  answered = file;
  byId("answer").hidden = false;
  byId("answer").dataset.kind = kind;
  setText(byId("verdict"), title);
  setText(byId("verdict-detail"), detail);
  setChildren(byId("bars"), [...rows.values()]);
  byId("why").hidden = kind === "none";
  byId("teach-other").hidden = !file;
  setText(byId("teach-other"), counts.size ? "Teach this as another class…" : "Teach this image…");
}

function sureness(confidence) {
  if (counts.size === 1) return "It is the only class so far.";
  if (confidence >= 0.9) return "Very sure.";
  return confidence >= 0.7 ? "Fairly sure." : "Not sure. More examples would help.";
}

function rowOf(label) {
  if (rows.has(label)) return rows.get(label);
  const correct = button("It's this", () => teachAs(findsOf([answered]), label), "small");
  correct.ariaLabel = `It's this: ${label}`;
  correct.title = `Teach this image as ${quote(label)}`;
  return bar(label, canTeach && correct);
}

byId("teach-other").onclick = () => teachFinds(findsOf([answered]));
