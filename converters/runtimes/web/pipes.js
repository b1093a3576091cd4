// Node's end of `remote/server.py`. The last two arguments are the descriptors of its pipes.
import fs from "node:fs";
import { Worker } from "node:worker_threads";

import { decode } from "./wire.js";

const [requests, replies] = process.argv.slice(-2).map(Number);

function read(length) {
  const bytes = new Uint8Array(length);
  for (let filled = 0; filled < length; ) {
    const count = fs.readSync(requests, bytes, filled, length - filled);
    if (count === 0) process.exit(0);
    filled += count;
  }
  return bytes;
}

// `answer(request)` gives the parts of a reply.
export async function serve(answer) {
  // A model in an endless loop never sees its input close, so a thread watches the parent.
  const check = `process.ppid === ${process.ppid} || process.kill(process.pid, "SIGKILL")`;
  new Worker(`setInterval(() => ${check}, 500)`, { eval: true }).unref();
  for (;;) {
    for (const bytes of await answer(decode(read))) {
      for (let sent = 0; sent < bytes.length; ) sent += fs.writeSync(replies, bytes, sent);
    }
  }
}
