// The noise stream (spec/noise.md). A seed is a BigInt, since it has 64 bits.

const ROTATIONS = [13, 15, 26, 6, 17, 29, 16, 24];

/** NOISE-1. */
function threefry([k0, k1], [c0, c1]) {
  const k = [k0, k1, k0 ^ k1 ^ 0x1bd11bda];
  let a = (c0 + k0) | 0;
  let b = (c1 + k1) | 0;
  for (let i = 0; i < 20; i++) {
    const r = ROTATIONS[i % 8];
    a = (a + b) | 0;
    b = ((b << r) | (b >>> (32 - r))) ^ a;
    if (i % 4 === 3) {
      const g = (i + 1) / 4;
      a = (a + k[g % 3]) | 0;
      b = (b + k[(g + 1) % 3] + g) | 0;
    }
  }
  return [a >>> 0, b >>> 0];
}

function checkRange(name, value, low, high) {
  if (!Number.isInteger(Number(value)) || value < low || value > high) {
    throw new RangeError(`${name} must be an integer in ${low}..${high}, not ${value}`);
  }
}

/** NOISE-2 and NOISE-3: the pair of words of each of a row's n elements. */
export function words(seed, draw, row, n) {
  checkRange("seed", seed, 0n, 2n ** 64n - 1n);
  checkRange("draw", draw, 0, 2 ** 32 - 1);
  checkRange("row", row, 0, 2 ** 32 - 1);
  checkRange("n", n, 1, 2 ** 31 - 1);
  const [k0, k1] = threefry([Number(seed & 0xffffffffn), Number(seed >> 32n)], [0, 0]);
  const key = [k0, (k1 + draw) >>> 0];
  const blocks = Array.from({ length: Math.ceil(n / 2) }, (_, block) => threefry(key, [block, row]));
  return blocks.concat(blocks).slice(0, n);
}

/** NOISE-4: one row of standard normal values. */
export function normals(seed, draw, row, n) {
  return words(seed, draw, row, n).map(([w0, w1], j) => {
    const radius = Math.sqrt(-2 * Math.log(((w0 >>> 8) | 1) / 2 ** 24));
    const angle = (2 * Math.PI * (w1 >>> 8)) / 2 ** 24;
    return radius * (j < Math.ceil(n / 2) ? Math.cos(angle) : Math.sin(angle));
  });
}

/** NOISE-7: a batch of rows. */
export function normalBatch(seed, draw, rows, n) {
  return Array.from({ length: rows }, (_, row) => normals(seed, draw, row, n));
}
