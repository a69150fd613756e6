//! Reads tokens on demand, because what a token is depends on where it stands: `0x4xf32` is no hex number.

use std::ops::Range;

use crate::error::error;
use crate::{Error, Result};

/// The most characters of the source that an error repeats.
const QUOTED_CHARACTERS: usize = 40;

/// A place in the source, always at the start of a token.
#[derive(Clone)]
pub(super) struct Cursor<'s> {
    source: &'s str,
    /// Where the next token starts.
    pub position: usize,
    /// Where the last token ended.
    pub end: usize,
    /// How many `// -----` lines have gone by.
    pub splits: usize,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.')
}

impl<'s> Cursor<'s> {
    pub fn new(source: &'s str) -> Self {
        let mut cursor = Self { source, position: 0, end: 0, splits: 0 };
        cursor.advance(0);
        cursor
    }

    pub fn rest(&self) -> &'s str {
        &self.source[self.position..]
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest().bytes().next()
    }

    /// Takes `length` bytes, and then skips white space and comments.
    pub fn advance(&mut self, length: usize) -> &'s str {
        let token = &self.rest()[..length];
        self.end = self.position + length;
        let mut rest = &self.rest()[length..];
        loop {
            rest = rest.trim_start_matches(|next: char| next.is_whitespace() || next == '\u{feff}');
            if !rest.starts_with("//") {
                break;
            }
            let comment;
            (comment, rest) = rest.split_at(rest.find(['\n', '\r']).unwrap_or(rest.len()));
            self.splits += usize::from(comment.trim_end() == "// -----");
        }
        self.position = self.source.len() - rest.len();
        token
    }

    /// The length of the next token, if it is `prefix` bytes and then as many as `accept` takes.
    pub fn measure(&self, prefix: usize, accept: impl Fn(u8) -> bool) -> usize {
        prefix + self.rest().bytes().skip(prefix).take_while(|&byte| accept(byte)).count()
    }

    /// Whether `text` is next, and is not the start of a longer word.
    pub fn sees(&self, text: &str) -> bool {
        let runs_on = |rest: &str| text.bytes().all(is_word) && rest.bytes().next().is_some_and(is_word);
        self.rest().strip_prefix(text).is_some_and(|rest| !runs_on(rest))
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.sees(text);
        if found {
            self.advance(text.len());
        }
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// The source from `start` to the end of the last token.
    pub fn since(&self, start: usize) -> Range<usize> {
        start..self.end.max(start)
    }

    /// The start of what `since` covers, short enough for a message.
    pub fn quote(&self, span: Range<usize>) -> String {
        self.source[span].lines().next().unwrap_or_default().chars().take(QUOTED_CHARACTERS).collect()
    }

    /// The error for a place where `what` should have come next.
    pub fn expected(&self, what: &str) -> Error {
        let Some(first) = self.rest().chars().next() else {
            return error!(Value, "expected {what}, but the file ends").at(self.end..self.end);
        };
        let has_word = first.is_ascii() && (is_word(first as u8) || "%#!@^".contains(first));
        let length = if has_word { self.measure(1, is_word).min(QUOTED_CHARACTERS) } else { first.len_utf8() };
        let span = self.position..self.position + length;
        error!(Value, "expected {what}, but found `{}`", self.source[span.clone()].escape_debug()).at(span)
    }

    /// A bare identifier, if one is next.
    pub fn word(&mut self) -> Option<&'s str> {
        let starts = self.peek().is_some_and(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        starts.then(|| self.advance(self.measure(0, is_word)))
    }

    /// A name after `sigil`, with the sigil, if one is next.
    pub fn name(&mut self, sigil: u8) -> Option<&'s str> {
        let length = (self.peek() == Some(sigil)).then(|| self.measure(1, |byte| is_word(byte) || byte == b'-'))?;
        let arrow = usize::from(self.rest()[length - 1..].starts_with("->"));
        (length - arrow > 1).then(|| self.advance(length - arrow))
    }

    /// What stands between two quotes, with its escapes as written.
    pub fn string(&mut self) -> Result<&'s str> {
        let text = self.rest().strip_prefix('"').ok_or_else(|| self.expected("a string"))?;
        let unclosed = || error!(Value, "this string is never closed").at(self.position..self.position + 1);
        let is_escaped = |at: usize| (at - text[..at].trim_end_matches('\\').len()) % 2 == 1;
        let end = text.match_indices('"').map(|found| found.0).find(|&at| !is_escaped(at));
        let end = end.filter(|&end| !text[..end].contains('\n')).ok_or_else(unclosed)?;
        self.advance(end + 2);
        Ok(&text[..end])
    }

    /// A bare identifier or a string.
    pub fn word_or_string(&mut self, what: &str) -> Result<&'s str> {
        if self.sees("\"") { self.string() } else { self.word().ok_or_else(|| self.expected(what)) }
    }

    /// `@name` or `@"name"`, without the `@`.
    pub fn symbol(&mut self) -> Result<&'s str> {
        if self.sees("@\"") {
            self.advance(1);
            return self.string();
        }
        self.name(b'@').map(|name| &name[1..]).ok_or_else(|| self.expected("a symbol such as `@main`"))
    }

    /// A run of decimal digits.
    pub fn unsigned(&mut self) -> Result<usize> {
        let (start, length) = (self.position, self.measure(0, |byte| byte.is_ascii_digit()));
        if length == 0 {
            return Err(self.expected("a number"));
        }
        let number = self.advance(length).parse::<i64>().map(|number| number as usize);
        number.map_err(|_| error!(Limit, "this number does not fit 64 bits").at(self.since(start)))
    }

    /// Skips from the opening bracket that is next to its partner.
    pub fn skip_brackets(&mut self) -> Result<()> {
        let (start, mut closers) = (self.position, Vec::new());
        loop {
            let unclosed = || error!(Value, "this bracket is never closed").at(start..start + 1);
            let next = self.rest().chars().next().ok_or_else(unclosed)?;
            match next {
                '"' => _ = self.string()?,
                _ if self.eat("->") => {}
                _ => {
                    match next {
                        '(' => closers.push(')'),
                        '[' => closers.push(']'),
                        '{' => closers.push('}'),
                        '<' => closers.push('>'),
                        '>' if closers.last() == Some(&'>') => _ = closers.pop(),
                        ')' | ']' | '}' => {
                            // A `<` that is still open was a comparison.
                            while closers.pop_if(|closer| *closer == '>').is_some() {}
                            match closers.pop() {
                                Some(closer) if closer == next => {}
                                closer => return Err(self.expected(&format!("`{}`", closer.unwrap_or('>')))),
                            }
                        }
                        _ => {}
                    }
                    self.advance(next.len_utf8());
                }
            }
            if closers.is_empty() {
                return Ok(());
            }
        }
    }

    /// Skips a bracketed group if `open` is next.
    pub fn skip_group(&mut self, open: &str) -> Result<()> {
        if self.sees(open) { self.skip_brackets() } else { Ok(()) }
    }

    /// Skips `loc(...)` if it is next.
    pub fn skip_location(&mut self) -> Result<()> {
        if self.eat("loc") { self.skip_group("(") } else { Ok(()) }
    }
}
