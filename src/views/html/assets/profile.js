// The page's blocks of data: JSON, compressed with gzip, in Base64.

/** @type {Map<string, any>} */
const unpacked = new Map();

/** @param {string} id */
export function hasBlock(id) {
  return document.getElementById(id) !== null;
}

/**
 * @param {string} id
 * @returns {Promise<any>} Null if there is no such block.
 */
export async function unpack(id) {
  const packed = !unpacked.has(id) && document.getElementById(id)?.textContent;
  if (packed) {
    const binary = atob(packed);
    const bytes = new Uint8Array(binary.length);
    for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
    const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    unpacked.set(id, await new Response(json).json());
  }
  return unpacked.get(id) ?? null;
}

/** @type {import("./types.js").Page} */
export const profile = await unpack("profile");
