//! Evaluates the fitted polynomials.

use crate::vector::Vector;

/// Coefficients for f32 and for f64, lowest power first.
pub struct Polynomial {
    pub single: &'static [f64],
    pub double: &'static [f64],
}

impl Polynomial {
    /// `p(x)`.
    pub fn at<'a>(&self, x: Vector<'a>) -> Vector<'a> {
        self.tail(0, x)
    }

    /// The terms of `p(x)` from `x^first` on, divided by `x^first`.
    pub fn tail<'a>(&self, first: usize, x: Vector<'a>) -> Vector<'a> {
        self.scaled(first, x, 1.0, 1.0)
    }

    /// Like [`Self::tail`] for `factor * p(rate * x)`. Both numbers are signed powers of two, and cost nothing.
    pub fn scaled<'a>(&self, first: usize, x: Vector<'a>, rate: f64, factor: f64) -> Vector<'a> {
        let all = x.by_width(self.single, self.double).iter().zip(0..);
        let terms: Vec<f64> = all.map(|(c, power)| c * factor * rate.powi(power)).skip(first).collect();
        if terms.len() <= LONGEST_CHAIN {
            return horner(x, terms.iter());
        }
        // Two chains in x^2 halve the latency. The largest terms stay in one chain, which rounds less.
        let (head, rest) = terms.split_at(3);
        let [even, odd] = [0, 1].map(|parity| horner(x * x, rest[parity..].iter().step_by(2)));
        head.iter().rfold(odd.mul_add(x, even), |sum, &c| sum.mul_add(x, c))
    }
}

/// The most terms that are worth one chain of dependent instructions.
const LONGEST_CHAIN: usize = 9;

fn horner<'a, 'c>(x: Vector<'a>, terms: impl DoubleEndedIterator<Item = &'c f64>) -> Vector<'a> {
    terms.rev().map(|&c| x.constant(c)).reduce(|sum, c| sum.mul_add(x, c)).expect("a polynomial has a term")
}
