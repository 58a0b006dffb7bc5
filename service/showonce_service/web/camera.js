// The camera's stream, and frames from it.

import { byId, element } from "./dom.js";
import { warn } from "./notices.js";

const video = byId("video");
const choice = byId("cameras");
const listeners = [];
let opening = false;

const FAILURES = new Map([
  ["NotAllowedError", "The camera is blocked. Allow it in the browser's settings for this site."],
  ["NotFoundError", "No camera was found."],
  ["NotReadableError", "The camera could not be opened. Another program may be using it."],
]);

export const cameraAllowed = Boolean(navigator.mediaDevices);
export const cameraIsOn = () => Boolean(video.srcObject) && !opening;

/** Calls `listener` whenever the camera goes on or off. */
export const watchCamera = (listener) => listeners.push(listener);

export async function startCamera(deviceId) {
  if (opening) return;
  stopCamera(); // a phone cannot open two at once
  opening = true;
  try {
    const which = deviceId ? { deviceId: { exact: deviceId } } : { facingMode: "environment" };
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { ...which, width: 1280 } });
    const [track] = video.srcObject.getVideoTracks();
    track.onended = stopCamera;
    await video.play();
    await offerCameras(track.getSettings().deviceId);
  } catch (error) {
    stopCamera();
    warn(FAILURES.get(error.name) ?? `The camera did not start: ${error.message}`);
  }
  opening = false;
  for (const listener of listeners) listener();
}

export function stopCamera() {
  if (!video.srcObject) return;
  for (const track of video.srcObject.getTracks()) track.stop();
  video.srcObject = null;
  choice.hidden = true;
  for (const listener of listeners) listener();
}

export function captureFrame() {
  const canvas = element("canvas", { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  const asFile = (blob) => new File([blob], "Camera frame", { type: blob.type });
  return new Promise((resolve) => canvas.toBlob((blob) => resolve(asFile(blob)), "image/jpeg", 0.9));
}

async function offerCameras(current) {
  const cameras = (await navigator.mediaDevices.enumerateDevices()).filter(
    ({ kind }) => kind === "videoinput",
  );
  choice.replaceChildren(
    ...cameras.map(({ label, deviceId }) => element("option", { value: deviceId }, label)),
  );
  choice.value = current;
  choice.hidden = cameras.length < 2;
}

choice.onchange = () => startCamera(choice.value);

if (!cameraAllowed) {
  byId("no-camera").hidden = false;
  byId("no-camera").textContent =
    "Browsers only allow a live camera over https or on localhost, and this page came over plain http. " +
    "Everything else works, and on a phone the image buttons can take a photo.";
}
