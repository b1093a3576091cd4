// Serves this folder on loopback. `npm run demo` prints the page's address.
import { once } from "node:events";
import http from "node:http";
import { fileURLToPath } from "node:url";

import { sendFile } from "./runtime/hosting.js";

export const server = http.createServer((request, response) => {
  const { pathname } = new URL(request.url, "http://host");
  const folder = fileURLToPath(new URL(".", import.meta.url));
  sendFile(folder, pathname === "/" ? "index.html" : pathname, response);
});
await once(server.listen(0, "127.0.0.1"), "listening");

export const address = `http://127.0.0.1:${server.address().port}/`;
console.log(`The demo is at ${address}`);
