//! Elementwise functions and operators, generated from the graph's table.

use std::ops;

use lanefold_graph::{DType, Result, elementwise_functions};

use super::trace::record;
use super::{Tensor, Value};

fn apply(name: &str, values: &[Value]) -> Tensor {
    record(|b, trace| {
        let operands = values.iter().map(|&value| trace.operand(value)).collect::<Result<Vec<_>>>()?;
        b.elementwise(name, &operands)
    })
}

macro_rules! functions {
    ($($name:ident($first:ident $(, $second:ident)?) $aliases:tt $types:ident $body:expr, $summary:literal;)*) => {
        /// Elementwise functions, which promote and broadcast as NumPy's do.
        #[allow(clippy::should_implement_trait, reason = "the operators exist too")]
        impl Tensor {$(
            #[doc = concat!($summary, " Here `", stringify!($first), "` is `self`.")]
            pub fn $name(self $(, $second: impl Into<Value>)?) -> Tensor {
                math::$name(self $(, $second)?)
            }
        )*}

        /// The elementwise methods of [`Tensor`] as functions, in which any operand may be a number.
        pub mod math {
            use super::{Tensor, Value, apply};
            $(
                #[doc = $summary]
                pub fn $name($first: impl Into<Value> $(, $second: impl Into<Value>)?) -> Tensor {
                    apply(stringify!($name), &[$first.into() $(, $second.into())?])
                }
            )*
        }
    };
}

elementwise_functions!(functions);

/// `if_true` where `condition` is non-zero, and `if_false` elsewhere.
#[doc(alias = "select")]
pub fn r#where(condition: Tensor, if_true: impl Into<Value>, if_false: impl Into<Value>) -> Tensor {
    let [condition, if_true, if_false] = [condition.into(), if_true.into(), if_false.into()];
    record(|b, trace| b.r#where(trace.operand(condition)?, trace.operand(if_true)?, trace.operand(if_false)?))
}

impl Tensor {
    /// Raised to at least `min`, then lowered to at most `max`.
    pub fn clip(self, min: impl Into<Value>, max: impl Into<Value>) -> Tensor {
        let [x, min, max] = [self.into(), min.into(), max.into()];
        record(|b, trace| b.clip(trace.operand(x)?, Some(trace.operand(min)?), Some(trace.operand(max)?)))
    }

    /// Converted to another type.
    pub fn astype(self, dtype: DType) -> Tensor {
        self.derive(|b, x| b.cast(x, dtype))
    }
}

// A number on the left has one type of each kind, so that a literal there needs no suffix.
macro_rules! operators {
    ($($trait:ident $method:ident $assign_trait:ident $assign_method:ident $function:ident: $($number:ty),+;)*) => {$(
        impl<V: Into<Value>> ops::$trait<V> for Tensor {
            type Output = Tensor;

            fn $method(self, other: V) -> Tensor {
                math::$function(self, other)
            }
        }

        impl<V: Into<Value>> ops::$assign_trait<V> for Tensor {
            fn $assign_method(&mut self, other: V) {
                *self = math::$function(*self, other);
            }
        }

        $(impl ops::$trait<Tensor> for $number {
            type Output = Tensor;

            fn $method(self, other: Tensor) -> Tensor {
                math::$function(self, other)
            }
        })+
    )*};
}

operators! {
    Add add AddAssign add_assign add: i64, f64;
    Sub sub SubAssign sub_assign subtract: i64, f64;
    Mul mul MulAssign mul_assign multiply: i64, f64;
    Div div DivAssign div_assign divide: i64, f64;
    Rem rem RemAssign rem_assign remainder: i64, f64;
    BitAnd bitand BitAndAssign bitand_assign bitwise_and: i64;
    BitOr bitor BitOrAssign bitor_assign bitwise_or: i64;
    BitXor bitxor BitXorAssign bitxor_assign bitwise_xor: i64;
    Shl shl ShlAssign shl_assign bitwise_left_shift: i64;
    Shr shr ShrAssign shr_assign bitwise_right_shift: i64;
}

impl ops::Neg for Tensor {
    type Output = Tensor;

    fn neg(self) -> Tensor {
        self.negative()
    }
}

impl ops::Not for Tensor {
    type Output = Tensor;

    fn not(self) -> Tensor {
        self.bitwise_invert()
    }
}
