// The linear algebra of a personal model. A matrix is an array of rows, and a row is a Float64Array.
// A solver is a function from the rows b to the rows x with A x = b, for one positive definite A.

export const range = (length) => Array.from({ length }, (_, at) => at);
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const mean = (values) => sum(values) / values.length;
export const largest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);
export const least = (values) => values.reduce((fewest, value) => Math.min(fewest, value), Infinity);
export const argmax = (values) => values.indexOf(largest(values));

export function dot(one, other) {
  let total = 0;
  for (let at = 0; at < one.length; at++) total += one[at] * other[at];
  return total;
}

export function addTo(target, factor, row) {
  for (let at = 0; at < row.length; at++) target[at] += factor * row[at];
  return target;
}

/** The sum of the rows, each times its factor. */
export function combined(factors, rows, width = rows[0].length) {
  const total = new Float64Array(width);
  let next = 0;
  for (; next + 4 <= rows.length; next += 4) addFour(total, factors.slice(next, next + 4), rows.slice(next, next + 4));
  for (; next < rows.length; next++) addTo(total, factors[next], rows[next]);
  return total;
}

export const scaled = (factor, row) => addTo(new Float64Array(row.length), factor, row);

/** Each of `rows` times each of `others`. */
export function products(rows, others) {
  const found = rows.map(() => new Float64Array(others.length));
  inFours(rows, (four, first, count) =>
    others.forEach((other, column) => {
      dotFour(four, other, 0, other.length);
      for (let k = 0; k < count; k++) found[first + k][column] = dots[k];
    }),
  );
  return found;
}

/** The lower triangle of `products(rows, rows)`. */
export function gram(rows) {
  const found = rows.map((_, at) => new Float64Array(at + 1));
  inFours(rows, (four, first, count) => {
    for (let column = 0; column < first + count; column++) {
      dotFour(four, rows[column], 0, rows[column].length);
      for (let k = Math.max(column - first, 0); k < count; k++) found[first + k][column] = dots[k];
    }
  });
  return found;
}

export function transposed(rows, width) {
  const columns = range(width).map(() => new Float64Array(rows.length));
  rows.forEach((row, at) => columns.forEach((column, place) => (column[at] = row[place])));
  return columns;
}

/** Copies of `rows` in the basis that Householder `reflections` give, each `{from, normal}` of length 1. */
export function reflected(rows, reflections) {
  const found = rows.map((row) => Float64Array.from(row));
  inFours(found, (four) => {
    for (const { from, normal } of reflections) {
      dotFour(four, normal, from, normal.length);
      addToFour(four, -2, normal, from, normal.length);
    }
  });
  return found;
}

/** The solver for a matrix given as its lower triangle, which its Cholesky factor replaces. */
export function cholesky(lower) {
  inFours(lower, (four, first, count) => {
    substitute(lower, four, first);
    for (let at = first; at < first + count; at++) {
      const row = lower[at];
      for (let column = first; column <= at; column++) {
        const rest = row[column] - dot(row.subarray(0, column), lower[column]);
        row[column] = column < at ? rest / lower[column][column] : Math.sqrt(rest);
      }
    }
  });
  return (rows) => {
    const found = rows.map((row) => row.slice());
    inFours(found, (four) => {
      substitute(lower, four, lower.length);
      for (let at = lower.length - 1; at >= 0; at--) {
        for (let k = 0; k < 4; k++) dots[k] = four[k][at] /= lower[at][at];
        addToFour(four, -1, lower[at], 0, at);
      }
    });
    return found;
  };
}

/** The solver for diag(`diagonal`) + `weights`[i] `rows`[i]ᵀ `rows`[i], by the Woodbury identity. */
export function diagonalPlus(diagonal, weights, rows) {
  const scales = diagonal.map((value) => value ** -0.5);
  const whitened = (row, factor = 1) => {
    const found = new Float64Array(row.length);
    for (let at = 0; at < row.length; at++) found[at] = factor * scales[at] * row[at];
    return found;
  };
  const added = rows.map((row, at) => whitened(row, Math.sqrt(weights[at])));
  const inner = gram(added);
  inner.forEach((row, at) => (row[at] += 1));
  const solve = cholesky(inner);
  return (targets) => {
    const white = targets.map((row) => whitened(row));
    const factors = solve(products(white, added));
    return white.map((row, at) => whitened(addTo(row, -1, combined(factors[at], added, row.length))));
  };
}

/** From the solver for A, that for A − `rows`ᵀ `rows`, by the same identity. */
export function downdated(solve, rows) {
  const solved = solve(rows);
  const inner = products(rows, solved).map((row, at) => row.map((value, column) => (at === column) - value));
  const solveInner = cholesky(inner);
  return (targets) => {
    const factors = solveInner(products(targets, solved));
    return solve(targets).map((row, at) => addTo(row, 1, combined(factors[at], solved, row.length)));
  };
}

// Nearly all the time goes in the loops below. They take four rows at once, so that additions overlap.

const dots = new Float64Array(4);

/** The last four are filled up with zeros, and `count` says how many are real. */
function inFours(rows, work) {
  for (let first = 0; first < rows.length; first += 4) {
    const four = range(4).map((k) => rows[first + k] ?? new Float64Array(rows[rows.length - 1].length));
    work(four, first, Math.min(4, rows.length - first));
  }
}

function dotFour(four, row, from, to) {
  const a = four[0], b = four[1], c = four[2], d = four[3];
  let p = 0, q = 0, r = 0, s = 0;
  for (let at = from; at < to; at++) {
    const value = row[at];
    p += a[at] * value;
    q += b[at] * value;
    r += c[at] * value;
    s += d[at] * value;
  }
  dots[0] = p;
  dots[1] = q;
  dots[2] = r;
  dots[3] = s;
}

/** Adds `row` to each of the four, times `factor` and its place in `dots`. */
function addToFour(four, factor, row, from, to) {
  const p = factor * dots[0], q = factor * dots[1], r = factor * dots[2], s = factor * dots[3];
  const a = four[0], b = four[1], c = four[2], d = four[3];
  for (let at = from; at < to; at++) {
    const value = row[at];
    a[at] += p * value;
    b[at] += q * value;
    c[at] += r * value;
    d[at] += s * value;
  }
}

function addFour(target, factors, four) {
  const p = factors[0], q = factors[1], r = factors[2], s = factors[3];
  const a = four[0], b = four[1], c = four[2], d = four[3];
  for (let at = 0; at < target.length; at++) target[at] += p * a[at] + q * b[at] + r * c[at] + s * d[at];
}

/** Forward substitution, in place, for the first `columns` places. */
function substitute(lower, four, columns) {
  for (let column = 0; column < columns; column++) {
    dotFour(four, lower[column], 0, column);
    for (let k = 0; k < 4; k++) four[k][column] = (four[k][column] - dots[k]) / lower[column][column];
  }
}
