//! 128-bit arithmetic, which stands for the true values of the f64 functions.

use std::cell::RefCell;
use std::ops;

use astro_float_num::{BigFloat, Consts, RoundingMode};

const BITS: usize = 128;
const ROUNDING: RoundingMode = RoundingMode::None;

thread_local! {
    static CONSTANTS: RefCell<Consts> = RefCell::new(Consts::new().unwrap());
}

#[derive(Clone)]
pub struct Precise(BigFloat);

impl From<f64> for Precise {
    fn from(x: f64) -> Self {
        let (fraction, exponent) = libm::frexp(x);
        Self(BigFloat::from_f64(fraction, BITS)).times_two_to(exponent)
    }
}

impl From<&Precise> for Precise {
    fn from(x: &Precise) -> Self {
        x.clone()
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Into<Precise>> ops::$trait<T> for Precise {
            type Output = Precise;
            fn $method(self, other: T) -> Precise {
                Precise(self.0.$method(&other.into().0, BITS, ROUNDING))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

macro_rules! functions {
    ($($name:ident)*) => {$(
        pub fn $name(self) -> Self {
            Self(CONSTANTS.with_borrow_mut(|constants| self.0.$name(BITS, ROUNDING, constants)))
        }
    )*};
}

pub fn precise(x: f64) -> Precise {
    x.into()
}

pub fn pi() -> Precise {
    Precise(CONSTANTS.with_borrow_mut(|constants| constants.pi(BITS, ROUNDING)))
}

impl Precise {
    functions!(ln sin cos tan asin acos atan sinh cosh asinh acosh atanh);

    pub fn sqrt(self) -> Self {
        Self(self.0.sqrt(BITS, ROUNDING))
    }

    pub fn squared(self) -> Self {
        self.clone() * self
    }

    pub fn times_two_to(mut self, power: i32) -> Self {
        if !self.0.is_zero() {
            self.0.set_exponent(self.0.exponent().unwrap() + power);
        }
        self
    }

    /// An f64 within one place of this number.
    pub fn roughly(&self) -> f64 {
        let (words, _, sign, exponent, _) = self.0.as_raw_parts().unwrap();
        libm::scalbn(words.last().map_or(0.0, |&top| top as f64), exponent - 64) * f64::from(sign.to_int())
    }

    pub fn expm1(self) -> Self {
        if self.roughly().abs() < 1e-12 { self.clone().squared() * 0.5 + self } else { self.exp() - 1.0 }
    }

    pub fn log1p(self) -> Self {
        if self.roughly().abs() < 1e-12 { self.clone().squared() * -0.5 + self } else { (self + 1.0).ln() }
    }

    pub fn sigmoid(self) -> Self {
        precise(1.0) / ((self * -1.0).exp() + 1.0)
    }

    /// Arguments so far out that no f64 result depends on them are brought closer.
    pub fn exp(self) -> Self {
        let x = if self.roughly().abs() > 2000.0 { precise(2000f64.copysign(self.roughly())) } else { self };
        Self(CONSTANTS.with_borrow_mut(|constants| x.0.exp(BITS, ROUNDING, constants)))
    }

    /// By the series of positive terms, or from [`Self::erfc`].
    pub fn erf(self) -> Self {
        if self.roughly().abs() >= 3.0 {
            return precise(1.0) - self.erfc();
        }
        let ratio = self.clone().squared() * 2.0;
        let sum = (1..64).rev().fold(precise(1.0), |sum, n| sum * &ratio / f64::from(2 * n + 1) + 1.0);
        sum * &self * self.gaussian() * 2.0
    }

    /// By Laplace's continued fraction, or from [`Self::erf`].
    pub fn erfc(self) -> Self {
        match self.roughly() {
            3.0.. => {
                self.clone().gaussian()
                    / (1..64).rev().fold(self.clone(), |rest, n| precise(f64::from(n) / 2.0) / rest + &self)
            }
            ..=-3.0 => precise(2.0) - (self * -1.0).erfc(),
            _ => precise(1.0) - self.erf(),
        }
    }

    fn gaussian(self) -> Self {
        (self.squared() * -1.0).exp() / pi().sqrt()
    }
}
