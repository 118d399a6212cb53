// Checks the maths in this folder against the bare golden vectors (spec/vectors.md), with no Python.
//
//     node examples/javascript/check_vectors.mjs spec/vectors
//
// Exits 1 on a mismatch or if a file matched nothing, and 2 if the vectors cannot be read.

import { readFileSync } from "node:fs";
import { join } from "node:path";

import { Diffusion } from "./diffusion.mjs";
import { SAMPLERS, flowLoop, shiftedLevels } from "./flow.mjs";
import { normalBatch, normals, words } from "./noise.mjs";
import { OPERATIONS, runBatch } from "./operations.mjs";
import { Refusal, timesteps } from "./schedules.mjs";

// TOL-1 in float64, at the grade "accurate". For "conformant", U_TABLE is 2 ** -24.
const U_DATA = 2 ** -53;
const U_TABLE = 2 ** -53;
const TINY = 2 ** -1022;
const SHOWN = 3;

/** The counts of one file. */
class Tally {
  matched = 0;
  notJudged = 0;
  mismatches = [];

  exact(id, got, want) {
    if (JSON.stringify(got) === JSON.stringify(want)) this.matched++;
    else this.mismatches.push(`${id}: got ${JSON.stringify(got)}, want ${JSON.stringify(want)}`);
  }

  /** TOL-1 and TOL-3, for a list of rows. */
  close(id, rows, golden) {
    const [got, wants, data, table] = [rows, golden.want, golden.data_scale, golden.table_scale].map((list) =>
      list.flat(),
    );
    if (got.length !== wants.length) {
      this.mismatches.push(`${id}: got ${got.length} values, want ${wants.length}`);
      return;
    }
    wants.forEach((want, i) => {
      const budget = U_DATA * data[i] + U_TABLE * table[i] + TINY;
      if (data[i] === null || table[i] === null) this.notJudged++;
      else if (!(Math.abs(got[i] - want) <= budget)) {
        this.mismatches.push(`${id}, value ${i}: got ${got[i]}, want ${want} ± ${budget.toPrecision(2)}`);
      } else if (budget > Math.abs(want) / 2 && budget > 2 ** -20) this.notJudged++;
      else this.matched++;
    });
  }
}

function fail(message) {
  console.error(message);
  process.exit(2);
}

function read(name) {
  try {
    return JSON.parse(readFileSync(join(process.argv[2], `${name}.json`), "utf8"));
  } catch (error) {
    return fail(`cannot read ${name}.json: ${error.message}`);
  }
}

if (process.argv.length !== 3) fail("usage: node check_vectors.mjs VECTORS_FOLDER");
const betasOf = new Map(read("schedules").schedules.map(({ id, betas }) => [id, betas.want.flat()]));

function checkSchedules({ schedules }, tally) {
  for (const { id, alpha_bars: golden } of schedules) {
    tally.close(id, new Diffusion(betasOf.get(id)).alphaBar.slice(1), golden);
  }
}

// This port has every convention, so it takes on those of each entry. A port with one set of conventions
// skips the entries that differ from it, and the cases whose `requires` it does not meet.
function checkOperation({ op, cases }, tally) {
  for (const { id, schedule, t, s, eta, inputs, requires = {}, expected } of cases) {
    const required = Object.fromEntries(Object.entries(requires).map(([key, values]) => [key, values[0]]));
    for (const { conventions, outputs } of expected) {
      const diffusion = new Diffusion(betasOf.get(schedule), { ...required, ...conventions });
      const got = runBatch(diffusion, op, { ...inputs, t, s, eta });
      for (const [name, golden] of Object.entries(outputs)) {
        tally.close(`${id} ${JSON.stringify(conventions)} ${name}`, got[name] ?? [], golden);
      }
    }
  }
}

function checkTimesteps({ lists }, tally) {
  for (const { id, total, count, spacing, offset, levels } of lists) {
    let got = null;
    try {
      got = timesteps(total, count, { spacing, offset });
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    }
    tally.exact(id, got, levels);
  }
}

function checkStream({ draws }, tally) {
  for (const { id, seed, draw, row, words: pairs, normals: golden } of draws) {
    tally.exact(id, words(BigInt(seed), draw, row, pairs.length), pairs);
    tally.close(id, normals(BigInt(seed), draw, row, pairs.length), golden);
  }
}

async function checkTrajectories({ trajectories }, tally) {
  for (const { id, schedule, levels, eta, conventions, seed, gains, states } of trajectories) {
    const diffusion = new Diffusion(betasOf.get(schedule), conventions);
    const draw = (number) => normalBatch(BigInt(seed), number, states[0].want.length, states[0].want[0].length);
    const model = (x, t, i) => x.map((row) => row.map((value) => gains[i] * value));
    const got = [draw(0)];
    for await (const state of diffusion.loop(model, got[0], levels, eta, draw)) got.push(state);
    states.forEach((golden, i) => tally.close(`${id}, state ${i}`, got[i] ?? [], golden));
  }
}

// The runs of the methods and variants that flow.mjs has.
async function checkSamplers({ runs }, tally) {
  for (const { id, process, conventions, levels, gains, states } of runs) {
    const own = SAMPLERS[conventions.sampler];
    if (process !== "flow" || !own || Object.entries(own).some(([key, x]) => conventions[key] !== x)) continue;
    const got = [];
    const model = ([row]) => {
      const gain = gains[got.push(row) - 1];
      return [row.map((value) => gain * value)];
    };
    const sigmas = levels.map(([, sigma]) => sigma);
    const [result] = await flowLoop(model, [states.want[0]], sigmas, conventions.sampler);
    tally.close(id, [...got, result], states);
  }
}

function checkLevels({ lists }, tally) {
  for (const { id, count, parameters, levels } of lists.filter(({ spacing }) => spacing === "shifted")) {
    const got = shiftedLevels(count, parameters.shift, parameters.shift_terminal);
    const near = (value, i) => (Math.abs(value - levels[i]) <= 1e-9 * levels[0] ? levels[i] : value);
    tally.exact(id, got.map(near), levels);
  }
}

const checks = {
  schedules: checkSchedules,
  ...Object.fromEntries(Object.keys(OPERATIONS).map((name) => [name, checkOperation])),
  timesteps: checkTimesteps,
  stream: checkStream,
  trajectories: checkTrajectories,
  samplers: checkSamplers,
  levels: checkLevels,
};

for (const [name, check] of Object.entries(checks)) {
  const tally = new Tally();
  await check(read(name), tally);
  const { matched, notJudged, mismatches } = tally;
  console.log(`${name}: ${matched} matched, ${notJudged} not judged, ${mismatches.length} mismatched`);
  for (const line of mismatches.slice(0, SHOWN)) console.log(`  ${line}`);
  if (matched === 0) console.log("  nothing matched");
  if (matched === 0 || mismatches.length > 0) process.exitCode = 1;
}
