// Gives a snippet `tools` and `console`, and starts it. It shares their world, so the proxy checks all that is sent.
(send, firstLine, outOfMemory) => {
  "use strict";
  const { parse, stringify } = JSON;
  const { code, tools: names, limits } = parse(firstLine);
  const queued = [];
  const open = new Map();
  let lastId = 0;
  let ending;

  const say = (kind, text, more) => send(stringify({ kind, text: text.toWellFormed(), ...more }));
  const spelt = (_, value) =>
    typeof value === "bigint" || value instanceof Error ? String(value)
    : value instanceof Map || value instanceof Set ? [...value]
    : value;
  const shown = (value) =>
    typeof value !== "object" || value instanceof Error ? String(value) : (stringify(value, spelt) ?? "undefined");

  const pump = () => {
    while (open.size < limits.snippet_calls && queued.length > 0) {
      const call = queued.shift();
      open.set(++lastId, call);
      say("call", call.text, { id: lastId, tool: call.tool });
    }
  };
  const caller = (tool) => (given = {}) =>
    new Promise((resolve, reject) => {
      queued.push({ tool, text: stringify(given) ?? "null", resolve, reject });
      pump();
    });
  // A name that is not listed is called too, so that the refusal says why.
  const tools = new Proxy(Object.fromEntries(names.map((name) => [name, caller(name)])), {
    get: (known, name) => known[name] ?? (typeof name === "string" && !["then", "toJSON"].includes(name) ? caller(name) : undefined),
  });
  const log = (...values) => say("log", values.map(shown).join(" "));
  const console = { log, info: log, warn: log, error: log, debug: log };

  const unhandled = new Map();
  globalThis.trackRejection = (promise, reason, isHandled) =>
    isHandled ? unhandled.delete(promise) : unhandled.set(promise, reason);

  const threw = (error) => {
    const isFull = error === null || (error instanceof Error && error.name === "InternalError" && /out of memory/.test(error.message));
    ending = isFull ? ["stopped", outOfMemory] : ["threw", shown(error)];
  };
  (async () => shown(await new (async () => {}).constructor("tools", "console", code)(tools, console)))().then(
    (text) => (ending = ["done", text]),
    threw,
  );

  return {
    settle(line) {
      const { id, result, error } = parse(line);
      const { tool, resolve, reject } = open.get(id);
      open.delete(id);
      const blocks = Array.isArray(result?.content) ? result.content : [];
      const text = blocks.flatMap((block) => (block?.type === "text" ? [block.text] : [])).join("\n");
      const decision = (result?._meta ?? error?.data)?.["ravenclaws/decision"];
      // A command that fails has still run, and its status is its answer.
      const hasRun = ["shell", "job"].includes(tool) && result?.structuredContent;
      if (error || (result.isError && !hasRun)) {
        reject(Object.assign(new Error(error?.message ?? text), { decision }));
      } else {
        resolve(result.structuredContent ?? (blocks.every((block) => block?.type === "text") ? text : blocks));
      }
      pump();
    },
    // Whether to wait for an answer. A call that was not awaited is still seen through, unless the snippet failed.
    rest() {
      if (open.size > 0 && (!ending || ending[0] === "done")) {
        return true;
      }
      if (ending?.[0] === "done" && unhandled.size > 0) {
        log(ending[1]);
        ending = ["threw", `where nothing awaited it: ${[...unhandled.values()].map(shown).join("\n")}`];
      }
      say(...(ending ?? ["stopped", "it awaits a promise that nothing can settle"]));
      return false;
    },
  };
};
