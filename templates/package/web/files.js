// Reads the files of a folder, from a server or, in Node, from the disk.

/** The address of a folder, given as itself or as that of a JSON file in it. */
export function folderAt(address) {
  const url = new URL(address, globalThis.location?.href);
  if (!/\/$|\.json$/.test(url.pathname)) url.pathname += "/";
  return new URL(".", url);
}

/** Gives a function from the name of a file in the folder to its bytes. */
export function reader(folder) {
  return async (file) => {
    const url = new URL(file, folderAt(folder));
    if (url.protocol === "file:") {
      const fileSystem = "node:fs/promises"; // In a variable, so that bundlers leave it alone.
      const { readFile } = await import(/* @vite-ignore */ /* webpackIgnore: true */ fileSystem);
      return new Uint8Array(await readFile(url));
    }
    const response = await fetch(url);
    if (!response.ok) throw new Error(`Cannot fetch ${url}. Give load the address of the folder model/.`);
    return new Uint8Array(await response.arrayBuffer());
  };
}

export const parseJson = (bytes) => JSON.parse(new TextDecoder().decode(bytes));
