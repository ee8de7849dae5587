"""How numbers are written, in text and in figures."""

from math import log10

GAMMA = "\N{GREEK SMALL LETTER GAMMA}"
_TIMES = "\N{NO-BREAK SPACE}\N{MULTIPLICATION SIGN}\N{NO-BREAK SPACE}"
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def signed_points(difference: float) -> str:
    """A difference of two accuracies, in percentage points."""
    return f"{100 * difference:+z.1f}".replace("-", "\N{MINUS SIGN}")


def percent(value: float) -> str:
    return f"{round(float(value), 3):.1%}"  # rounded as in the tables


def power_of_ten(value: float) -> str:
    """10⁷ for 1e7, with a factor where one is needed, and plain digits near 1."""
    if value <= 0 or -1 <= log10(value) < 3:
        return f"{value:.3g}"
    digits, exponent = f"{value:.1e}".split("e")
    factor = "" if digits == "1.0" else f"{float(digits):g}{_TIMES}"
    return f"{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
