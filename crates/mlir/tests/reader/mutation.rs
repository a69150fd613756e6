//! Damaged files give a graph or an error with a place, and never a panic.

use lanefold_mlir::Module;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::{files, lower};

const TROUBLE: [&str; 16] = [
    "0",
    "1",
    "2",
    "-1",
    "?",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "i1",
    "f16",
    "index",
    "é",
    "\"",
    "[]",
    "{",
    ">",
];

/// Runs of letters and digits, split after `x` as a shape is, and single other characters.
fn tokens(text: &str) -> Vec<&str> {
    let mut rest = text;
    std::iter::from_fn(|| {
        let first = rest.chars().next()?;
        let continues = |next: char| match first {
            '0'..='9' => next.is_ascii_digit(),
            'x' => false,
            _ => (first.is_alphabetic() || first == '%') && (next.is_alphanumeric() || "._".contains(next)),
        };
        let token;
        (token, rest) =
            rest.split_at(rest.char_indices().skip(1).find(|next| !continues(next.1)).map_or(rest.len(), |it| it.0));
        Some(token)
    })
    .collect()
}

/// Changes a token, often to one of its kind and everywhere at once, so that many mutants get past the parser.
fn mutate(tokens: &[&str], random: &mut SmallRng) -> String {
    let mut tokens = tokens.to_vec();
    let kind = |token: &str| (token.starts_with('%'), token.contains('.'), token.starts_with(char::is_numeric));
    for _ in 0..random.random_range(1..=2) {
        let words: Vec<usize> = (0..tokens.len()).filter(|&at| tokens[at].contains(char::is_alphanumeric)).collect();
        let Some(&at) = words.choose(random) else { break };
        let (old, anywhere) = (tokens[at], random.random_range(0..tokens.len()));
        let peers: Vec<&str> = words.iter().map(|&at| tokens[at]).filter(|token| kind(token) == kind(old)).collect();
        let new = *if random.random_bool(0.6) { peers.choose(random) } else { TROUBLE.choose(random) }.unwrap();
        match random.random_range(0..10) {
            0 => tokens.truncate(anywhere),
            1 => _ = tokens.remove(anywhere),
            2 => tokens.insert(anywhere, new),
            3..6 => tokens[at] = new,
            _ => tokens.iter_mut().filter(|token| **token == old).for_each(|token| *token = new),
        }
    }
    tokens.concat()
}

/// `LANEFOLD_MUTANTS` sets how many are tried for each file.
#[test]
fn mutants_never_panic() {
    let count = std::env::var("LANEFOLD_MUTANTS").map_or(300, |count| count.parse().unwrap());
    let (mut lowered, mut refused) = (0, 0);
    for (path, text) in files() {
        let tokens = tokens(&text);
        for seed in 0..count {
            let mutant = mutate(&tokens, &mut SmallRng::seed_from_u64(seed));
            let outcome = std::panic::catch_unwind(|| {
                let lower_all = |module: Module| {
                    let public = module.functions().iter().filter(|function| function.is_public);
                    public.map(|it| lower(&module, it)).try_for_each(|it| it.map(|it| it.graph.verify().unwrap()))
                };
                Module::parse(&mutant)
                    .and_then(lower_all)
                    .map_err(|error| (error.render("a", &mutant), error.span.unwrap()))
            });
            match outcome.unwrap_or_else(|_| panic!("seed {seed} of {} panics:\n{mutant}", path.display())) {
                Ok(()) => lowered += 1,
                Err(_) => refused += 1,
            }
        }
    }
    assert!(lowered > count / 10 && refused > count / 10, "{lowered} mutants were lowered and {refused} refused");
}
