// Puts one session's panels together. Each of them wires itself up when it is imported.

import { canTeach } from "./api.js";
import { byId } from "./dom.js";
import { acceptDrops, findsOf } from "./files.js";
import { loadSession, session, sessionId, watchSession } from "./session.js";
import { loadThumbnails } from "./thumbnails.js";
import { clearUndo } from "./undo.js";
import { tryFinds } from "./viewer.js";

document.title = `${sessionId} · showonce`;
Object.assign(byId("session-name"), { hidden: false, textContent: sessionId });

let focusedCard;
if (canTeach) {
  await loadThumbnails();
  ({ focusedCard } = await import("./classes.js"));
  await Promise.all(
    ["./region.js", "./report.js", "./settings.js", "./tasks.js"].map((panel) => import(panel)),
  );
  document.addEventListener("visibilitychange", () => document.hidden || loadSession());
  let { created } = session;
  watchSession(() => {
    if (session.created !== created) clearUndo(); // it was deleted and made again elsewhere
    created = session.created;
  });
} else {
  acceptDrops(document.documentElement, tryFinds);
}

// A pasted image is taught to the class that has the focus, and otherwise tried.
addEventListener("paste", (event) => {
  const finds = findsOf(event.clipboardData.files);
  if (!finds.length) return;
  event.preventDefault();
  (focusedCard?.()?.teach ?? tryFinds)(finds);
});

byId("workspace").hidden = false;
