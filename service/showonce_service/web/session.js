// The open session, as the server last described it.

import { call, info } from "./api.js";

export const sessionId = new URLSearchParams(location.search).get("session");
export const pathOf = (id) => `sessions/${encodeURIComponent(id)}`;
export const sessionPath = pathOf(sessionId);

// Both stay undefined for a key that only classifies.
export let session;
export let model;
/** Label → images. Labels are kept in Maps throughout, because `__proto__` is a label like any other. */
export let counts = new Map();

const listeners = [];

/** Calls `listener` now and after every change. */
export function watchSession(listener) {
  listeners.push(listener);
  listener();
}

export function adopt(latest) {
  if (latest.created === session?.created && latest.version < session.version) return; // it was overtaken
  session = latest;
  model = info.models.find(({ name }) => name === session.model);
  counts = new Map(Object.entries(session.classes));
  for (const listener of listeners) listener();
}

export async function loadSession() {
  try {
    adopt(await call("GET", sessionPath));
  } catch (error) {
    if (session && error.code === "session_not_found") location.reload(); // it was deleted elsewhere
    throw error;
  }
}

let configuring;

/** Settings go one after another, so that the last one chosen is the one that stays. */
export function configure(settings) {
  const put = async () => adopt(await call("PUT", sessionPath, settings));
  return (configuring = Promise.allSettled([configuring]).then(put));
}
