// Runs models in a headless Chromium, with a warm tab for each runtime and its settings.
// Usage: node browser_server.js PACKAGES_FOLDER CHROMIUM IMPORT_MAP IN OUT
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import os from "node:os";
import path from "node:path";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

import { launch, sendFile } from "./hosting.js";
import { serve } from "./pipes.js";
import { encode } from "./wire.js";

const [packages, executablePath, importMap] = process.argv.slice(2);
const { chromium } = createRequire(path.join(packages, "node_modules", "_"))("playwright-core");

// A WebAssembly heap never shrinks, so a tab that has held this much is closed after its model.
const LARGE_MODEL = 2 ** 25;
// Other users of this machine can reach the port, and must not read the models.
const secret = randomUUID();
const folders = new Map([
  ["web", path.dirname(fileURLToPath(import.meta.url))],
  ["node_modules", path.join(packages, "node_modules")],
]);
const tabs = new Map();
const posts = new EventEmitter();
let browser;

// Chromium makes a socket in the temporary folder, and a socket's path must be short.
if (process.platform === "linux" && os.tmpdir().length > 50) {
  process.chdir(os.tmpdir());
  process.env.TMPDIR = `/proc/${process.pid}/cwd`;
}

const server = http.createServer(async (request, response) => {
  const [, key, ...steps] = new URL(request.url, "http://host").pathname.split("/");
  const root = steps.splice(0, steps[0] === "models" ? 2 : 1).join("/");
  if (key !== secret) {
    response.writeHead(404).end();
  } else if (root === "tabs") {
    const body = await buffer(request).catch(() => null);
    if (body) posts.emit(steps[0], { body, spent: "spent" in request.headers, response });
  } else if (root === "web" && steps[0] === "") {
    // These two give the page a precise clock.
    response.setHeader("Cross-Origin-Opener-Policy", "same-origin");
    response.setHeader("Cross-Origin-Embedder-Policy", "require-corp");
    response.setHeader("Content-Type", "text/html");
    response.end(`<!doctype html><script type="importmap">${importMap}</script><body>`);
  } else {
    sendFile(folders.get(root), steps.join("/"), response);
  }
});
server.keepAliveTimeout = 0;
await once(server.listen(0, "127.0.0.1"), "listening");

async function newTab() {
  if (!browser?.isConnected()) browser = await launch(chromium, executablePath);
  const page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${server.address().port}/${secret}/web/`, { timeout: 0 });
  const name = randomUUID();
  const ended = Promise.race([
    page.evaluate(async (tab) => (await import("./page.js")).serve(tab), name),
    new Promise((_, reject) => page.on("crash", () => reject(new Error("crashed")))),
  ]);
  const next = async () => (await Promise.race([once(posts, name), ended]))[0];
  return { page, next, last: await next(), models: new Set(), large: false };
}

function sizeOf(folder) {
  const sizes = fs.readdirSync(folder).map((name) => fs.statSync(path.join(folder, name)).size);
  return sizes.reduce((sum, size) => sum + size, 0);
}

async function answer(request) {
  const { command, id, folder, settings } = request;
  const key = JSON.stringify(settings);
  if (command === "dispose" && !tabs.has(key)) return encode({});
  let spent = true;
  try {
    if (!tabs.has(key)) tabs.set(key, await newTab());
    const tab = tabs.get(key);
    if (command === "load") {
      folders.set(`models/${id}`, folder);
      tab.models.add(id);
      tab.large ||= sizeOf(folder) > LARGE_MODEL;
    } else if (command === "dispose") {
      folders.delete(`models/${id}`);
      tab.models.delete(id);
    }
    tab.last.response.end(Buffer.concat(encode(request)));
    tab.last = await tab.next();
    spent = tab.last.spent || (tab.large && !tab.models.size);
    return [tab.last.body];
  } catch (error) {
    const [cause] = error.message.replace(/^\w+\.\w+: (Error: )?/, "").split("\n");
    console.error(error);
    const crashed = tabs.has(key) && /crashed|been closed/.test(cause);
    return encode({ error: crashed ? "The browser's tab crashed." : cause });
  } finally {
    if (spent) {
      await tabs.get(key)?.page.close().catch(() => {});
      tabs.delete(key);
    }
  }
}

await serve(answer);
