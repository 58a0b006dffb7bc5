// How labels are spelled, coloured and asked for.

import { ask } from "./dialogs.js";
import { element } from "./dom.js";
import { counts } from "./session.js";

const FIRST_HUE = 275;
const GOLDEN_ANGLE = 137.5; // keeps any number of hues well apart
const hues = new Map();

/** The server's spelling. macOS, for one, hands over folder names with their accents decomposed. */
export const cleanLabel = (text) => text.normalize("NFC").trim();

export function paint(node, label) {
  if (!hues.has(label)) hues.set(label, FIRST_HUE + GOLDEN_ANGLE * hues.size);
  node.style.setProperty("--hue", hues.get(label));
  return node;
}

export const passColour = (from, to) => hues.set(to, hues.get(from));

export async function askForLabel(title) {
  const options = [...counts.keys()].map((value) => element("option", { value }));
  const field = element("input", { maxLength: 256, pattern: ".*\\S.*", autocomplete: "off" });
  field.setAttribute("list", "known-labels");
  const extra = element("datalist", { id: "known-labels" }, ...options);
  const typed = await ask({ title, label: "Class, new or existing", field, extra, action: "Teach" });
  return typed && cleanLabel(typed);
}
