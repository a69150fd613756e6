//! Parses affine maps.

use lanefold_graph::{MAX_RANK, ScalarOp};

use super::Parser;
use crate::Result;
use crate::affine::{AffineMap, Expression, Step};
use crate::error::{ensure, error};

impl<'s> Parser<'s> {
    /// What follows `affine_map`.
    pub(super) fn affine_map(&mut self) -> Result<AffineMap> {
        let name = |parser: &mut Self| parser.cursor.word().ok_or_else(|| parser.cursor.expected("a dimension's name"));
        self.cursor.expect("<")?;
        let mut names = self.bracketed("(", ")", name)?;
        if self.cursor.sees("[") {
            names.extend(self.bracketed("[", "]", name)?);
        }
        ensure!(names.len() <= MAX_RANK, Limit, "this map's dimensions are past the limit of {MAX_RANK}");
        if let Some((_, name)) = names.iter().enumerate().find(|&(at, name)| names[..at].contains(name)) {
            return Err(error!(Value, "this map names the dimension `{name}` twice"));
        }
        self.cursor.expect("->")?;
        let results = self.bracketed("(", ")", |parser| {
            let mut steps = Vec::new();
            parser.affine_sum(&names, &mut steps)?;
            Ok(Expression(steps))
        })?;
        self.cursor.expect(">")?;
        Ok(AffineMap { variables: names.len(), results })
    }

    fn affine_sum(&mut self, names: &[&str], steps: &mut Vec<Step>) -> Result<()> {
        self.affine_product(names, steps)?;

        while self.cursor.eat("+") || self.cursor.sees("-") {
            let is_subtracted = self.cursor.eat("-");
            self.affine_product(names, steps)?;
            steps.extend(is_subtracted.then_some(Step::Negate));
            steps.push(Step::Binary(ScalarOp::Add));
        }
        Ok(())
    }

    fn affine_product(&mut self, names: &[&str], steps: &mut Vec<Step>) -> Result<()> {
        use ScalarOp::{FloorDiv, Mul, Rem};
        let operators = [("*", Mul), ("mod", Rem), ("floordiv", FloorDiv), ("ceildiv", FloorDiv)];
        self.affine_factor(names, steps)?;
        while let Some((text, op)) = operators.into_iter().find(|operator| self.cursor.eat(operator.0)) {
            // Rounding up is rounding down, mirrored.
            let mirror = (text == "ceildiv").then_some(Step::Negate);
            steps.extend(mirror);
            self.affine_factor(names, steps)?;
            steps.push(Step::Binary(op));
            steps.extend(mirror);
        }
        Ok(())
    }

    fn affine_factor(&mut self, names: &[&str], steps: &mut Vec<Step>) -> Result<()> {
        let start = self.cursor.position;
        if self.cursor.eat("(") {
            self.nested(|parser| parser.affine_sum(names, steps))?;
            self.cursor.expect(")")?;
        } else if self.cursor.eat("-") {
            self.nested(|parser| parser.affine_factor(names, steps))?;
            steps.push(Step::Negate);
        } else if let Some(name) = self.cursor.word() {
            let unknown = || error!(Value, "this map has no dimension `{name}`").at(self.cursor.since(start));
            steps.push(Step::Variable(names.iter().position(|&known| known == name).ok_or_else(unknown)?));
        } else {
            steps.push(Step::Number(self.cursor.unsigned()? as i64));
        }
        Ok(())
    }
}
