//! Cuts PTX text into tokens, and reads literals.

use crate::ParseError;
use crate::types::{Kind, Type, low_bits};

/// A word (with its dots), a quoted string or one punctuation mark.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    pub line: u32,
}

pub(super) fn is_word(text: &str) -> bool {
    text.bytes().next().is_some_and(is_word_byte)
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte)
}

pub(super) fn tokenise(mut rest: &str) -> Result<Vec<Token<'_>>, ParseError> {
    let (mut tokens, mut line) = (Vec::new(), 1);
    while let Some(first) = rest.chars().next() {
        let error = |message: String| ParseError { line, message };
        let closed_by = |start: usize, end: &str| {
            let length = rest[start..].find(end).map(|at| start + at + end.len());
            length.ok_or_else(|| error(format!("`{}` is never closed", &rest[..start])))
        };
        let (length, is_token) = match first {
            '/' if rest.starts_with("//") => (rest.find('\n').unwrap_or(rest.len()), false),
            '/' if rest.starts_with("/*") => (closed_by(2, "*/")?, false),
            '"' => (closed_by(1, "\"")?, true),
            _ if first.is_ascii_whitespace() => (1, false),
            _ if is_word(rest) => (word_length(rest.as_bytes()), true),
            _ if first.is_ascii_punctuation() => (1, true),
            _ => return Err(error(format!("unexpected character {first:?}"))),
        };
        let text;
        (text, rest) = rest.split_at(length);
        if is_token {
            tokens.push(Token { text, line });
        }
        line += text.bytes().filter(|&byte| byte == b'\n').count() as u32;
    }
    Ok(tokens)
}

fn word_length(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        length += match text.split_at(length) {
            (_, [b':', b':', ..]) => 2,
            (_, [byte, ..]) if is_word_byte(*byte) => 1,
            ([digits @ .., b'e' | b'E'], [b'+' | b'-', ..]) if digits.iter().all(|b| b"0123456789.".contains(b)) => {
                if digits.is_empty() {
                    return length;
                } else {
                    1
                }
            }
            _ => return length,
        };
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Literal {
    Integer(u64),
    Single(f32),
    Double(f64),
}

impl Literal {
    pub(super) fn parse(text: &str, negated: bool) -> Option<Self> {
        let integer = |digits: &str, radix| {
            let value = u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok()?;
            Some(Self::Integer(if negated { value.wrapping_neg() } else { value }))
        };
        let double = |value: f64| Self::Double(if negated { -value } else { value });
        match text.split_at_checked(2).unwrap_or((text, "")) {
            ("0f" | "0F", digits) if digits.len() == 8 && !negated => {
                u32::from_str_radix(digits, 16).ok().map(f32::from_bits).map(Self::Single)
            }
            ("0d" | "0D", digits) if digits.len() == 16 => {
                u64::from_str_radix(digits, 16).ok().map(f64::from_bits).map(double)
            }
            ("0x" | "0X", digits) => integer(digits, 16),
            ("0b" | "0B", digits) => integer(digits, 2),
            _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(double),
            _ => integer(text, if text.starts_with('0') { 8 } else { 10 }),
        }
    }

    /// The bits that the literal has as an operand of type `ty`.
    pub(crate) fn encode(self, ty: Type) -> Result<u64, String> {
        Ok(match (self, ty.kind, ty.bits) {
            (Self::Integer(value), Kind::Predicate, _) => u64::from(value != 0),
            (Self::Integer(value), Kind::Bits | Kind::Unsigned | Kind::Signed, bits) => value & low_bits(bits),
            (Self::Single(value), Kind::Bits | Kind::Float(_), 32) if !ty.is_pair() => value.to_bits().into(),
            (Self::Single(value), Kind::Float(_), 64) => f64::from(value).to_bits(),
            (Self::Double(value), Kind::Float(format), 32) if !ty.is_pair() => format.nearest(value),
            (Self::Double(value), Kind::Bits | Kind::Float(_), 64) => value.to_bits(),
            _ => return Err("a literal does not suit its type".into()),
        })
    }
}
