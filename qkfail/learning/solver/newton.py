import numpy as np
from scipy.linalg import blas, lapack
from qkfail.errors import ConvergenceError

P = dict(
    grow=5.0,
    w0=1.0,
    w1=0.3,
    pred=1,
    inner=0.1,
    warm=1,
    v=0,
    mode=3,
    th=0.1,
    cut=1e-3,
    tmin=0.5,
    boost=10,
)


def times(K, v):
    idx = v.nonzero()[0]
    if len(idx) * 5 < len(v):
        return v[idx] @ K[idx]
    return blas.dsymv(1.0, K.T, v)


def root(z, dz, lo, hi, w, a, b, t=1.0):
    # a + b t + w.clip(z + t dz) = 0, increasing
    left, right = 0.0, np.inf
    wdz = w * dz
    g0 = abs(a + w @ np.minimum(np.maximum(z, lo), hi))
    for _ in range(60):
        u = z + t * dz
        c = np.minimum(np.maximum(u, lo), hi)
        g = a + b * t + w @ c
        if abs(g) <= 1e-3 * g0:
            break
        if g > 0:
            right = t
        else:
            left = t
        s = b + wdz @ (c == u)
        t = t - g / s if s > 0 else -1
        if not left < t < right:
            t = (left + right) / 2 if right < np.inf else 2 * left
    return t


def balance(z, lo, hi):
    knots = np.concatenate([lo - z, hi - z])
    o = knots.argsort()
    k = knots[o]
    slope = np.cumsum(np.where(o < len(z), 1.0, -1.0))
    tot = lo.sum() + np.concatenate([[0], np.cumsum(slope[:-1] * np.diff(k))])
    return np.interp(0, tot, k)


def step(K, beta, c, F, ridge):
    d = c - beta
    m = len(F)
    if not m:
        return d, times(K, d), 0.0
    want = ridge * d[F]
    d[F] = 0
    d[F] = -(d.sum() + beta.sum()) / m
    rows = K[F]
    rhs = want - ridge * d[F] - rows @ d
    A = rows.take(F, axis=1).T
    u = A.mean(axis=0)
    v = u - u.mean() / 2 - (A.trace() / m - u.mean()) / (2 * m)
    A = blas.dsyr2(-1.0, v, np.ones(m), a=A, lower=1, overwrite_a=1)
    A.flat[:: m + 1] += ridge
    L, info = lapack.dpotrf(A, lower=1, overwrite_a=1, clean=0)
    if info:
        return None
    z, e = lapack.dpotrs(L, np.array([rhs - rhs.mean(), np.ones(m)]).T, lower=1)[0].T
    z -= e * (z.sum() / e.sum())
    d[F] += z
    Kd = times(K, d)
    db = ((want - ridge * d[F] - Kd[F]) / ridge).sum() / (1 / ridge).sum()
    return d, Kd + db, db


def gap_of(K, y, U, c, b):
    g = times(K, c)
    m = y * (g + b) - 1
    loss = U @ np.maximum(-m, 0)
    return (np.abs(c) @ m + loss) / (c @ g / 2 + loss)


def solve(K, y, U, tol, beta, b, c0, sigma):
    lo, hi = np.minimum(y * U, 0), np.maximum(y * U, 0)
    aim = y * (1 + tol * 1e-3)
    r = aim - times(K, beta) - b
    smax = 1e14 / K.diagonal().max()
    best = (None, None, np.inf)
    p = c0
    w = np.zeros(len(y))
    for outer in range(100):
        for it in range(200):
            z = c0 + sigma * r
            c = np.minimum(np.maximum(z, lo), hi)
            inside = c == z
            if P["mode"] == 0:
                w = np.maximum(w * P["th"], inside)
            else:
                w = np.divide(c - p, z - p, out=np.ones(len(y)), where=~inside)
            w[w < P["cut"]] = 0
            F = w.nonzero()[0]
            if not len(F):
                s = balance(z, lo, hi) / sigma
                r = r + s
                b -= s
                z = c0 + sigma * r
                c = np.minimum(np.maximum(z, lo), hi)
                inside = c == z
                w = inside * 1.0
                F = inside.nonzero()[0]
            out = step(K, beta, c, F, 1 / (sigma * w[F]))
            if out is None:
                sigma /= 10
                smax = sigma
                continue
            d, df, db = out
            z1 = z - sigma * df
            c1 = np.minimum(np.maximum(z1, lo), hi)
            wrong = c1 != c
            wrong[F] = c1[F] != z1[F]
            nw = np.count_nonzero(wrong)
            t = 1.0
            if nw:
                t = (
                    root(z, -sigma * df, lo, hi, -df, df @ beta, df @ d)
                    if df @ (beta - c) < 0
                    else 1.0
                )
            pn = np.clip(beta + d, lo, hi)
            if P["mode"] == 1:
                p = p + (1 - P["th"]) * (pn - p)
            if P["mode"] == 2:
                p = p + min(t, 1 - P["th"]) * (pn - p)
            if P["mode"] == 3:
                p = np.where((pn == lo) | (pn == hi), p + (1 - P["th"]) * (pn - p), pn)
            beta = beta + t * d
            r = r - t * df
            b += t * db
            if nw <= (P["inner"] * len(F) if outer < 20 else 0) and (nw == 0 or t > P["tmin"]):
                break
        z = c0 + sigma * r
        c0 = np.clip(z, lo, hi)
        free = c0 == z
        if not nw:
            c0[free] = beta[free]
            c0 = np.clip(c0, lo, hi)
            gap = gap_of(K, y, U, c0, b)
            if abs(c0.sum()) < 1e-12 * np.abs(c0).sum():
                if gap > best[2] / 2 and best[2] < tol:
                    return best
                if gap < best[2]:
                    best = (c0, b, gap)
                if gap < tol / 100:
                    return best
            r = aim - times(K, beta) - b
        sigma = min(sigma * P["grow"] * (P["boost"] if it == 0 and not nw else 1), smax)
    raise ConvergenceError(f"the SVM solver stopped at a duality gap of {best[2]:.1e}")


def solve_path(K, y, w, Cs, tol):
    out = {}
    last = None
    for C in sorted(set(Cs)):
        if last is None:
            z = np.zeros(len(y))
            out[C] = solve(K, y, C * w, tol, z, 0.0, z, C / P["w0"] * 0.99)
        else:
            c, b, _ = out[last]
            c0 = (
                c * C / last
                if P["warm"] == 1
                else np.where(np.abs(c) == last * w, y * C * w, c)
                if P["warm"] == 2
                else c * 0
                if P["warm"] == 3
                else c
            )
            out[C] = solve(K, y, C * w, tol, c, b, c0, np.abs(c).max() * C / last / P["w1"])
        last = C
    return [out[C] for C in Cs]
