"""The first digits of an integer that is too long to convert whole: str() takes quadratic time."""

import decimal

DIGITS = 2000  # a screenful, and a few milliseconds
_GUARD = 30  # further digits, of which rounding may spoil the last few


def leading_digits(number: int) -> str:
    precision = DIGITS + _GUARD
    shift = number.bit_length() - 4 * precision
    if shift <= 0:
        return str(number)
    context = decimal.Context(prec=precision, Emax=decimal.MAX_EMAX, traps=[])
    estimate = context.multiply(number >> shift, context.power(2, shift))
    digits = "".join(map(str, estimate.as_tuple().digits)).ljust(precision, "0")
    head, guard = digits[:DIGITS], digits[DIGITS : DIGITS + _GUARD // 2]
    if guard.strip("0") and guard.strip("9"):
        return head
    # Too near a round number to tell 1000... from 999..., so compare exactly.
    nearest, scale = int(head) + (guard[0] == "9"), estimate.adjusted() + 1 - DIGITS
    return str(nearest if number >> scale >= nearest * 5**scale else nearest - 1)
