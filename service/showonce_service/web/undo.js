// The changes that can be taken back, latest first. They last as long as the page.

import { byId } from "./dom.js";
import { say, withProgress } from "./notices.js";
import { clearNotesOnClasses, clearReview } from "./review.js";

const control = byId("undo");
const changes = [];
let undoing = false;

export function offerUndo(words, revert) {
  changes.push({ words, revert });
  render();
}

/** For a change that cannot be taken back: those before it refer to classes or features that it ended. */
export function clearUndo() {
  changes.length = 0;
  clearNotesOnClasses();
  render();
}

async function undo() {
  const change = changes.at(-1);
  if (!change || undoing) return;
  undoing = true;
  try {
    await withProgress("Undoing", change.revert); // after a failure it stays, to be tried again
  } finally {
    undoing = false;
  }
  if (changes.includes(change)) changes.splice(changes.indexOf(change), 1); // a task may have cleared it
  clearReview();
  render();
  say(`Undid ${change.words}.`);
}

function render() {
  control.ariaDisabled = String(!changes.length); // `disabled` would throw the keyboard's focus away
  control.title = changes.length ? `Undo ${changes.at(-1).words}` : "Nothing to undo";
}

control.onclick = undo;
addEventListener("keydown", (event) => {
  if (event.key !== "z" || !(event.ctrlKey || event.metaKey) || event.shiftKey) return;
  if (event.target.closest("input, dialog")) return;
  event.preventDefault();
  undo();
});
