// Schedules of β (spec/schedules.md) and lists of timesteps (TIME-1, TIME-2).

/** A schedule or a step count that cannot be served. */
export class Refusal extends Error {}

/** SCHED-1. */
export function checkBetas(betas) {
  const valid = (beta, i) => beta > 0 && (beta < 1 || (beta === 1 && i === betas.length - 1));
  if (betas.length === 0 || !betas.every(valid)) {
    throw new Refusal("a schedule is one or more β in (0, 1], of which only the last may be 1");
  }
}

/** N levels, descending. Each quotient is of two integers, so that a tie is exact. */
export function timesteps(total, count, { spacing, offset }) {
  if (!Number.isInteger(count) || count < 1 || count > total) {
    throw new Refusal(`the step count must be an integer in 1..${total}, not ${count}`);
  }
  const entry = {
    leading: (i) => i * Math.floor(total / count),
    trailing: (i) => Math.round(((i + 1) * total) / count) - 1,
    linspace: (i) => (count === 1 ? total - 1 : Math.round((i * (total - 1)) / (count - 1))),
    quadratic: (i) => (count === 1 ? 0 : Math.floor((4 * total * i * i) / (5 * (count - 1) ** 2))),
  }[spacing];
  if (!entry) throw new Error(`unknown spacing ${spacing}`);
  const levels = Array.from({ length: count }, (_, i) => entry(i) + offset + 1).reverse();
  if (levels[0] > total || new Set(levels).size < count) {
    throw new Refusal(`${spacing} spacing with offset ${offset} has no ${count} different steps of ${total}`);
  }
  return levels;
}
