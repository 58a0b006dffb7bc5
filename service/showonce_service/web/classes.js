// A card for each class: its name, its thumbnails, and the ways to teach, rename, merge and delete it.
// The server knows a class only once it has an image, so an empty card exists only here.

import { call } from "./api.js";
import { cameraAllowed, cameraIsOn, watchCamera } from "./camera.js";
import { ask } from "./dialogs.js";
import { byId, count, element, naturally, quote, setChildren, setText } from "./dom.js";
import { acceptDrops, hasFolders, pick } from "./files.js";
import { cleanLabel, freeColour, paint, passColour } from "./labels.js";
import { lessonsEnded, teachAs, teachFinds } from "./lesson.js";
import { say, warn } from "./notices.js";
import { recordWhileHeld } from "./recording.js";
import { clearNotesOnClasses } from "./review.js";
import { adopt, counts, model, sessionPath, watchSession } from "./session.js";
import { THUMBNAILS_SHOWN, moveThumbnails, picturesOf, pruneThumbnails } from "./thumbnails.js";
import { clearUndo, offerUndo } from "./undo.js";

const cards = new Set();
const cardOf = (label) => [...cards].find((card) => card.label === label);
const edit = (action, body) =>
  lessonsEnded().then(() => call("POST", `${sessionPath}/classes/${action}`, body));

class Card {
  node = byId("class-card").content.firstElementChild.cloneNode(true);
  #renaming;

  /** `origin` is "server", "user", or "suggestion" for a card that the page offers and nobody has used yet. */
  constructor(label, origin) {
    Object.assign(this, { label, origin });
    const name = this.part("class-name");
    name.value = label;
    name.onchange = () => (this.#renaming = this.#nameTyped().finally(() => (name.value = this.label)));
    name.onfocus = () => name.select();
    name.onkeydown = ({ key }) => {
      if (key === "Escape") name.value = this.label;
    };
    this.part("add").onclick = async () => {
      const finds = await pick({ accept: "image/*", multiple: true });
      if (finds.length) await this.teach(finds);
    };
    this.part("merge").onclick = () => this.#merge();
    this.part("delete").onclick = () => this.#delete();
    recordWhileHeld(this.part("record"), () => this.#settledLabel());
    // A folder's own name is a better label than a card's that nobody chose.
    acceptDrops(this.node, (finds) =>
      this.origin === "suggestion" && hasFolders(finds) ? teachFinds(finds) : this.teach(finds),
    );
    cards.add(this);
    byId("classes").append(this.node);
  }

  part = (name) => this.node.querySelector(`.${name}`);
  teach = async (finds) => teachAs(finds, await this.#settledLabel());

  render() {
    const images = counts.get(this.label) ?? 0;
    if (images && this.origin === "suggestion") this.origin = "user";
    paint(this.node, this.label).ariaLabel = this.label;
    setText(this.part("count"), count(images, "image"));
    this.part("merge").hidden = !images || counts.size < 2 || !model.can_forget;
    this.part("record").hidden = !cameraAllowed;
    setText(this.part("record").lastElementChild, cameraIsOn() ? "Hold to record" : "Camera");
    this.part("record").classList.toggle("ready", cameraIsOn());
    const strip = this.part("thumbnails");
    const shown = new Map([...strip.children].map((image) => [image.src, image]));
    const pictures = picturesOf(this.label).slice(-THUMBNAILS_SHOWN).reverse();
    setChildren(
      strip,
      pictures.map((src) => shown.get(src) ?? element("img", { src, alt: "", draggable: false })),
    );
    strip.dataset.empty = images ? "No previews in this browser" : "Drop or paste images here";
  }

  remove() {
    if (this.node.contains(document.activeElement)) byId("add-class").focus({ preventScroll: true });
    cards.delete(this);
    freeColour(this.label);
    this.node.remove();
  }

  /** Pressing a button is what ends the typing of a name, so the rename may still be under way. */
  async #settledLabel() {
    await Promise.allSettled([this.#renaming]);
    return this.label;
  }

  async #nameTyped() {
    const to = cleanLabel(this.part("class-name").value);
    const [from] = await Promise.all([this.#settledLabel(), lessonsEnded()]);
    if (!to || to === from) return;
    if (cardOf(to)) return warn(`There is already a class named ${quote(to)}.`);
    await this.rename(to);
    if (!counts.has(to)) return;
    offerUndo(`renaming ${quote(from)}`, () => cardOf(to)?.rename(from));
    say(`Renamed ${quote(from)} to ${quote(to)}.`);
  }

  async rename(to) {
    const renamed = counts.has(this.label) && (await edit("rename", { label: this.label, to }));
    cardOf(to)?.remove();
    passColour(this.label, to);
    moveThumbnails(this.label, to);
    this.label = this.part("class-name").value = to;
    if (this.origin === "suggestion") this.origin = "user";
    if (!renamed) return this.render();
    clearNotesOnClasses();
    adopt(renamed);
  }

  async #merge() {
    const label = await this.#settledLabel();
    const others = [...counts.keys()].filter((other) => other !== label).sort(naturally);
    const into = await ask({
      title: `Merge ${quote(label)}`,
      words: "Its images will count as the other class. This cannot be undone.",
      label: "Into",
      field: element("select", {}, ...others.map((other) => element("option", { value: other }, other))),
      action: "Merge",
    });
    if (!into) return;
    const merged = await edit("merge", { labels: [label], into });
    moveThumbnails(label, into);
    this.#end(merged, `Merged ${quote(label)} into ${quote(into)}.`);
  }

  async #delete() {
    const label = await this.#settledLabel();
    if (!counts.has(label)) return this.remove();
    const words = `It was taught ${count(counts.get(label), "image")}. This cannot be undone.`;
    if (!(await ask({ title: `Delete ${quote(label)}?`, words, action: "Delete", dangerous: true }))) return;
    this.#end(await edit("delete", { label }), `Deleted ${quote(label)}.`);
  }

  #end(session, words) {
    this.remove();
    clearUndo();
    adopt(session);
    say(words);
  }
}

function addCard(origin) {
  let number = cards.size + 1;
  while (cardOf(`Class ${number}`)) number += 1;
  return new Card(`Class ${number}`, origin);
}

function render() {
  pruneThumbnails();
  const arrived = [...counts.keys()].filter((label) => !cardOf(label)).sort(naturally);
  for (const card of cards) {
    const unwanted = card.origin === "server" || (card.origin === "suggestion" && arrived.length);
    if (unwanted && !counts.has(card.label)) card.remove();
  }
  for (const label of arrived) new Card(label, "server");
  if (!cards.size) for (let made = 0; made < 2; made += 1) addCard("suggestion");
  for (const card of cards) card.render();
}

export const focusClass = (label) => cardOf(label)?.part("add").focus();
export const focusedCard = () => [...cards].find(({ node }) => node.contains(document.activeElement));

byId("add-class").onclick = () => {
  const card = addCard("user");
  card.render();
  card.part("class-name").focus();
};
byId("add-folder").onclick = async () => {
  const finds = await pick({ webkitdirectory: true });
  if (finds.length) await teachFinds(finds);
};
acceptDrops(document.documentElement, teachFinds);
watchCamera(render);
watchSession(render);
