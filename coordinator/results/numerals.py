"""How a number is printed, in the terminal and the report alike."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal


def amount(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def rate(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def complement(value: float | None) -> str:
    return rate(None if value is None else 1 - value)


def bound(value: float | None, *, from_below: bool = False) -> str:
    """Rounded outward, so that the printed bound is true too. From below, it is on 1 - rate."""
    if value is None:
        return "-"
    exact, places = Decimal(str(value)), Decimal("0.001" if value >= 0.01 else "0.00001")
    if from_below:
        return str((1 - exact).quantize(places, ROUND_FLOOR))
    return str(exact.quantize(places, ROUND_CEILING))


def percent(share: Decimal | float) -> str:
    return f"{(100 * Decimal(str(share))).normalize():f}%"
