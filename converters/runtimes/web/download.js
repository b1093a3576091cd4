// Reads a file from a server or, in Node, from the disk.

/** Gives the file's bytes. An error names the file, its address and the server's status. */
export async function download(name, address) {
  const url = new URL(address);
  try {
    if (url.protocol === "file:" && !globalThis.location) {
      const fileSystem = "node:fs/promises"; // In a variable, so that bundlers leave it alone.
      const { readFile } = await import(/* @vite-ignore */ /* webpackIgnore: true */ fileSystem);
      return new Uint8Array(await readFile(url));
    }
    const response = await fetch(url);
    if (!response.ok) throw new Error(`status ${response.status}`);
    // The server of a single-page app answers so for a file that it lacks.
    if (response.headers.get("Content-Type")?.startsWith("text/html")) {
      throw new Error(`status ${response.status}, with an HTML page in the file's place`);
    }
    return new Uint8Array(await response.arrayBuffer());
  } catch (cause) {
    throw new Error(`Cannot read ${name} from ${url}: ${cause.message}.`, { cause });
  }
}
