"""The noise stream (spec/noise.md), in Python's integers and ball arithmetic."""

from flint import arb

from .arithmetic import precise

_WORD = 2**32
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def threefry(key: tuple[int, int], counter: tuple[int, int]) -> tuple[int, int]:
    keys = (*key, key[0] ^ key[1] ^ 0x1BD11BDA)
    a, b = (counter[0] + keys[0]) % _WORD, (counter[1] + keys[1]) % _WORD
    for done in range(1, 21):
        high, low = divmod(b << _ROTATIONS[(done - 1) % 8], _WORD)
        a = (a + b) % _WORD
        b = (high | low) ^ a
        if done % 4 == 0:
            group = done // 4
            a, b = (a + keys[group % 3]) % _WORD, (b + keys[(group + 1) % 3] + group) % _WORD
    return a, b


def words(seed: int, draw: int, row: int, size: int) -> list[tuple[int, int]]:
    """The two words behind each element of a row."""
    first, second = threefry((seed % _WORD, seed // _WORD), (0, 0))
    half = -(-size // 2)
    return [threefry((first, (second + draw) % _WORD), (place % half, row)) for place in range(size)]


def normals(seed: int, draw: int, row: int, size: int) -> list[tuple[float, float]]:
    """Each element's value, and the radius that its budget is a multiple of."""
    result = []
    with precise():
        for place, (first, second) in enumerate(words(seed, draw, row, size)):
            radius = (-2 * (arb(first >> 8 | 1) / 2**24).log()).sqrt()
            sine, cosine = (arb(second >> 8) / 2**23).sin_cos_pi()
            result.append((float(radius * (cosine if 2 * place < size + size % 2 else sine)), float(radius)))
    return result
