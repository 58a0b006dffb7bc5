// One act of teaching, however many requests it takes: it is reported once and undone as a whole.

import { Problem, call } from "./api.js";
import { button, count, quote } from "./dom.js";
import { exampleOf, hasFolders, labelByFolder } from "./files.js";
import { askForLabel } from "./labels.js";
import { say, warn, withProgress } from "./notices.js";
import { addNote, noteSkipped } from "./review.js";
import { loadSession, model, sessionPath } from "./session.js";
import { THUMBNAILS_SHOWN, dropThumbnail, keepThumbnail, thumbnailOf } from "./thumbnails.js";
import { offerUndo } from "./undo.js";
import { upload } from "./uploads.js";

const underWay = new Set();

/** An upload carries the labels that it began with, so a class must not change under it. */
export const lessonsEnded = () => Promise.allSettled(underWay);

export class Lesson {
  #learned = 0;
  #duplicates = 0;
  #steps = []; // what each request changed
  #pictures = [];
  #suspects = [];
  #skipped = [];

  async add(examples, progress) {
    const previews = new Map(); // label → thumbnails made, since decoding thousands of photos would take minutes
    const skip = (example, reason) => this.#skipped.push([example, reason]);
    const send = async (form, batch) => {
      const answer = await call("POST", `${sessionPath}/learn?receipts=${model.can_forget}`, form);
      await this.#record(answer, batch, previews);
      await loadSession();
    };
    await upload(examples, { send, skip, progress });
  }

  async #record({ learned, duplicates, corrections, suspects, receipts }, batch, previews) {
    const former = new Map(corrections.map(({ index, was }) => [index, was]));
    this.#learned += learned;
    this.#duplicates += duplicates;
    this.#steps.push({
      receipts: (receipts ?? []).filter((receipt, index) => receipt && !former.has(index)),
      corrected: corrections.map(({ index, was }) => ({ ...batch[index], was })),
    });
    this.#suspects.push(
      ...suspects.map(({ index, looks_like }) => ({ ...batch[index], looksLike: looks_like })),
    );
    for (const [index, { file, label }] of batch.entries()) {
      const made = previews.get(label) ?? 0;
      if (made >= THUMBNAILS_SHOWN && !former.has(index)) continue;
      previews.set(label, made + 1);
      const picture = await thumbnailOf(file);
      if (!picture) continue;
      keepThumbnail(picture, label);
      if (receipts?.[index] && !former.has(index)) this.#pictures.push(picture);
    }
  }

  async finish() {
    const corrected = this.#steps.flatMap((step) => step.corrected);
    const changed = this.#learned + corrected.length;
    if (changed && model.can_forget) offerUndo(`teaching ${count(changed, "image")}`, () => this.#revert());
    const outcomes = [
      this.#learned && `Learned ${count(this.#learned, "image")}.`,
      corrected.length && `Moved ${count(corrected.length, "image")} from another class.`,
      this.#duplicates && `${count(this.#duplicates, "image was", "images were")} already known.`,
      this.#skipped.length && `Skipped ${count(this.#skipped.length, "file")}.`,
      this.#suspects.length &&
        `${count(this.#suspects.length, "image looks", "images look")} like another class.`,
    ].filter(Boolean);
    if (outcomes.length) say(outcomes.join(" "));
    for (const [example, reason] of this.#skipped) noteSkipped(example, reason);
    for (const suspect of this.#suspects) await noteSuspect(suspect);
    if (changed === 1) return;
    // Among many files a move may be a surprise: it is how one photo filed under two classes shows itself.
    for (const { name, was, label } of corrected) {
      addNote({ name, words: `Moved from ${quote(was)} to ${quote(label)}.` });
    }
  }

  /** A receipt would forget a corrected image altogether, so that is taught again under its former label. */
  async #revert() {
    for (const { receipts, corrected } of this.#steps.toReversed()) {
      const back = new Lesson();
      await back.add(corrected.map((example) => ({ ...example, label: example.was })));
      for (const [{ name }, reason] of back.#skipped) {
        throw new Problem({ detail: `Could not move ${quote(name)} back. ${reason}` });
      }
      if (receipts.length) await call("POST", `${sessionPath}/forget`, { receipts });
    }
    this.#pictures.forEach(dropThumbnail);
    await loadSession();
  }
}

async function noteSuspect({ file, name, label, looksLike }) {
  const move = async () => {
    await teach([{ file, name, label: looksLike }]);
    removeNote();
  };
  const removeNote = addNote({
    name,
    words: `Learned as ${quote(label)}, but it looks like ${quote(looksLike)}.`,
    picture: await thumbnailOf(file),
    action: button("Move it", move),
  });
}

export async function teach(examples) {
  if (!examples.length) return warn("There are no images in that.");
  const lesson = new Lesson();
  const words = `Learning ${count(examples.length, "image")}`;
  const uploading = withProgress(words, (progress) => lesson.add(examples, progress), examples.length);
  const teaching = uploading.finally(() => lesson.finish());
  underWay.add(teaching);
  await teaching.finally(() => underWay.delete(teaching));
}

export const teachAs = (finds, label) => teach(finds.map((find) => exampleOf(find, label)));

/** Folders name their classes. For files alone, it asks. */
export async function teachFinds(finds) {
  if (!finds.length || hasFolders(finds)) return teach(labelByFolder(finds));
  const label = await askForLabel(
    finds.length === 1 ? "What is this?" : `What are these ${finds.length} images?`,
  );
  if (label) await teachAs(finds, label);
}
