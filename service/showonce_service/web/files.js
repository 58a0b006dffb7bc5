// Gets files from pickers and drops, and labels them by folder. A *find* is `{ file, path: [folder, …, name] }`.

import { Problem } from "./api.js";
import { element } from "./dom.js";
import { cleanLabel } from "./labels.js";

// As in the client's folders.py.
const JUNK = /^(\..*|__MACOSX|(eh)?thumbs\.db|desktop\.ini|Icon\r|@eaDir|\$RECYCLE\.BIN)$/i;
const SPLIT = /^(train|test|val|valid|validation)$/i;

/** Opens the browser's picker. `options` are properties of a file input. */
export function pick(options) {
  const input = element("input", { type: "file", hidden: true, ...options });
  document.body.append(input);
  return new Promise((resolve) => {
    input.onchange = input.oncancel = () => resolve(findsOf(input.files));
    input.click();
  }).finally(() => input.remove());
}

export const findsOf = (files) =>
  [...files]
    .map((file) => ({ file, path: (file.webkitRelativePath || file.name).split("/") }))
    .filter(({ path }) => !path.some((part) => JUNK.test(part)));

/** Hands `receive` what is dropped on `target`, unless a target inside it takes the drop. */
export function acceptDrops(target, receive) {
  const onFiles = (type, handle) =>
    target.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      target.classList.toggle("dropping", type === "dragover");
      handle?.(event.dataTransfer);
    });
  onFiles("dragover");
  onFiles("dragleave");
  onFiles("drop", async ({ items, files }) => {
    // An image dragged out of another page is a file with no entry.
    const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    await receive(entries.length ? await walk(entries, []) : findsOf(files));
  });
}

async function walk(entries, folders) {
  const visit = async (entry) => {
    const path = [...folders, entry.name];
    if (entry.isDirectory) return walk(await childrenOf(entry.createReader()), path);
    return { file: await new Promise((resolve, reject) => entry.file(resolve, reject)), path };
  };
  return (await Promise.all(entries.filter(({ name }) => !JUNK.test(name)).map(visit))).flat();
}

async function childrenOf(reader) {
  const some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject)); // 100 at a time
  return some.length ? [...some, ...(await childrenOf(reader))] : [];
}

export const hasFolders = (finds) => finds.some(({ path }) => path.length > 1);

/** An *example* is `{ file, name, label }`. */
export const exampleOf = ({ file, path }, label) => ({ file, name: path.join("/"), label });

/** Each folder is a class, once any folder that only wraps the rest is set aside. Loose files get no label. */
export function labelByFolder(finds) {
  let depth = 0;
  while (isWrapper(finds, depth)) depth += 1;
  const filed = finds.filter(({ path }) => path.length > depth + 1);
  if (filed.length && filed.every(({ path }) => SPLIT.test(path[depth]) && path.length > depth + 2)) {
    throw new Problem({ detail: "Folders such as “train” and “test” are not classes. Choose one of them." });
  }
  return finds.map((find) =>
    exampleOf(find, find.path.length > depth + 1 ? cleanLabel(find.path[depth]) : null),
  );
}

function isWrapper(finds, depth) {
  const foldersAt = (level) =>
    new Set(finds.filter(({ path }) => path.length > level + 1).map(({ path }) => path[level]));
  const holdsImages = finds.some(
    ({ file, path }) => path.length === depth + 2 && file.type.startsWith("image/"),
  );
  return foldersAt(depth).size === 1 && foldersAt(depth + 1).size > (holdsImages ? 1 : 0);
}
