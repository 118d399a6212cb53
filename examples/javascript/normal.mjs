// Logarithms of the normal's density and mass, which stay accurate far into the tails.

const LOG_2PI = Math.log(2 * Math.PI);

/** log N(x; mean, variance). */
export const logDensity = (x, mean, variance) =>
  -0.5 * ((x - mean) ** 2 / variance + LOG_2PI + Math.log(variance));

/** log(1 − Φ(z)) for z ≥ 0: by Φ's series near zero, and by Laplace's continued fraction beyond. */
function exactLogTail(z) {
  if (z < 1) {
    let series = 1;
    for (let n = 25; n >= 1; n--) series = 1 + (series * z * z) / (2 * n + 1);
    return Math.log(0.5 - Math.exp(logDensity(z, 0, 1)) * z * series);
  }
  let fraction = z;
  for (let n = 400; n >= 1; n--) fraction = z + n / fraction;
  return logDensity(z, 0, 1) - Math.log(fraction);
}

/** The same for the tanh form of Φ, which is a logistic function. */
function tanhLogTail(z) {
  const y = 2 * Math.sqrt(2 / Math.PI) * (z + 0.044715 * z ** 3);
  return -y - Math.log1p(Math.exp(-y));
}

/** log(Φ(high) − Φ(low)). Either end may be infinite. */
export function logMass(low, high, cdf) {
  if (high <= 0) [low, high] = [-high, -low];
  const logTail = { exact: exactLogTail, tanh: tanhLogTail }[cdf];
  if (low < 0) return Math.log1p(-Math.exp(logTail(-low)) - Math.exp(logTail(high)));
  const near = logTail(low);
  return near + Math.log(-Math.expm1(logTail(high) - near));
}
