// Talks to the server: the key, safe retries, and problems as errors.

import { ask } from "./dialogs.js";
import { element, pause, sentence } from "./dom.js";

export const root = new URL("..", import.meta.url); // a proxy may serve us under a sub-path
const KEY_ITEM = `showonce key for ${root.pathname}`;
const RETRIES = 2;

export let info;
export let canTeach;
let key = sessionStorage.getItem(KEY_ITEM) ?? localStorage.getItem(KEY_ITEM);
let keyQuestion;

/** A failure with words for the user: an RFC 9457 problem from the server, or one of the page's own. */
export class Problem extends Error {
  constructor({ detail, code, status, items = [] }) {
    super(sentence(detail));
    this.code = code;
    this.items = items;
    this.mayPass = code === "unreachable" || [502, 503, 504].includes(status);
  }
}

export async function connect() {
  info = await call("GET", "info");
  canTeach = info.key?.role !== "classify";
}

export function forgetKey() {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY_ITEM);
  location.assign(root);
}

/** `body` is a FormData, a Blob, or anything else to send as JSON. */
export const call = async (method, path, body) => (await send(method, path, body)).json();

export async function send(method, path, body) {
  const headers = {};
  if (method !== "GET") headers["Idempotency-Key"] = randomId();
  if (body instanceof Blob) {
    headers["Content-Type"] = "application/octet-stream";
  } else if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  for (let retries = RETRIES; ;) {
    if (key) headers.Authorization = `Bearer ${key}`;
    const response = await fetch(new URL(path, root), { method, headers, body }).catch(() => null);
    if (response?.ok) return response;
    if (response?.status === 401) {
      await (keyQuestion ??= askForKey().finally(() => (keyQuestion = null)));
    } else if ((!response || response.status === 503) && retries-- > 0) {
      await pause(1000 * (Number(response?.headers.get("Retry-After")) || 1));
    } else {
      throw new Problem(await problemOf(response));
    }
  }
}

export async function download(path, name) {
  const href = URL.createObjectURL(await (await send("GET", path)).blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// crypto.randomUUID does not exist on plain http.
const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

async function problemOf(response) {
  if (!response) return { detail: "The server cannot be reached.", code: "unreachable" };
  if (response.headers.get("Content-Type")?.includes("problem+json")) return response.json();
  const { status } = response;
  return { detail: `The server, or a proxy in front of it, answered with status ${status}.`, status };
}

async function askForKey() {
  const remember = element("input", { type: "checkbox" });
  const typed = await ask({
    title: "This server needs a key",
    words: key ? "That key was not accepted." : "Whoever runs the server can give you one.",
    label: "API key",
    field: element("input", { type: "password", pattern: "[ -~]+", autocomplete: "current-password" }),
    extra: element("label", { className: "row" }, remember, "Remember it on this device"),
    action: "Continue",
  });
  if (typed === null) throw new Problem({ detail: "This server needs a key. Reload the page to enter one." });
  key = typed.trim();
  sessionStorage.removeItem(KEY_ITEM);
  (remember.checked ? localStorage : sessionStorage).setItem(KEY_ITEM, key);
}
