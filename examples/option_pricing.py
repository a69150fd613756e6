"""European options by the Black-Scholes formula, with SciPy's normal distribution function."""

import numpy as np
from scipy.special import ndtr

import lanefold as lf


@lf.jit(strict=True)
def prices(spot, strike, years, rate, volatility):
    """The prices of calls and puts. A new rate or volatility compiles nothing."""
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = spot * ndtr(d1) - discounted * ndtr(d1 - spread)
    return call, call - spot + discounted


if __name__ == "__main__":
    strikes = np.linspace(80, 120, 5)
    for volatility in (0.1, 0.2, 0.4):
        print(f"calls at volatility {volatility}:", prices(100.0, strikes, np.ones(5), 0.03, volatility)[0].round(2))
