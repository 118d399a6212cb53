// The lines and arrays of spec/protocol.md, for any subject.

import { createInterface } from "node:readline";

import { Refusal } from "./schedules.mjs";

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

async function receive() {
  const { value, done } = await lines.next();
  return done ? null : JSON.parse(value);
}

function send(message) {
  process.stdout.write(`${JSON.stringify(message)}\n`);
}

export const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
const encodeNumber = (x) => (Number.isFinite(x) ? x : x > 0 ? "inf" : x < 0 ? "-inf" : "nan");
const decodeNumber = (x) => (typeof x === "number" ? x : ({ inf: Infinity, "-inf": -Infinity }[x] ?? NaN));

function split(data, count) {
  const size = data.length / count;
  return Array.from({ length: count }, (_, i) => data.slice(i * size, (i + 1) * size));
}

/** An array of the protocol as nested lists: `outer` axes are kept, and what is left is a flat row. */
export function decode({ shape, data }, outer = 1) {
  const numbers = data.map(decodeNumber);
  if (shape.length === 1) return numbers;
  const parts = split(numbers, shape[0]);
  return outer === 1 ? parts : parts.map((part) => split(part, shape[1]));
}

export function decodeArguments(args) {
  const stacked = ["path", "means", "step_noise"];
  const entries = Object.entries(args).map(([name, value]) => [
    name,
    value?.data ? decode(value, stacked.includes(name) ? 2 : 1) : value,
  ]);
  return Object.fromEntries(entries);
}

/** Rows take the data's shape. One number for each row has the shape (batch). */
export function encode(rows, shape) {
  return { shape: Array.isArray(rows[0]) ? shape : [rows.length], data: rows.flat().map(encodeNumber) };
}

/** PROTO-5: the model's output for the batch `x` at the label `t`. */
export async function callModel(x, shape, t) {
  send({ model: { x_t: encode(x, shape), t } });
  return decode((await receive()).output);
}

/** Answers requests until the input ends. */
export async function serve({ describe, create, call }) {
  async function reply({ request, method, arguments: args }) {
    try {
      if (request === "describe") return { result: describe() };
      if (request === "create") return { result: create(args) };
      if (request === "call" && method in describe().methods) return { result: await call(method, args) };
      return { unsupported: `no ${method ?? request} here` };
    } catch (error) {
      return error instanceof Refusal ? { refused: error.message } : { error: error.stack };
    }
  }

  for (let request = await receive(); request !== null; request = await receive()) send(await reply(request));
}
