/** The images of unsent prompts, as data URLs. They are too large for local storage. */

import { uniqueId } from "../tasks.js";

/** @type {Promise<IDBDatabase> | undefined} */
let database;

/** @template T @param {IDBRequest<T>} request @returns {Promise<T>} */
function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function images() {
  if (!database) {
    const opening = indexedDB.open("acphub");
    opening.onupgradeneeded = () => opening.result.createObjectStore("images");
    database = resultOf(opening);
  }
  return (await database).transaction("images", "readwrite").objectStore("images");
}

/** Resolves to the image's id. @param {File} file */
export async function keepImage(file) {
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
  return String(await resultOf((await images()).put(url, uniqueId())));
}

/** @param {string} id @returns {Promise<string | undefined>} */
export const imageUrl = async (id) => resultOf((await images()).get(id));

/** @param {string} id */
export const dropImage = async (id) => resultOf((await images()).delete(id));

export const dropAllImages = async () => resultOf((await images()).clear());
