// Messages and progress at the foot of the window.

import { button, byId, element } from "./dom.js";

const SHOWN_MILLISECONDS = 6000;

export function say(words) {
  const notice = element("p", { className: "notice" }, words);
  byId("alert").replaceChildren();
  byId("status").replaceChildren(notice);
  setTimeout(() => notice.remove(), SHOWN_MILLISECONDS);
}

/** Stays until it is dismissed or something else succeeds. */
export function warn(words) {
  const dismiss = button("Dismiss", () => notice.remove());
  const notice = element("div", { className: "notice warning" }, element("p", {}, words), dismiss);
  byId("alert").replaceChildren(notice);
  return notice;
}

/** Shows a bar while `work(progress)` runs. With a `total`, it counts and can be stopped. */
export async function withProgress(words, work, total) {
  const bar = element("progress", { max: total ?? 1, ariaLabel: words });
  const progress = { stopped: false, advance: (steps) => (bar.value += steps) };
  const stop = button("Stop", () => (progress.stopped = stop.disabled = true));
  const notice = element("div", { className: "notice" }, element("p", {}, words), bar, total && stop);
  byId("jobs").append(notice);
  try {
    return await work(progress);
  } finally {
    notice.remove();
  }
}
