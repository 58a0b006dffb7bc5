// Small previews of taught images. The server keeps no image, so these exist only in this browser's IndexedDB.

import { root } from "./api.js";
import { element } from "./dom.js";
import { counts, session, sessionId } from "./session.js";

export const THUMBNAILS_SHOWN = 12;
const SIDE = 112;

// Picture → record, oldest first. The picture is a data URL, and is its own key: the same file gives the same
// picture, so a corrected image moves to its new class.
const records = new Map();

const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const opening = indexedDB.open(`showonce thumbnails for ${root.pathname}`);
opening.onupgradeneeded = () =>
  opening.result.createObjectStore("thumbnails", { keyPath: ["id", "picture"] });
const database = settled(opening);

async function inStore(act) {
  const store = (await database).transaction("thumbnails", "readwrite").objectStore("thumbnails");
  return settled(act(store));
}

const allOf = (id) => IDBKeyRange.bound([id], [id, []]); // an array sorts after every string

export async function loadThumbnails() {
  const stored = await inStore((store) => store.getAll(allOf(sessionId)));
  for (const record of stored.sort((a, b) => a.added - b.added)) records.set(record.picture, record);
}

/** Null for a format that the server reads and the browser does not, such as TIFF. */
export async function thumbnailOf(file) {
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) return null;
  const canvas = element("canvas", { width: SIDE, height: SIDE });
  const context = Object.assign(canvas.getContext("2d"), {
    imageSmoothingQuality: "high",
    fillStyle: "white",
  });
  const side = Math.min(bitmap.width, bitmap.height);
  context.fillRect(0, 0, SIDE, SIDE);
  context.drawImage(
    bitmap,
    (bitmap.width - side) / 2,
    (bitmap.height - side) / 2,
    side,
    side,
    0,
    0,
    SIDE,
    SIDE,
  );
  bitmap.close();
  return canvas.toDataURL("image/jpeg", 0.8);
}

export const picturesOf = (label) =>
  [...records.values()].filter((record) => record.label === label).map(({ picture }) => picture);

export function keepThumbnail(picture, label) {
  const record = { id: sessionId, created: session.created, picture, label, added: Date.now() };
  records.delete(picture);
  records.set(picture, record);
  inStore((store) => store.put(record));
}

export function dropThumbnail(picture) {
  records.delete(picture);
  inStore((store) => store.delete([sessionId, picture]));
}

export function moveThumbnails(from, to) {
  for (const picture of picturesOf(from)) keepThumbnail(picture, to);
}

/** Drops those of classes that are gone, and those of an earlier session of the same name. */
export function pruneThumbnails() {
  for (const { picture, label, created } of records.values()) {
    if (!counts.has(label) || created !== session.created) dropThumbnail(picture);
  }
}

/** Drops those of every session for which `isGone(id)`. */
export async function deleteThumbnails(isGone) {
  const ids = new Set((await inStore((store) => store.getAllKeys())).map(([id]) => id));
  await Promise.all([...ids].filter(isGone).map((id) => inStore((store) => store.delete(allOf(id)))));
}
