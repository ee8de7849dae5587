"""How numbers are written, in text and in figures."""

from math import log10

GAMMA = "\N{GREEK SMALL LETTER GAMMA}"
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def percent(value: float) -> str:
    return f"{round(float(value), 3):.1%}"  # rounded as in the tables


def power_of_ten(value: float) -> str:
    """10⁷ for 1e7, with a factor where one is needed, and plain digits near 1."""
    if value <= 0 or -1 <= log10(value) < 3:
        return f"{value:.3g}"
    digits, exponent = f"{value:.1e}".split("e")
    factor = "" if digits == "1.0" else f"{float(digits):g} \N{MULTIPLICATION SIGN} "
    return f"{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
